// Sorts the list of cycles, shortens it, and narrows it to one node's failures.

const FIRST_ROWS = 12;
const list = document.getElementById("cycle-list");
const showAll = document.getElementById("all-cycles");
const ofOneNode = document.getElementById("of-one-node");
const orderButtons = document.querySelectorAll("[data-order]");
const entries = [...list.children];

let listing = { order: "index", all: false, node: null };

function failuresOf(node) {
  return entries.filter((entry) => entry.dataset.node === node);
}

function drawList() {
  const { order, all, node } = listing;
  const sorted = [...entries];
  if (order === "lost") sorted.sort((a, b) => b.dataset.lost - a.dataset.lost);
  // The last one is what ended the job, or holds it now.
  arrange(list, sorted, FIRST_ROWS, (entry) => all || entry === entries.at(-1));
  orderButtons.forEach((button) => (button.ariaPressed = button.dataset.order === order));
  const failures = failuresOf(node);
  const count = failures.length === 1 ? "failure" : `${failures.length} failures`;
  ofOneNode.hidden = failures.length === 0;
  ofOneNode.textContent = ofOneNode.hidden ? "" : `The ${count} that ${node} caused`;
  if (!ofOneNode.hidden) entries.forEach((entry) => (entry.hidden = !failures.includes(entry)));
  showAll.hidden = entries.every((entry) => !entry.hidden);
}

function changeList(changes) {
  listing = { ...listing, ...changes };
  const left = !placeNow() || (NODE.test(placeNow()) && listing.node === null);
  recordPlace(left ? "#cycles" : placeNow());
  drawList();
}

for (const button of orderButtons) {
  button.addEventListener("click", () => changeList({ order: button.dataset.order }));
}
showAll.addEventListener("click", () => {
  const next = list.querySelector(":scope > [hidden] > summary");
  changeList({ all: true, node: null });
  next.focus();
});
// The timeline follows the entry that is opened, which stays where it is on the screen.
list.addEventListener("click", ({ target }) => {
  const entry = target.closest("summary.row")?.parentNode;
  if (!entry || entry.open) return;
  recordPlace(`#${entry.id}`, { replace: CYCLE.test(placeNow()) });
  const top = entry.getBoundingClientRect().top;
  showCycle(Number(entry.dataset.index));
  scrollBy(0, entry.getBoundingClientRect().top - top);
});
