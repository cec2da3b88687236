// Changes what the timeline shows, by mouse and by key.

const NARROWEST_S = Math.min(wall, 0.01);

function show(from, to, index = null) {
  const span = Math.min(wall, Math.max(NARROWEST_S, to - from));
  const start = Math.max(0, Math.min((from + to - span) / 2, wall - span));
  view = { from: start, to: start + span };
  current = index;
  draw();
}

// The margins stop at the neighbours, whose bars a cycle's own lanes do not hold.
function showCycle(index) {
  const { start, end } = data.cycles[index];
  const margin = (end - start) * 0.04;
  const from = Math.max(start - margin, data.cycles[index - 1]?.end ?? 0);
  show(from, Math.min(end + margin, data.cycles[index + 1]?.start ?? wall), index);
}

function showNeighbour(direction) {
  const cycle = focused();
  const upcoming = data.cycles.filter(({ start }) => start < view.from).length;
  const passed = data.cycles.filter(({ end }) => end <= view.to + 0.001).length - 1;
  const fromHere = direction > 0 ? upcoming : passed;
  const index = cycle ? data.cycles.indexOf(cycle) + direction : fromHere;
  if (data.cycles[index]) showCycle(index);
}

function scale(factor, shift = 0) {
  const span = view.to - view.from;
  const middle = view.from + span * (0.5 + shift);
  show(middle - (span * factor) / 2, middle + (span * factor) / 2);
}

const MOVES = {
  in: () => scale(0.5),
  out: () => scale(2),
  left: () => scale(1, -0.2),
  right: () => scale(1, 0.2),
  whole: () => show(0, wall),
  next: () => showNeighbour(1),
  previous: () => showNeighbour(-1),
};
const KEYS = {
  "+": "in",
  "=": "in",
  "-": "out",
  arrowleft: "left",
  arrowright: "right",
  0: "whole",
  escape: "whole",
  n: "next",
  p: "previous",
};

// A run of small moves is one step back.
function recordMove() {
  const address = addressOfView();
  recordPlace(address, { replace: STRETCH.test(address) && STRETCH.test(placeNow()) });
}

function dragToZoom(press) {
  const track = press.target.closest(".track");
  if (!track || press.button !== 0 || press.pointerType === "touch") return;
  const edges = track.getBoundingClientRect();
  const band = chart.appendChild(element("div", "band"));
  const ends = (event) =>
    [press.clientX, event.clientX]
      .map((x) => Math.min(edges.right, Math.max(edges.left, x)))
      .sort((a, b) => a - b);
  const stretch = (event) => {
    const [left, right] = ends(event);
    band.style.left = `${left - chart.getBoundingClientRect().left}px`;
    band.style.width = `${right - left}px`;
  };
  const finish = (event) => {
    removeEventListener("pointermove", stretch);
    band.remove();
    const [left, right] = ends(event);
    const moment = (x) => view.from + ((x - edges.left) / edges.width) * (view.to - view.from);
    if (right - left <= 6) return;
    show(moment(left), moment(right));
    recordPlace(addressOfView());
  };
  addEventListener("pointermove", stretch);
  addEventListener("pointerup", finish, { once: true });
}

document.addEventListener("click", ({ target }) => {
  const asked = target.closest("[data-move], [data-zoom]");
  if (!asked) return;
  if (asked.dataset.move) {
    MOVES[asked.dataset.move]();
    return recordMove();
  }
  const fromTheList = !chart.contains(asked);
  follow(`#timeline-${asked.dataset.zoom}`, { scroll: fromTheList });
  chart.focus({ preventScroll: true });
});
// A key that is held is recorded once it is let go: browsers limit how often the address changes.
for (const type of ["keydown", "keyup"]) {
  document.getElementById("timeline").addEventListener(type, (event) => {
    const move = MOVES[KEYS[event.key.toLowerCase()]];
    if (!move || event.target === chosen || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    if (type === "keyup") return recordMove();
    move();
    if (!event.target.isConnected) chart.focus({ preventScroll: true });
  });
}
chosen.addEventListener("change", () =>
  follow(chosen.value ? `#timeline-${chosen.value}` : "#timeline", { scroll: false }),
);
chart.addEventListener("pointerdown", dragToZoom);
addEventListener("resize", draw);
matchMedia("print").addEventListener("change", draw);
