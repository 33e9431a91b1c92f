// Zooms and searches in flame graphs. A graph is `{ panels, focus }`. Names only ever pass through `textContent`.
const flames = (() => {
  "use strict";
  const NARROWEST_FRAME = 0.5, NARROW = 3, CHARACTER = 7.3;
  let pointed = [];

  function readPanel(element, graph) {
    const frames = [...element.querySelectorAll(".frame")].map((element) => {
      const [title, rect, text] = element.children;
      const [id, end, depth] = element.dataset.node.split(" ").map(Number);
      const lines = title.textContent.split("\n");
      title.remove();
      const [x, width] = ["x", "width"].map((name) => parseFloat(rect.getAttribute(name)));
      const { mark, short } = element.dataset;
      return { graph, element, rect, text, id, end, depth, x, width, lines, name: lines[0], mark, short };
    });
    const rows = frames.reduce((most, it) => (it.element.matches(".hidden") ? most : Math.max(most, it.depth + 1)), 0);
    const byId = new Map(frames.map((frame) => [frame.id, frame]));
    return { graph, element, frames, byId, rows };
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

  // Shows the focus with its callers and callees in so many pixels, and returns the rows that they take.
  function drawPanel(panel, room, pattern) {
    const id = panel.graph.focus?.id ?? 0, focus = panel.byId.get(id);
    const pixels = room / Math.max(...panel.graph.panels.map((twin) => twin.byId.get(id)?.width ?? 0));
    const calls = (frame) => Boolean(focus) && frame.id < focus.id && focus.id < frame.end;
    const widthOf = (frame) => pixels * (calls(frame) ? focus.width : focus?.id <= frame.id && frame.id < focus.end ? frame.width : 0);
    // Rows of nothing but narrow frames look blank, so they are left off the end, unless they hold a match.
    const earnsRow = (frame) => widthOf(frame) >= (frame === focus || matches(frame, pattern) ? NARROWEST_FRAME : NARROW);
    const rows = panel.frames.filter(earnsRow).reduce((most, frame) => Math.max(most, frame.depth + 1), 0);
    for (const frame of panel.frames) {
      const isCaller = calls(frame), width = widthOf(frame), isHidden = width < NARROWEST_FRAME || frame.depth >= rows;
      frame.element.classList.toggle("hidden", isHidden);
      if (isHidden) continue;
      const x = isCaller ? 0 : (frame.x - focus.x) * pixels;
      set(frame.rect, { x, width });
      set(frame.text, { x });
      frame.text.textContent = label(frame, Math.floor((width - 6) / CHARACTER));
      frame.element.classList.toggle("narrow", width < NARROW);
      frame.element.classList.toggle("caller", isCaller);
      frame.element.classList.toggle("match", matches(frame, pattern));
    }
    return rows;
  }

  function matches(frame, pattern) {
    return frame.depth > 0 && pattern !== null && pattern.test(frame.name);
  }

  function status(panel, pattern) {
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

  // Outlines a frame in every variant, or none.
  function point(frame) {
    pointed.forEach((twin) => twin.element.classList.remove("pointed"));
    pointed = frame ? frame.graph.panels.flatMap((panel) => panel.byId.get(frame.id) ?? []) : [];
    pointed.forEach((twin) => twin.element.classList.add("pointed"));
  }

  // What is no regular expression is looked for as it stands.
  function pattern(text) {
    try {
      return text ? new RegExp(text, "i") : null;
    } catch {
      return new RegExp(text.replace(/[^\w\s]/g, "\\$&"), "i");
    }
  }

  return { CHARACTER, readPanel, drawPanel, status, point, pattern, set };
})();
