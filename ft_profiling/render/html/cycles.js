// Sorts and shortens the list of cycles, and opens the one that a link names.

const FIRST_ROWS = 12;
const list = document.getElementById("cycle-list");
const showAll = document.getElementById("all-cycles");
const entries = [...list.children];
const ORDERS = {
  index: (a, b) => a.dataset.index - b.dataset.index,
  lost: (a, b) => b.dataset.lost - a.dataset.lost,
};

function shorten(rows) {
  entries.forEach((entry, row) => (entry.hidden = row >= rows && !entry.open));
  showAll.hidden = entries.every((entry) => !entry.hidden);
}

function reveal(hash) {
  const entry = entries.find(({ id }) => `#${id}` === hash);
  if (!entry) return;
  Object.assign(entry, { open: true, hidden: false });
  entry.scrollIntoView();
  entry.firstChild.focus();
}

const orderButtons = document.querySelectorAll("[data-order]");
for (const button of orderButtons) {
  button.addEventListener("click", () => {
    for (const other of orderButtons) other.setAttribute("aria-pressed", other === button);
    list.append(...entries.sort(ORDERS[button.dataset.order]));
    if (!showAll.hidden) shorten(FIRST_ROWS);
  });
}
showAll.addEventListener("click", () => {
  const next = entries.find((entry) => entry.hidden);
  shorten(Infinity);
  next?.firstChild.focus();
});
// A link that is followed twice changes no hash.
document.addEventListener("click", ({ target }) => reveal(target.closest("a")?.hash));
addEventListener("hashchange", () => reveal(location.hash));
if (entries.length > FIRST_ROWS + 3) shorten(FIRST_ROWS);
reveal(location.hash);
