// Draws the timeline from the data that timeline.py embeds. Times are seconds into the job.
// Text reaches the page through textContent and attributes only.

const data = JSON.parse(document.getElementById("timeline-data").textContent);
const chart = document.getElementById("chart");
const chosen = document.getElementById("chosen");
const wall = Math.max(data.wall, 0.001);
const PHASES_FROM_PX = 28; // a narrower cycle is one block
const RUNS_FROM_PX = 0.5;
const TICKS_S = [0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.2, 0.5, 1, 2, 5, 10, 15, 30]
  .concat([1, 2, 5, 10, 15, 30].map((minutes) => minutes * 60))
  .concat([1, 2, 3, 6, 12, 24].map((hours) => hours * 3600));
const PAUSES = ["stalled", "side_work"];
const paintOf = ([number]) => data.paints[number][0];
const pauses = data.job.bars.filter((bar) => PAUSES.includes(paintOf(bar)));

let view = { from: 0, to: wall };
let current = null; // the index of the chosen cycle

function element(name, className, text = "") {
  return Object.assign(document.createElement(name), { className, textContent: text });
}

function onTheClock(moment) {
  return moment + (data.clock.findLast(([from]) => from <= moment) ?? data.clock[0])[1];
}

function severalDays() {
  return Math.floor(onTheClock(0) / 86400) !== Math.floor(onTheClock(data.wall) / 86400);
}

