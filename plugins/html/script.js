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
      });
    }
  }

  function addFilter(input) {
    const named = (selector, name) => all(selector).map((element) => [element, element.querySelector(name).textContent]);
    const rows = named(".changes tbody tr", "bdi"), cases = [...rows, ...named(".case", "h3")];
    input.addEventListener("input", () => {
      const wanted = input.value.toLowerCase();
      for (const [element, name] of cases) element.hidden = !name.toLowerCase().includes(wanted);
      // A geomean is over all cases.
      all(".changes tfoot").forEach((foot) => (foot.hidden = wanted !== ""));
      const count = (rows) => new Set(rows.map(([, name]) => name)).size;
      input.nextElementSibling.textContent = wanted && `${count(rows.filter(([row]) => !row.hidden))} of ${count(rows)} cases`;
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
    const graphs = all(".graph", section).map((element) => {
      const graph = { element, focus: null };
      graph.panels = all(".panel", element).map((panel) => flames.readPanel(panel, graph));
      return graph;
    });
    let pointed = null;

    function draw() {
      const pattern = flames.pattern(search.value);
      for (const panel of graphs.filter((graph) => graph.element.open).flatMap((graph) => graph.panels)) {
        const figure = panel.element.parentElement, width = figure.clientWidth;
        const rows = flames.drawPanel(panel, width, pattern);
        flames.set(panel.element, { viewBox: `0 0 ${width} ${rows * section.dataset.row}` });
        figure.querySelector(".status").textContent = flames.status(panel, pattern);
      }
      section.classList.toggle("searching", pattern !== null);
      reset.disabled = graphs.every((graph) => !graph.focus);
    }

    function point(frame) {
      pointed = frame;
      flames.point(frame);
      tip.textContent = frame?.lines.join("\n") ?? "";
    }

    function zoom(graph, frame) {
      graph.focus = frame?.depth ? frame : null;
      draw();
    }

    // The frame that an arrow key leads to. Frames are in order, with each before its callees.
    function neighbour(panel, from, key) {
      const shown = panel.frames.filter((frame) => !frame.element.matches(".hidden"));
      if (!shown.includes(from)) return shown[0];
      return {
        ArrowUp: () => shown.findLast((it) => it.id < from.id && it.depth < from.depth),
        ArrowDown: () => shown.find((it) => it.id > from.id && it.id < from.end),
        ArrowLeft: () => shown.findLast((it) => it.id < from.id && it.depth === from.depth),
        ArrowRight: () => shown.find((it) => it.id > from.id && it.depth === from.depth),
      }[key]() ?? from;
    }

    for (const panel of graphs.flatMap((graph) => graph.panels)) {
      const { element, graph } = panel;
      const byElement = new Map(panel.frames.map((frame) => [frame.element, frame]));
      const under = (event) => byElement.get(event.target.closest(".frame"));
      flames.set(element, { tabindex: 0, role: "application" });
      element.addEventListener("mousemove", (event) => point(under(event)));
      element.addEventListener("click", (event) => under(event) && zoom(graph, under(event)));
      for (const type of ["mouseleave", "blur"]) element.addEventListener(type, () => point(null));
      element.addEventListener("keydown", (event) => {
        if (event.key.startsWith("Arrow")) {
          point(neighbour(panel, pointed, event.key));
          pointed?.element.scrollIntoView({ block: "nearest" });
        } else if (event.key === "Enter" || event.key === "Escape") {
          zoom(graph, event.key === "Enter" && pointed?.graph === graph ? pointed : null);
        } else {
          return;
        }
        event.preventDefault();
      });
    }
    graphs.forEach((graph) => graph.element.addEventListener("toggle", draw));
    reset.addEventListener("click", () => graphs.forEach((graph) => graph.focus && zoom(graph, null)));
    search.addEventListener("input", draw);
    window.addEventListener("resize", draw);
    draw();
  }

  all(".tools, #theme").forEach((element) => (element.hidden = false));
  all(".sortable").forEach(makeSortable);
  all("#filter").forEach(addFilter);
  all("#theme").forEach(addTheme);
  all("#profiles").forEach(addFlames);
})();
