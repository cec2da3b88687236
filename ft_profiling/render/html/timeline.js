// Draws the timeline from the data that timeline.py embeds. Times are seconds into the job.
// Text reaches the page through textContent and attributes only.

const data = JSON.parse(document.getElementById("timeline-data").textContent);
const chart = document.getElementById("chart");
const chosen = document.getElementById("chosen");
const wall = Math.max(data.wall, 0.001);
const NARROWEST_S = Math.min(wall, 0.01);
const PHASES_FROM_PX = 28; // a narrower cycle is one block
const TICKS_S = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30]
  .concat([1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60))
  .concat([1, 2, 3, 6, 12, 24].map((hours) => hours * 3600));

let view = { from: 0, to: wall };
let current = null; // the index of the chosen cycle

function element(name, className, text = "") {
  return Object.assign(document.createElement(name), { className, textContent: text });
}

function duration(seconds) {
  if (seconds < 600) return `${seconds.toFixed(seconds < 9.995 ? 2 : 1)} s`;
  return seconds < 7200 ? `${(seconds / 60).toFixed(1)} min` : `${(seconds / 3600).toFixed(1)} h`;
}

function clock(seconds, decimals = 0) {
  const rounded = Number(seconds.toFixed(decimals));
  const minutes = String(Math.floor(rounded / 60) % 60).padStart(2, "0");
  const rest = (rounded % 60).toFixed(decimals).padStart(decimals ? 3 + decimals : 2, "0");
  return `${Math.floor(rounded / 3600)}:${minutes}:${rest}`;
}

function share(moment) {
  return Math.min(1, Math.max(0, (moment - view.from) / (view.to - view.from)));
}

function place(box, start, end) {
  box.style.left = `${100 * share(start)}%`;
  if (end !== undefined) box.style.width = `${100 * (share(end) - share(start))}%`;
  return box;
}

function inView(start, end) {
  return end >= view.from && start <= view.to;
}

function isRun(paint) {
  return ["training", "running", "stalled", "side_work"].includes(paint);
}

function describe(cycle) {
  return `${cycle.name} took ${cycle.took}.` + (cycle.cause ? ` ${cycle.cause}.` : "");
}

// A lane's bars as they are drawn: the phases of a narrow cycle become one block.
function blocks(lane, pixelsPerSecond) {
  const found = [];
  for (const [number, start, end, index] of lane.bars) {
    if (!inView(start, end)) continue;
    const [paint, name] = data.paints[number];
    const cycle = data.cycles[index];
    const last = found[found.length - 1];
    if (isRun(paint)) {
      if ((end - start) * pixelsPerSecond >= 0.5) found.push({ paint, name, start, end });
    } else if ((cycle.end - cycle.start) * pixelsPerSecond >= PHASES_FROM_PX) {
      found.push({ paint, name, start, end, index });
    } else if (last?.paint === "cycle" && (last.index === index || last.end >= start)) {
      last.end = end;
    } else {
      found.push({ paint: "cycle", start, end, index });
    }
  }
  return found;
}

function drawBlock({ paint, name, start, end, index }, width) {
  const box = place(element("span", `block paint ${paint}`), start, end);
  const took = duration(end - start);
  box.title = paint === "cycle" ? describe(data.cycles[index]) : `${name} ${took}`;
  if (index !== undefined) box.dataset.zoom = index;
  const room = (share(end) - share(start)) * width;
  const texts = paint === "cycle" || isRun(paint) ? [] : [box.title, took];
  const fitting = texts.find((text) => text.length * 7 + 14 < room);
  if (fitting) box.append(element("span", "", fitting));
  return box;
}

function drawMarks(lane, width) {
  const byPixel = new Map();
  data.cycles.forEach((cycle, index) => {
    const here = lane === data.job ? !cycle.node : cycle.node === lane.name;
    if (!cycle.cause || !here || !inView(cycle.start, cycle.start)) return;
    const mark = place(element("span", "mark"), cycle.start);
    mark.title = describe(cycle);
    mark.dataset.zoom = index;
    byPixel.set(Math.round(share(cycle.start) * width), mark);
  });
  return byPixel.values();
}

function drawRow(className, name, why) {
  const row = element("div", className);
  const label = element("div", "label");
  label.append(element("b", "", name), element("span", "", why));
  label.title = why ? `${name}: ${why}` : name;
  row.append(label, element("div", "track"));
  return row;
}

function drawLane(lane, why, width) {
  const row = drawRow(lane === data.job ? "lane job" : "lane", lane.name, why);
  const drawn = blocks(lane, width / (view.to - view.from)).map((bar) => drawBlock(bar, width));
  row.lastChild.append(...drawn, ...drawMarks(lane, width));
  if (inView(lane.stops, lane.stops)) {
    const stop = place(element("span", "stop"), lane.stops);
    row.lastChild.append(Object.assign(stop, { title: `Records stop at ${clock(lane.stops)}` }));
  }
  return row;
}

