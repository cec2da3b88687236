// Sorts the list of cycles, shortens it, and narrows it to one node's failures.

const FIRST_ROWS = 12;
const list = document.getElementById("cycle-list");
const showAll = document.getElementById("all-cycles");
const ofOneNode = document.getElementById("of-one-node");
const entries = [...list.children];
const ORDERS = {
  index: (a, b) => a.dataset.index - b.dataset.index,
  lost: (a, b) => b.dataset.lost - a.dataset.lost,
};

let rows = entries.length > FIRST_ROWS + 3 ? FIRST_ROWS : Infinity;
let listedNode = null;

function failuresOf(node) {
  return entries.filter((entry) => entry.dataset.node === node);
}

function drawList() {
  const failures = failuresOf(listedNode);
  ofOneNode.hidden = failures.length === 0;
  const count = failures.length === 1 ? "failure" : `${failures.length} failures`;
  ofOneNode.textContent = ofOneNode.hidden ? "" : `The ${count} that ${listedNode} caused`;
  entries.forEach((entry, row) => {
    entry.hidden = ofOneNode.hidden ? row >= rows && !entry.open : !failures.includes(entry);
  });
  showAll.hidden = entries.every((entry) => !entry.hidden);
}

const orderButtons = document.querySelectorAll("[data-order]");
for (const button of orderButtons) {
  button.addEventListener("click", () => {
    for (const other of orderButtons) other.setAttribute("aria-pressed", other === button);
    list.append(...entries.sort(ORDERS[button.dataset.order]));
    drawList();
  });
}
showAll.addEventListener("click", () => {
  const next = entries.find((entry) => entry.hidden);
  if (NODE.test(location.hash)) record("#cycles");
  [rows, listedNode] = [Infinity, null];
  drawList();
  next?.firstChild.focus();
});
// The timeline follows the entry that is opened, which stays where it is on the screen.
list.addEventListener("click", ({ target }) => {
  const entry = target.closest("summary.row")?.parentNode;
  if (!entry || entry.open) return;
  record(`#${entry.id}`, { replace: CYCLE.test(location.hash) });
  const top = entry.getBoundingClientRect().top;
  showCycle(Number(entry.dataset.index));
  scrollBy(0, entry.getBoundingClientRect().top - top);
});