function timeOfDay(moment, decimals = 0) {
  return clock(onTheClock(moment), severalDays(), decimals);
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

function showsAll() {
  return view.to - view.from >= wall;
}

function isRun(paint) {
  return ["training", "running", ...PAUSES].includes(paint);
}

function describe(cycle) {
  const when = [cycle.took ?? "length unknown", cycle.at].filter(Boolean).join(", from ");
  return `${cycle.name}: ${when}.` + (cycle.cause ? ` ${cycle.cause}.` : "");
}

// A node that trains stands still with the job. The data holds each pause only once.
function withPauses(lane, pixelsPerSecond) {
  const visible = ([, start, end]) => inView(start, end);
  const wide = ([, start, end]) => (end - start) * pixelsPerSecond >= RUNS_FROM_PX;
  const bars = lane.bars.filter(visible);
  if (lane === data.job) return bars;
  const runs = bars.filter((bar) => paintOf(bar) === "training");
  const within = ([number, start, end, index]) =>
    runs
      .filter(([, from, to]) => from < end && start < to)
      .map(([, from, to]) => [number, Math.max(start, from), Math.min(end, to), index]);
  return bars.concat(pauses.filter(visible).filter(wide).flatMap(within));
}

// A lane's bars as they are drawn: the phases of a narrow cycle become one block.
function blocks(lane, pixelsPerSecond) {
  const found = [];
  for (const [number, start, end, index] of withPauses(lane, pixelsPerSecond)) {
    const [paint, name] = data.paints[number];
    const cycle = data.cycles[index];
    const last = found[found.length - 1];
    if (isRun(paint)) {
      if ((end - start) * pixelsPerSecond >= RUNS_FROM_PX) found.push({ paint, name, start, end });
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

// On the job's lane a phase has the figure of the list, even if it came in several pieces.
function lengthOf({ paint, start, end, index }, lane) {
  const whole = lane === data.job && data.cycles[index]?.phases[paint];
  if (!whole) return duration(end - start);
  const pieces = lane.bars.filter((bar) => bar[3] === index && paintOf(bar) === paint);
  const piece = duration(end - start);
  return pieces.length > 1 && piece !== whole ? `${piece} of ${whole}` : whole;
}

function drawBlock(block, lane, width) {
  const { paint, name, start, end, index } = block;
  const box = place(element("span", `block paint ${paint}`), start, end);
  const took = lengthOf(block, lane);
  box.title = paint === "cycle" ? describe(data.cycles[index]) : `${name} ${took}`;
  if (index !== undefined) box.dataset.zoom = index;
  const room = (share(end) - share(start)) * width;
  const texts = paint === "cycle" || isRun(paint) ? [] : [box.title, took];
  const fitting = texts.find((text) => text.length * 7 + 14 < room);
  if (fitting) box.append(element("span", "", fitting));
  return box;
}

// A cause is marked on its node's lane or, if that node has none, on the job's.
function drawMarks(lane, lanes, width) {
  const byPixel = new Map();
  data.cycles.forEach((cycle, index) => {
    const here = lane === (lanes.find(({ name }) => name === cycle.node) ?? data.job);
    if (!cycle.cause || !here || !inView(cycle.start, cycle.start)) return;
    const mark = place(element("span", "mark"), cycle.start);
    mark.title = describe(cycle);
    mark.dataset.zoom = index;
    byPixel.set(Math.round(share(cycle.start) * width), mark);
  });
  return byPixel.values();
}

function drawName(lane) {
  if (lane === data.job || failuresOf(lane.name).length === 0) return lane.name;
  const link = element("a", "", lane.name);
  return Object.assign(link, { href: `#node-${encodeURIComponent(lane.name)}` });
}

function drawRow(className, name, why) {
  const row = element("div", className);
  const label = element("div", "label");
  label.append(element("b", "", name), element("span", "", why));
  label.title = why ? `${name}: ${why}` : name;
  row.append(label, element("div", "track"));
  return row;
}

function drawLane(lane, why, lanes, width) {
  const row = drawRow(lane === data.job ? "lane job" : "lane", lane.name, why);
  row.querySelector("b").replaceChildren(drawName(lane));
  const visible = blocks(lane, width / (view.to - view.from));
  const drawn = visible.map((block) => drawBlock(block, lane, width));
  row.lastChild.append(...drawn, ...drawMarks(lane, lanes, width));
  if (inView(lane.stops, lane.stops)) {
    const stop = place(element("span", "stop"), lane.stops);
    stop.title = `Records stop at ${timeOfDay(lane.stops)}`;
    row.lastChild.append(stop);
  }
  return row;
}

// Within one cycle the axis counts from the cycle's start. Otherwise it has round times of day.
function drawTicks(track, width, cycle) {
  const room = cycle || !severalDays() ? 96 : 128;
  const wanted = ((view.to - view.from) * room) / width;
  const step = TICKS_S.find((size) => size >= wanted) ?? Math.ceil(wanted / 86400) * 86400;
  const decimals = Math.max(0, -Math.floor(Math.log10(step)));
  const origin = cycle ? cycle.start : -(onTheClock(0) % 86400);
  for (let count = Math.ceil((view.from - origin) / step); ; count++) {
    const offset = count * step;
    if (share(origin + offset) * width > width - room + 32) break;
    const sign = ["-", "", "+"][Math.sign(count) + 1];
    const since = decimals ? `${Math.abs(offset).toFixed(decimals)}s` : duration(Math.abs(offset));
    const text = cycle ? sign + since : timeOfDay(origin + offset + 1e-5, decimals);
    track.append(place(element("span", "tick", text), origin + offset));
  }
}

function drawCaption(cycle, laneCount) {
  const caption = document.getElementById("caption");
  const some = `${laneCount} of ${data.nodes.toLocaleString("en")} nodes`;
  const selection = laneCount < data.nodes ? ` Showing ${some}, outliers first.` : "";
  if (!cycle) {
    const stretch = `From ${timeOfDay(view.from)} to ${timeOfDay(view.to)}`;
    const length = duration(view.to - view.from);
    const range = showsAll() ? `The whole job, ${data.length}` : `${stretch}, ${length}`;
    caption.textContent = `${range}.${selection}`;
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
  return seen.length === 1 && !showsAll() ? seen[0] : null;
}

function draw() {
  const cycle = focused();
  const axis = drawRow("lane axis", "", cycle ? `from ${cycle.at || timeOfDay(cycle.start)}` : "time of day");
  chart.replaceChildren(axis);
  const width = Math.max(axis.lastChild.clientWidth, 100);
  drawTicks(axis.lastChild, width, cycle);
  const selective = cycle && data.lanes.length < data.nodes && cycle.lanes.length > 0;
  const lanes = selective ? cycle.lanes : data.lanes;
  const why = (lane) =>
    cycle ? (cycle.lanes.find((own) => own.name === lane.name)?.why ?? "") : lane.why;
  chart.append(drawLane(data.job, data.job.why, lanes, width));
  chart.append(...lanes.map((lane) => drawLane(lane, why(lane), lanes, width)));
  drawCaption(cycle, lanes.length);
  for (const key of document.querySelectorAll(".legend .key")) {
    key.hidden = !chart.querySelector(`.${key.dataset.paint}`);
  }
  chosen.value = cycle ? data.cycles.indexOf(cycle) : "";
}
