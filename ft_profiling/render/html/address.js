// Keeps the address and the page in step: a link shows what its sender saw, and Back returns.

const CYCLE = /^#(cycle|timeline)-(\d+)$/;
const STRETCH = /^#timeline-(\d+\.?\d*)-(\d+\.?\d*)$/;
const NODE = /^#node-(.+)$/;

function addressOfView() {
  if (current !== null) return `#timeline-${current}`;
  return showsAll() ? "#timeline" : `#timeline-${+view.from.toFixed(4)}-${+view.to.toFixed(4)}`;
}

// The state marks an entry as visited: the browser then knows where it was scrolled to.
function record(address, { replace = false } = {}) {
  const method = replace || address === location.hash ? "replaceState" : "pushState";
  history[method]({}, "", location.href.split("#")[0] + address);
}

function nodeIn(address) {
  try {
    return decodeURIComponent(address.match(NODE)[1]);
  } catch {
    return null; // no node's address, or one that was cut short
  }
}

// Shows what an address names. Returns the element to go to, if it is one of ours.
function display(address) {
  const [, part, index] = address.match(CYCLE) ?? [];
  const [, from, to] = address.match(STRETCH) ?? [];
  const named = data.cycles[index] !== undefined;
  if (named) showCycle(Number(index));
  else if (from) show(Number(from), Number(to));
  else show(0, wall);
  const entry = named && part === "cycle" ? document.getElementById(`cycle-${index}`) : null;
  if (entry) entry.open = true;
  listedNode = nodeIn(address);
  drawList();
  if (!ofOneNode.hidden) return ofOneNode;
  return entry?.firstChild ?? (named || from ? chart : null);
}

function goTo(target) {
  target?.closest("details, section").scrollIntoView();
  target?.focus({ preventScroll: true });
}

// The address comes first, so that the entry which is left keeps its place on the page.
function follow(address, { scroll = true } = {}) {
  record(address);
  const target = display(address);
  if (scroll) goTo(target);
}

function arrive() {
  const target = display(location.hash);
  if (history.state === null) goTo(target);
  record(location.hash);
}

document.addEventListener("click", (event) => {
  const address = event.target.closest("a")?.getAttribute("href") ?? "";
  const elsewhere = event.ctrlKey || event.metaKey || event.shiftKey || event.altKey;
  if (elsewhere || !(CYCLE.test(address) || NODE.test(address))) return;
  event.preventDefault();
  follow(address);
});
addEventListener("popstate", arrive);
document.body.classList.add("has-script");
arrive();
