// What both pages do. An entry of the browser's history holds what is open, so that a reload
// and Back return to it. One with a state has been visited, and the browser restores its scrolling.

const folds = [...document.querySelectorAll("details")];

// It stays the same when the page is written again, as a live job's is.
function nameOf(fold) {
  return fold.id || fold.closest("[id]").id + fold.querySelector("summary > *").textContent;
}

function record(address, { replace = false } = {}) {
  const state = { open: folds.filter((fold) => fold.open).map(nameOf) };
  const here = address === location.hash;
  if (here && JSON.stringify(state) === JSON.stringify(history.state)) return;
  const method = replace || here ? "replaceState" : "pushState";
  history[method](state, "", location.href.split("#")[0] + address);
}

// `display` shows what an address names, and returns the element to go to.
function keepInStep(display) {
  const arrive = () => {
    const open = history.state && new Set(history.state.open);
    if (open) folds.forEach((fold) => (fold.open = open.has(nameOf(fold))));
    const target = display(location.hash, { opening: !open });
    if (!open) goTo(target);
    record(location.hash);
  };
  addEventListener("popstate", arrive);
  document.addEventListener("toggle", () => record(location.hash), true);
  document.body.classList.add("has-script");
  arrive();
}

function goTo(target) {
  target?.closest("details, section").scrollIntoView();
  target?.focus({ preventScroll: true });
}

// An address is a place, and then how the list is shown: #cycle-3&order=lost&all.
function parse(address) {
  const [place, ...settings] = address.split("&");
  return [place, new URLSearchParams(settings.join("&"))];
}

function placeNow() {
  return parse(location.hash)[0];
}

// Puts rows in order, and hides those beyond the first few unless they are open or `kept`.
function arrange(list, rows, first, kept) {
  if (rows.some((row, index) => row !== list.children[index])) list.append(...rows);
  const few = rows.length <= first + 3;
  rows.forEach((row, index) => (row.hidden = !(few || index < first || row.open || kept(row))));
}

function onLinks(follow) {
  document.addEventListener("click", (event) => {
    const place = event.target.closest("a")?.getAttribute("href") ?? "";
    if (!place.startsWith("#") || event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    follow(place);
  });
}
