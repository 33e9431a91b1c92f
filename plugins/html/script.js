// Adds sorting, filtering, the theme's switch and zooming to a page that is whole without them.
(() => {
  "use strict";
  const all = (selector, within = document) => [...within.querySelectorAll(selector)];
  const SIZES = { n: 1e-9, µ: 1e-6, m: 1e-3, k: 1e3, M: 1e6, G: 1e9, T: 1e12, Ki: 2 ** 10, Mi: 2 ** 20, Gi: 2 ** 30, Ti: 2 ** 40 };
  const FIGURE = /^[[<]?([-+]?[\d.]+(?:e-?\d+)?)(?:([kMGT])| ?([nµm])s\b| ?(.i)B|([%×]))?/;
  const collator = new Intl.Collator("en", { numeric: true });

  // The number that a cell starts with, or NaN.
  function figure(cell) {
    if (cell.dataset.sort !== undefined) return parseFloat(cell.dataset.sort);
    const text = cell.textContent, [, digits, ...marks] = FIGURE.exec(text) ?? [], mark = marks.find(Boolean);
    if (!digits) return { new: Infinity, gone: -1 }[text] ?? NaN;
    return mark === "%" ? digits / 100 : mark === "×" ? digits - 1 : digits * (SIZES[mark] ?? 1);
  }

  // A heading sorts one way, then the other, then back to the record's order. Rows under a heading move together.
  function makeSortable(table) {
    const isGrouped = Boolean(table.querySelector(".heading"));
    const units = [];
    for (const element of isGrouped ? table.tBodies : table.tBodies[0].rows) {
      if (element.matches(".versus")) units.at(-1).push(element);
      else units.push([element]);
    }
    if (units.length < 2) return;
    const headings = all("thead th", table);
    for (const heading of headings) {
      const column = heading.cellIndex, isText = column === 0 || table.matches(".words");
      const key = ([element]) => {
        const rows = isGrouped ? [...element.rows] : [element];
        if (isText) return rows[0].cells[column].textContent;
        const figures = rows.filter((row) => !row.matches(".heading, .versus")).map((row) => figure(row.cells[column]));
        return Math.max(...figures.filter((figure) => !Number.isNaN(figure)));
      };
      const button = Object.assign(document.createElement("button"), { type: "button" });
      button.append(...heading.childNodes);
      heading.append(button);
      button.addEventListener("click", () => {
        const orders = isText ? [null, "ascending", "descending"] : [null, "descending", "ascending"];
        const order = orders[(orders.indexOf(heading.ariaSort) + 1) % 3], sign = order === "ascending" ? 1 : -1;
        headings.forEach((other) => (other.ariaSort = other === heading ? order : null));
        // What has no figure comes last either way.
        const compare = isText
          ? (a, b) => sign * collator.compare(a, b)
          : (a, b) => (a === -Infinity) - (b === -Infinity) || sign * ((a > b) - (a < b));
        const keyed = units.map((unit) => ({ unit, key: key(unit) }));
        if (order) keyed.sort((a, b) => compare(a.key, b.key));
        (isGrouped ? table : table.tBodies[0]).append(...keyed.flatMap(({ unit }) => unit));
        table.parentElement.scrollTop = 0;
      });
    }
  }

  // A row stays if it has every word, and its case's charts stay with it.
  function addFilter(tools) {
    const [input, onlyWorse, status] = ["#filter", "#regressions", "[role=status]"].map((it) => tools.querySelector(it));
    const rows = all(".changes tbody tr").map((element) => {
      const [name, text] = ["bdi", "th"].map((it) => element.querySelector(it).textContent);
      return { element, name, text: text.toLowerCase(), isWorse: Boolean(element.querySelector(".change.worse")) };
    });
    const names = (rows) => new Set(rows.map((row) => row.name));
    tools.addEventListener("input", () => {
      const words = input.value.toLowerCase().split(/\s+/).filter(Boolean), isOn = words.length > 0 || onlyWorse?.checked;
      for (const row of rows) row.element.hidden = !words.every((word) => row.text.includes(word)) || (onlyWorse?.checked && !row.isWorse);
      const shown = names(rows.filter((row) => !row.element.hidden));
      all(".case").forEach((it) => (it.hidden = isOn && !shown.has(it.querySelector("h3").textContent)));
      all("#changes details").forEach((it) => (it.open ||= Boolean(onlyWorse?.checked && it.querySelector("tbody tr:not([hidden])"))));
      // A geomean is over all cases.
      all(".changes tfoot").forEach((foot) => (foot.hidden = isOn));
      status.textContent = isOn ? `${shown.size} of ${names(rows).size} cases` : "";
    });
  }

  function addTheme(button) {
    const root = document.documentElement, system = matchMedia("(prefers-color-scheme: dark)");
    const isDark = () => (root.dataset.theme ? root.dataset.theme === "dark" : system.matches);
    const show = () => (button.ariaPressed = isDark());
    button.addEventListener("click", () => {
      root.dataset.theme = isDark() ? "light" : "dark";
      show();
    });
    system.addEventListener("change", show);
    show();
  }

  function addFlames(section) {
    const [search, reset, tip] = ["input", ".tools button", "#frame"].map((selector) => section.querySelector(selector));
    const fill = Object.assign(document.createElement("button"), { type: "button", textContent: "Fill width", ariaPressed: false });
    reset.after(fill);
    const functions = all("tbody th", section);
    function layOut(graphs, view) {
      for (const panel of graphs.filter((graph) => graph.element.open).flatMap((graph) => graph.panels)) {
        const figure = panel.element.parentElement, width = figure.clientWidth;
        const rows = flames.drawPanel(panel, width, view);
        flames.set(panel.element, { viewBox: `0 0 ${width} ${rows * section.dataset.row}` });
        figure.querySelector(".status").textContent = flames.status(panel, view);
      }
      functions.forEach((name) => name.classList.toggle("found", view.pattern?.test(name.textContent) ?? false));
    }
    const describe = (frame) => (tip.textContent = frame?.lines.join("\n") ?? "");
    flames.start(section, { search, reset, fill, layOut, describe });
  }

  all(".tools, #theme").forEach((element) => (element.hidden = false));
  all(".sortable").forEach(makeSortable);
  all("#changes .tools").forEach(addFilter);
  all("#theme").forEach(addTheme);
  all("#profiles").forEach(addFlames);
})();
