// Fits the picture to the window, and adds its controls and tooltips. Names only ever pass through `textContent`.
(() => {
  "use strict";
  const SVG = "http://www.w3.org/2000/svg", HTML = "http://www.w3.org/1999/xhtml";
  // In pixels. Below `ABREAST`, the variants and the controls each take the whole width.
  const ABREAST = 900, CONTROLS = 480, LINE = 18, CAPTION = 50, GAP = 14;
  const { CHARACTER, fit, set } = flames;
  const root = document.currentScript.closest("svg");
  const ROW = Number(root.dataset.row), GUTTER = Number(root.dataset.gutter);

  const holder = add(root, SVG, "foreignObject", { height: 40 });
  const controls = add(holder, HTML, "div", { id: "controls" });
  // A phone would otherwise lay the picture out for a desktop, and shrink it.
  add(controls, HTML, "meta", { name: "viewport", content: "width=device-width, initial-scale=1" });
  const reset = add(controls, HTML, "button", {}, "Reset zoom");
  const fill = add(controls, HTML, "button", { "aria-pressed": false }, "Fill width");
  const search = add(controls, HTML, "input", { type: "search", placeholder: "Find functions", "aria-label": "Find functions" });
  const tip = add(root, SVG, "g", { id: "tip", role: "status" });
  const wholeTexts = new Map();
  let controlsTop = 0;

  function add(parent, namespace, tag, attributes, text = "") {
    const element = parent.appendChild(document.createElementNS(namespace, tag));
    set(element, attributes);
    element.textContent = text;
    return element;
  }

  function shorten(text, room) {
    if (!wholeTexts.has(text)) wholeTexts.set(text, text.textContent);
    const whole = (text.textContent = wholeTexts.get(text)), length = text.getComputedTextLength();
    if (length > room) text.textContent = fit(whole, Math.floor(([...whole].length * room) / length) - 1);
  }

  // Puts the keys of a legend and its note in lines, and returns the heading's height.
  function layOutHeading(heading, width) {
    let [x, y] = [0, 38];
    set(heading.querySelector("line"), { x2: width });
    heading.querySelectorAll(".fitted").forEach((text) => shorten(text, width - Number(text.getAttribute("x"))));
    for (const key of heading.querySelectorAll(".key")) {
      const length = key.getBBox().width;
      if (x > 0 && x + length > width) [x, y] = [0, y + LINE];
      set(key, { transform: `translate(${x} ${y})` });
      x += length + LINE;
    }
    return y + LINE;
  }

  function layOut(graphs, view) {
    // On a phone, `innerWidth` grows to hold the picture as it was first drawn.
    const page = document.documentElement.clientWidth - 16, isNarrow = page < ABREAST, margin = isNarrow ? 8 : 20, width = page - 2 * margin;
    for (const text of root.querySelectorAll(":scope > .fitted")) {
      set(text, { x: margin });
      shorten(text, isNarrow || text.id !== "title" ? width : width - CONTROLS);
    }
    controlsTop = isNarrow ? 68 : 10;
    set(holder, isNarrow ? { x: margin - 3, width: width + 6 } : { x: page - margin - CONTROLS + 3, width: CONTROLS });
    followScroll();
    let y = isNarrow ? 116 : 84;
    for (const { element, panels } of graphs) {
      const heading = element.querySelector(".heading");
      set(heading, { transform: `translate(${margin} ${y})` });
      y += layOutHeading(heading, width);
      const columns = isNarrow ? 1 : Math.min(panels.length, 2), column = (width - (columns - 1) * GUTTER) / columns;
      for (let first = 0; first < panels.length; first += columns) {
        const rows = panels.slice(first, first + columns).map((panel, at) => {
          const status = flames.status(panel, view), caption = panel.element.querySelector("text.quiet");
          set(panel.element, { x: margin + at * (column + GUTTER), y: y + CAPTION, width: column });
          panel.element.querySelector(".status").textContent = status;
          shorten(caption, column);
          // The status takes the place of the caption.
          if (status) caption.textContent = "";
          return flames.drawPanel(panel, column, view);
        });
        y += CAPTION + Math.max(...rows) * ROW + GAP;
      }
    }
    set(root, { width: page, height: Math.max(y, window.innerHeight - 4) });
  }

  function followScroll() {
    set(holder, { y: Math.max(controlsTop, window.scrollY + 4) });
  }

  // The tooltip is beside the pointer, or with none under the frame.
  function describe(frame, event) {
    tip.replaceChildren();
    if (!frame) return;
    const { left, top } = frame.rect.getBoundingClientRect(), { clientX, clientY } = event ?? { clientX: left, clientY: top + 4 };
    const columns = Math.max(20, Math.min(120, Math.floor((window.innerWidth - 60) / CHARACTER)));
    const box = add(tip, SVG, "rect", { rx: 6 });
    const wrap = (line) => line.match(new RegExp(`.{1,${columns}}(?: |$)|.{${columns}}`, "gsu")) ?? [];
    const lines = frame.lines.flatMap((line, at) => wrap(line).map((text) => [text, at === 0 ? "name" : ""]));
    const texts = lines.map(([text, kind], at) => add(tip, SVG, "text", { x: 10, y: 20 + 17 * at, class: kind }, text));
    const [width, height] = [20 + Math.max(...texts.map((text) => text.getComputedTextLength())), 14 + 17 * lines.length];
    set(box, { width, height });
    const x = Math.max(4, Math.min(clientX + 14, window.innerWidth - width - 24));
    const y = clientY + (clientY + height + 30 > window.innerHeight ? -height - 12 : 20);
    const origin = root.getBoundingClientRect();
    set(tip, { transform: `translate(${x - origin.left} ${y - origin.top})` });
  }

  window.addEventListener("scroll", followScroll);
  window.addEventListener("keydown", (event) => {
    if (event.defaultPrevented) return;
    if (event.key === "Escape" && search.value) {
      search.value = "";
      search.dispatchEvent(new Event("input"));
    } else if (event.key === "Escape") {
      reset.click();
    } else if (event.target !== search && (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey)))) {
      event.preventDefault();
      search.focus();
    }
  });
  flames.start(root, { search, reset, fill, layOut, describe });
})();
