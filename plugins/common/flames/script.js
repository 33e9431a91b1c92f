// Zoom, search and the keyboard for flame graphs, in a page or in a picture. Names only ever pass through `textContent`.
const flames = (() => {
  "use strict";
  const NARROWEST_FRAME = 0.5, NARROW = 3, CHARACTER = 7.3;

  function readPanel(element, graph) {
    const panel = { graph, element };
    panel.frames = [...element.querySelectorAll(".frame")].map((element) => {
      const [title, rect, text] = element.children;
      const [id, end, depth] = element.dataset.node.split(" ").map(Number);
      const lines = title.textContent.split("\n");
      title.remove();
      const [x, width] = ["x", "width"].map((name) => parseFloat(rect.getAttribute(name)));
      const { mark, short } = element.dataset;
      return { panel, element, rect, text, id, end, depth, x, width, lines, name: lines[0], mark, short };
    });
    panel.byId = new Map(panel.frames.map((frame) => [frame.id, frame]));
    return panel;
  }

  function readGraph(element) {
    const graph = { element, focus: null };
    graph.panels = [...element.querySelectorAll(".panel")].map((panel) => readPanel(panel, graph));
    return graph;
  }

  function set(element, attributes) {
    for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  }

  function fit(text, characters) {
    const all = [...text];
    if (all.length <= characters) return text;
    return all.slice(0, characters - 1).join("") + "…";
  }

  // As room runs out, the size of the change goes first, then what qualifies the name, then its end, and the arrow last.
  function label({ name, short, mark }, room) {
    const [arrow, size = ""] = mark.split(" ");
    const forms = [`${arrow} ${name}  ${size}`, `${arrow} ${name}`].map((form) => form.trim());
    return forms.find((form) => form.length <= room) ?? (room >= 4 ? fit(`${arrow} ${short}`.trim(), room) : room > 0 ? arrow : "");
  }

  const isShown = (frame) => !frame.element.matches(".hidden");
  const matches = (frame, pattern) => frame.depth > 0 && pattern !== null && pattern.test(frame.name);
  const widest = (frames) => frames.reduce((best, frame) => (frame.width > best.width ? frame : best), frames[0]);

  // Shows the focus with its callers and callees in so many pixels, and returns the rows that they take.
  function drawPanel(panel, room, { pattern, fills }) {
    const id = panel.graph.focus?.id ?? 0, focus = panel.byId.get(id);
    const pixels = room / Math.max(...(fills ? [panel] : panel.graph.panels).map((twin) => twin.byId.get(id)?.width ?? 0));
    const calls = (frame) => frame.id < focus.id && focus.id < frame.end;
    const widthOf = (frame) => (!focus ? 0 : pixels * (calls(frame) ? focus.width : focus.id <= frame.id && frame.id < focus.end ? frame.width : 0));
    // Rows of nothing but narrow frames look blank, so they are left off the end, unless they hold a match.
    const earnsRow = (frame) => widthOf(frame) >= (frame === focus || matches(frame, pattern) ? NARROWEST_FRAME : NARROW);
    const rows = panel.frames.filter(earnsRow).reduce((most, frame) => Math.max(most, frame.depth + 1), 0);
    for (const frame of panel.frames) {
      const width = widthOf(frame), isHidden = width < NARROWEST_FRAME || frame.depth >= rows;
      frame.element.classList.toggle("hidden", isHidden);
      if (isHidden) continue;
      const x = calls(frame) ? 0 : (frame.x - focus.x) * pixels;
      set(frame.rect, { x, width });
      set(frame.text, { x });
      frame.text.textContent = label(frame, Math.floor((width - 6) / CHARACTER));
      frame.element.classList.toggle("narrow", width < NARROW);
      frame.element.classList.toggle("caller", calls(frame));
      frame.element.classList.toggle("match", matches(frame, pattern));
    }
    return rows;
  }

  function status(panel, { pattern }) {
    const { focus } = panel.graph;
    if (focus && !panel.byId.has(focus.id)) return "no samples in that frame";
    if (!pattern || !panel.frames.length) return "";
    // A match inside another is counted once.
    let sum = 0, counted = 0;
    for (const frame of panel.frames) {
      if (frame.id >= counted && matches(frame, pattern)) [sum, counted] = [sum + frame.width, frame.end];
    }
    const share = (100 * sum) / panel.frames[0].width;
    return sum === 0 ? "no match" : `matches: ${share < 0.1 ? "under 0.1" : share.toFixed(1)}% of all`;
  }

  // Names are full of brackets and dots. So text is a regular expression only if it looks like one, and no name holds it.
  function patternOf(text, frames) {
    if (!text) return null;
    const literal = new RegExp(text.replace(/[^\w\s]/g, "\\$&"), "i");
    if (!/[|^$\\]|\.[*+]/.test(text) || frames.some((frame) => literal.test(frame.name))) return literal;
    try {
      return new RegExp(text, "i");
    } catch {
      return literal;
    }
  }

  // The frame that an arrow key leads to. Frames are in order, with each before its callees.
  function neighbour(panel, from, key) {
    const shown = panel.frames.filter(isShown);
    if (!shown.includes(from)) return shown[0];
    return {
      ArrowUp: () => shown.findLast((it) => it.id < from.id && it.depth < from.depth),
      ArrowDown: () => widest(shown.filter((it) => it.id > from.id && it.id < from.end && it.depth === from.depth + 1)),
      ArrowLeft: () => shown.findLast((it) => it.id < from.id && it.depth === from.depth),
      ArrowRight: () => shown.find((it) => it.id > from.id && it.depth === from.depth),
    }[key]() ?? from;
  }

  // Has the graphs inside `root` answer to the pointer, the keyboard and the controls `search`, `reset` and `fill`.
  // `layOut(graphs, view)` draws their panels, and `describe(frame, event)` shows a frame's figures, or none.
  function start(root, { search, reset, fill, layOut, describe }) {
    const graphs = [...root.querySelectorAll(".graph")].map(readGraph);
    const panels = graphs.flatMap((graph) => graph.panels), frames = panels.flatMap((panel) => panel.frames);
    const view = { pattern: null, fills: false };
    let pointed = null, outlined = [];

    function draw() {
      layOut(graphs, view);
      root.classList.toggle("searching", view.pattern !== null);
      reset.disabled = graphs.every((graph) => !graph.focus);
    }

    // Outlines a frame in every variant, or none.
    function point(frame, event) {
      outlined.forEach((twin) => twin.element.classList.remove("pointed"));
      [pointed, outlined] = [frame, frame ? frame.panel.graph.panels.flatMap((panel) => panel.byId.get(frame.id) ?? []) : []];
      outlined.forEach((twin) => twin.element.classList.add("pointed"));
      describe(frame, event);
    }

    function zoom(graph, frame) {
      graph.focus = frame?.depth ? frame : null;
      draw();
    }

    const found = () => frames.filter((frame) => matches(frame, view.pattern)).sort((a, b) => b.width - a.width);

    function isInSight(frame) {
      const box = frame.rect.getBoundingClientRect();
      return isShown(frame) && box.top >= search.getBoundingClientRect().bottom && box.bottom <= window.innerHeight && box.height > 0;
    }

    function reveal(frame) {
      frame.panel.graph.element.open = true;
      draw();
      if (!isInSight(frame)) frame.element.scrollIntoView({ block: "center" });
    }

    function find() {
      view.pattern = patternOf(search.value, frames);
      point(null);
      draw();
      const all = found();
      if (all.length && !all.some(isInSight)) reveal(all[0]);
    }

    // Goes from the widest match to the narrowest, and zooms to one that cannot be seen.
    function goToNextMatch() {
      const all = found(), frame = all[(all.indexOf(pointed) + 1) % all.length];
      if (!frame) return;
      reveal(frame);
      if (!isShown(frame)) frame.panel.graph.focus = frame;
      reveal(frame);
      point(frame);
    }

    for (const panel of panels) {
      const { element, graph } = panel;
      const byElement = new Map(panel.frames.map((frame) => [frame.element, frame]));
      const under = (event) => byElement.get(event.target.closest(".frame"));
      set(element, { tabindex: 0, role: "application" });
      element.addEventListener("mousemove", (event) => point(under(event), event));
      element.addEventListener("click", (event) => {
        if (!under(event)) return;
        zoom(graph, under(event));
        point(under(event));
      });
      for (const type of ["mouseleave", "blur"]) element.addEventListener(type, () => point(null));
      element.addEventListener("keydown", (event) => {
        if (event.key.startsWith("Arrow")) {
          const frame = neighbour(panel, pointed, event.key);
          frame?.element.scrollIntoView({ block: "nearest" });
          point(frame);
        } else if (event.key === "Enter" || event.key === "Escape") {
          zoom(graph, event.key === "Enter" && pointed?.panel.graph === graph ? pointed : null);
          point(pointed);
        } else {
          return;
        }
        event.preventDefault();
      });
    }
    reset.addEventListener("click", () => graphs.forEach((graph) => graph.focus && zoom(graph, null)));
    fill.hidden = panels.length === graphs.length;
    fill.addEventListener("click", () => {
      view.fills = !view.fills;
      set(fill, { "aria-pressed": view.fills });
      draw();
    });
    search.addEventListener("input", find);
    search.addEventListener("keydown", (event) => event.key === "Enter" && goToNextMatch());
    search.addEventListener("blur", () => point(null));
    graphs.forEach((graph) => graph.element.addEventListener("toggle", draw));
    window.addEventListener("resize", draw);
    draw();
  }

  return { CHARACTER, start, drawPanel, status, fit, set };
})();
