// Fits the picture to the window, and adds zoom, search and tooltips. Names only ever pass through `textContent`.
(() => {
  "use strict";
  const SVG = "http://www.w3.org/2000/svg", HTML = "http://www.w3.org/1999/xhtml";
  const MARGIN = 20, NARROWEST_PAGE = 900, CONTROLS = 400;
  const { CHARACTER, set } = flames;
  const root = document.currentScript.closest("svg");
  const ROW = Number(root.dataset.row), GUTTER = Number(root.dataset.gutter);

  const graphs = [...root.querySelectorAll(".graph")].map((element) => {
    const graph = { heading: element.querySelector(".heading"), focus: null };
    graph.y = graph.heading.transform.baseVal[0].matrix.f;
    const panelsOf = (band) => [...band.querySelectorAll(".panel")].map((panel) => readPanel(panel, graph));
    graph.bands = [...element.querySelectorAll(".band")].map(panelsOf);
    graph.panels = graph.bands.flat();
    return graph;
  });
  const frames = new Map(graphs.flatMap((graph) => graph.panels).flatMap((panel) => panel.frames).map((it) => [it.element, it]));
  const height = Number(root.getAttribute("height"));

  const holder = add(root, SVG, "foreignObject", { y: 14, width: CONTROLS, height: 36 });
  const controls = add(holder, HTML, "div", { id: "controls" });
  const reset = add(controls, HTML, "button", {}, "Reset zoom");
  const search = add(controls, HTML, "input", { type: "search", placeholder: "Search (regular expression)", "aria-label": "Search" });
  const tip = add(root, SVG, "g", { id: "tip" });
  let pattern = null;

  function readPanel(element, graph) {
    return { ...flames.readPanel(element, graph), y: Number(element.getAttribute("y")), status: element.querySelector(".status") };
  }

  function add(parent, namespace, tag, attributes, text = "") {
    const element = parent.appendChild(document.createElementNS(namespace, tag));
    set(element, attributes);
    element.textContent = text;
    return element;
  }

  function draw() {
    const page = Math.max(NARROWEST_PAGE, window.innerWidth - 16), width = page - 2 * MARGIN;
    // What is below a band moves by the rows that the band has gained or lost.
    let shift = 0;
    for (const graph of graphs) {
      set(graph.heading, { transform: `translate(${MARGIN} ${graph.y + shift})` });
      set(graph.heading.querySelector("line"), { x2: width });
      const column = graph.panels.length === 1 ? width : (width - GUTTER) / 2;
      for (const band of graph.bands) {
        const rows = band.map((panel, at) => {
          set(panel.element, { x: MARGIN + at * (column + GUTTER), y: panel.y + shift, width: column });
          panel.status.textContent = flames.status(panel, pattern);
          return flames.drawPanel(panel, column, pattern);
        });
        shift += (Math.max(...rows) - Math.max(...band.map((panel) => panel.rows))) * ROW;
      }
    }
    set(root, { width: page, height: Math.max(height + shift, window.innerHeight - 4) });
    set(holder, { x: page - MARGIN - CONTROLS + 3 });
    root.classList.toggle("searching", pattern !== null);
    reset.disabled = graphs.every((graph) => !graph.focus);
  }

  function point(event) {
    const frame = event && frames.get(event.target.closest(".frame"));
    flames.point(frame);
    tip.replaceChildren();
    if (!frame) return;
    const columns = Math.min(120, Math.floor((window.innerWidth - 60) / CHARACTER));
    const box = add(tip, SVG, "rect", { rx: 6 });
    const wrap = (line) => line.match(new RegExp(`.{1,${Math.max(columns, 20)}}`, "gsu")) ?? [];
    const lines = frame.lines.flatMap((line, at) => wrap(line).map((text) => [text, at === 0 ? "name" : ""]));
    const texts = lines.map(([text, kind], at) => add(tip, SVG, "text", { x: 10, y: 20 + 17 * at, class: kind }, text));
    const [width, height] = [20 + Math.max(...texts.map((text) => text.getComputedTextLength())), 14 + 17 * lines.length];
    set(box, { width, height });
    const x = Math.max(4, Math.min(event.clientX + 14, window.innerWidth - width - 24));
    const y = event.clientY + (event.clientY + height + 30 > window.innerHeight ? -height - 12 : 20);
    const origin = root.getBoundingClientRect();
    set(tip, { transform: `translate(${x - origin.left} ${y - origin.top})` });
  }

  function unzoom() {
    graphs.forEach((graph) => (graph.focus = null));
    draw();
  }

  function find() {
    pattern = flames.pattern(search.value);
    draw();
  }

  root.addEventListener("click", (event) => {
    const frame = frames.get(event.target.closest(".frame"));
    if (!frame) return;
    frame.graph.focus = frame.depth > 0 ? frame : null;
    point(null);
    draw();
  });
  root.addEventListener("mousemove", point);
  root.addEventListener("mouseleave", () => point(null));
  reset.addEventListener("click", unzoom);
  search.addEventListener("input", find);
  window.addEventListener("resize", draw);
  window.addEventListener("scroll", () => set(holder, { y: 14 + window.scrollY }));
  window.addEventListener("keydown", (event) => {
    if (event.key === "Escape" && search.value) {
      search.value = "";
      find();
    } else if (event.key === "Escape") {
      unzoom();
    } else if (event.target !== search && (event.key === "/" || (event.key === "f" && (event.ctrlKey || event.metaKey)))) {
      event.preventDefault();
      search.focus();
    }
  });
  draw();
})();
