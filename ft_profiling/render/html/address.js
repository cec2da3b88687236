// Keeps the address and the page in step: a link shows what its sender saw, and Back returns.

const CYCLE = /^#(cycle|timeline)-(\d+)$/;
const STRETCH = /^#timeline-(\d+\.?\d*)-(\d+\.?\d*)$/;
const NODE = /^#node-(.+)$/;

function addressOfView() {
  if (current !== null) return `#timeline-${current}`;
  return showsAll() ? "#timeline" : `#timeline-${+view.from.toFixed(4)}-${+view.to.toFixed(4)}`;
}

// A node's failures stay listed until the reader goes to a cycle that is not among them.
function recordPlace(place, options) {
  const { order, all, node } = listing;
  const named = document.getElementById(place.slice(1));
  const narrowed = node && !NODE.test(place) && (!entries.includes(named) || !named.hidden);
  const settings = [
    order === "lost" && "order=lost",
    all && "all",
    narrowed && `node=${encodeURIComponent(node)}`,
  ];
  record([place, ...settings.filter(Boolean)].join("&"), options);
}

function display(address, { opening = true } = {}) {
  const [place, settings] = parse(address);
  const [, part, index] = place.match(CYCLE) ?? [];
  const [, from, to] = place.match(STRETCH) ?? [];
  const [, node] = place.match(NODE) ?? [];
  const named = data.cycles[index] !== undefined;
  if (named) showCycle(Number(index));
  else if (from) show(Number(from), Number(to));
  else show(0, wall);
  const entry = named && part === "cycle" ? entries[index] : null;
  if (entry && opening) entry.open = true;
  if (node) settings.set("node", new URLSearchParams(`node=${node}`).get("node"));
  const order = settings.get("order") === "lost" ? "lost" : "index";
  listing = { order, all: settings.has("all"), node: settings.get("node") };
  drawList();
  if (node && !ofOneNode.hidden) return ofOneNode;
  if (named || from) return entry?.firstElementChild ?? chart;
  return [...document.querySelectorAll("section")].find(({ id }) => `#${id}` === place);
}

// The address comes first, so that the entry which is left keeps its place on the page.
function follow(place, { scroll = true } = {}) {
  recordPlace(place);
  const target = display(location.hash);
  if (scroll) goTo(target);
}

onLinks(follow);
keepInStep(display);
