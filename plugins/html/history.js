// Names the input of the value that the pointer is nearest to. The arrow keys move from value to value.
(() => {
  "use strict";
  const tip = document.querySelector("#point"), inputs = document.querySelectorAll("#inputs li");
  const cursor = document.createElementNS(document.querySelector("svg").namespaceURI, "circle");
  cursor.setAttribute("class", "cursor");
  cursor.setAttribute("r", 5);

  function hide() {
    cursor.remove();
    tip.textContent = "";
  }

  for (const chart of document.querySelectorAll(".course")) {
    const points = JSON.parse(chart.dataset.points);
    let shown = points.length - 1;

    function show(index) {
      shown = Math.max(0, Math.min(index, points.length - 1));
      const [position, x, y, value] = points[shown], box = chart.getBoundingClientRect();
      cursor.setAttribute("cx", `${x}%`);
      cursor.setAttribute("cy", `${y}%`);
      chart.append(cursor);
      tip.textContent = `${value}\n${inputs[position].textContent}`;
      const left = box.left + (box.width * x) / 100 - tip.offsetWidth / 2, page = document.documentElement;
      const fitsBelow = box.bottom + 4 + tip.offsetHeight < page.clientHeight;
      tip.style.left = `${Math.max(8, Math.min(left, page.clientWidth - tip.offsetWidth - 8))}px`;
      tip.style.top = `${fitsBelow ? box.bottom + 4 : box.top - tip.offsetHeight - 4}px`;
    }

    chart.setAttribute("tabindex", 0);
    chart.addEventListener("pointermove", (event) => {
      const box = chart.getBoundingClientRect();
      const distances = points.map(([, x]) => Math.abs(box.left + (box.width * x) / 100 - event.clientX));
      show(distances.indexOf(Math.min(...distances)));
    });
    chart.addEventListener("keydown", (event) => {
      const step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
      if (step) show(shown + step);
    });
    chart.addEventListener("focus", () => show(shown));
    for (const type of ["pointerleave", "blur"]) chart.addEventListener(type, hide);
  }
})();
