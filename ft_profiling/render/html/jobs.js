// Sorts the list of jobs and shortens it. The address has both: #jobs&order=-lost&all.

const FIRST_ROWS = 15;
const list = document.getElementById("job-list");
const showAll = document.getElementById("all-jobs");
const headings = [...document.querySelectorAll("[data-order]")];
const rows = [...list.children].map((row) => ({ row, keys: JSON.parse(row.dataset.keys) }));
const { compare } = new Intl.Collator("en", { numeric: true });

// What is unknown comes last, whichever way the rest is sorted.
function inOrder(column, sign) {
  return [...rows].sort(({ keys: { [column]: a } }, { keys: { [column]: b } }) => {
    if (a === null || b === null) return (a === null) - (b === null);
    return sign * (typeof a === "string" ? compare(a, b) : a - b);
  });
}

function display(address, { opening = true } = {}) {
  const [place, settings] = parse(address);
  const target = document.getElementById(place.slice(1));
  if (opening && target?.parentNode === list) target.open = true;
  const [, minus, name] = (settings.get("order") ?? "").match(/(-?)(.*)/);
  const column = headings.findIndex((heading) => heading.dataset.order === name);
  headings.forEach((heading) => delete heading.dataset.sorted);
  if (column >= 0) headings[column].dataset.sorted = minus ? "descending" : "ascending";
  const sorted = (column < 0 ? rows : inOrder(column, minus ? -1 : 1)).map(({ row }) => row);
  arrange(list, sorted, FIRST_ROWS, () => settings.has("all"));
  showAll.hidden = sorted.every((row) => !row.hidden);
  return target?.parentNode === list ? target.firstElementChild : target?.closest("section");
}

function follow(place, changes = {}) {
  const [, settings] = parse(location.hash);
  const { order = settings.get("order"), all = settings.has("all") } = changes;
  record([place, order && `order=${order}`, all && "all"].filter(Boolean).join("&"));
  return display(location.hash);
}

for (const heading of headings) {
  heading.addEventListener("click", () => {
    const { order, first, sorted } = heading.dataset;
    const descending = sorted ? sorted === "ascending" : first === "descending";
    follow("#jobs", { order: descending ? `-${order}` : order });
  });
}
showAll.addEventListener("click", () => {
  const next = list.querySelector(":scope > [hidden] > summary");
  follow("#jobs", { all: true });
  next.focus();
});
onLinks((place) => goTo(follow(place)));
keepInStep(display);