// Within one cycle the axis counts from the cycle's start.
function drawTicks(track, width, cycle) {
  const wanted = ((view.to - view.from) * 96) / width;
  const step = TICKS_S.find((size) => size >= wanted) ?? Math.ceil(wanted / 86400) * 86400;
  const decimals = Math.max(0, -Math.floor(Math.log10(step)));
  const origin = cycle ? cycle.start : 0;
  for (let count = Math.ceil((view.from - origin) / step); ; count++) {
    const offset = count * step;
    if (share(origin + offset) * width > width - 56) break;
    const text = cycle
      ? `${offset > 0 ? "+" : ""}${offset.toFixed(decimals)} s`
      : clock(offset, decimals);
    track.append(place(element("span", "tick", text), origin + offset));
  }
}

function drawCaption(cycle, laneCount) {
  const caption = document.getElementById("caption");
  const some = `${laneCount} of ${data.nodes.toLocaleString("en")} nodes`;
  const selection = laneCount < data.nodes ? ` Showing ${some}, outliers first.` : "";
  if (!cycle) {
    const whole = view.to - view.from >= wall;
    const range = whole ? "The whole job" : `From ${clock(view.from)} to ${clock(view.to)}`;
    caption.textContent = `${range}, ${duration(view.to - view.from)}.${selection}`;
    return;
  }
  const link = element("a", "", "Details");
  link.href = `#cycle-${data.cycles.indexOf(cycle)}`;
  caption.replaceChildren(`${describe(cycle)}${selection} `, link);
}

// The cycle that the view is about, if it is about one.
function focused() {
  if (current !== null) return data.cycles[current];
  const seen = data.cycles.filter((cycle) => inView(cycle.start, cycle.end));
  return seen.length === 1 && view.to - view.from < wall ? seen[0] : null;
}

function draw() {
  const cycle = focused();
  const axis = drawRow("lane axis", "", cycle ? `from ${clock(cycle.start)}` : "into the job");
  chart.replaceChildren(axis);
  const width = Math.max(axis.lastChild.clientWidth, 100);
  drawTicks(axis.lastChild, width, cycle);
  const selective = cycle && data.lanes.length < data.nodes && cycle.lanes.length > 0;
  const lanes = selective ? cycle.lanes : data.lanes;
  const why = (lane) =>
    cycle ? (cycle.lanes.find((own) => own.name === lane.name)?.why ?? "") : lane.why;
  chart.append(drawLane(data.job, data.job.why, width));
  chart.append(...lanes.map((lane) => drawLane(lane, why(lane), width)));
  drawCaption(cycle, lanes.length);
  for (const key of document.querySelectorAll(".legend .key")) {
    key.hidden = !chart.querySelector(`.${key.dataset.paint}`);
  }
  chosen.value = cycle ? data.cycles.indexOf(cycle) : "";
}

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

function dragToZoom(press) {
  const track = press.target.closest(".track");
  if (!track || press.button !== 0 || press.pointerType === "touch") return;
  const edges = track.getBoundingClientRect();
  const band = chart.appendChild(element("div", "band"));
  const ends = (event) =>
    [press.clientX, event.clientX]
      .map((x) => Math.min(edges.right, Math.max(edges.left, x)))
      .sort((a, b) => a - b);
  const follow = (event) => {
    const [left, right] = ends(event);
    band.style.left = `${left - chart.getBoundingClientRect().left}px`;
    band.style.width = `${right - left}px`;
  };
  const finish = (event) => {
    removeEventListener("pointermove", follow);
    band.remove();
    const [left, right] = ends(event);
    const moment = (x) => view.from + ((x - edges.left) / edges.width) * (view.to - view.from);
    if (right - left > 6) show(moment(left), moment(right));
  };
  addEventListener("pointermove", follow);
  addEventListener("pointerup", finish, { once: true });
}

document.addEventListener("click", ({ target }) => {
  const asked = target.closest("[data-move], [data-zoom]");
  if (!asked) return;
  if (asked.dataset.move) return MOVES[asked.dataset.move]();
  const fromTheList = !chart.contains(asked);
  showCycle(Number(asked.dataset.zoom));
  if (fromTheList) document.getElementById("timeline").scrollIntoView();
  chart.focus({ preventScroll: true });
});
document.getElementById("timeline").addEventListener("keydown", (event) => {
  const move = MOVES[KEYS[event.key.toLowerCase()]];
  if (!move || event.target === chosen || event.ctrlKey || event.metaKey || event.altKey) return;
  event.preventDefault();
  move();
});
chosen.addEventListener("change", () =>
  chosen.value ? showCycle(Number(chosen.value)) : MOVES.whole(),
);
chart.addEventListener("pointerdown", dragToZoom);
addEventListener("resize", draw);
document.body.classList.add("has-script");
draw();
