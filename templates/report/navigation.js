// Only one page of the list and one case are ever in the document, which keeps thousands of results quick.
const PAGE = 100;
const isNarrow = matchMedia("(max-width: 900px)");
let rowsShown = PAGE;
let shownAs = null;

function matrixCell(view, model, target, members) {
  if (!members) return "";
  const groups = [...Map.groupBy(members, (result) => result.verdict)];
  const counts = groups.map(([verdict, found]) => (found.length > 1 ? `${found.length} ${verdict}` : verdict));
  const label = `${readable(model)} on ${readable(target)}: ${counts.join(", ")}`;
  return linkTo({ ...view, name: nameOf(members[0]), model, on: target, ...ONE_RESULT },
    { id: `cell ${model}:${target}`, "aria-label": label, tabindex: -1 }, groups.map(([verdict], at) => badge(verdict, counts[at])));
}

function drawMatrix(view, matching) {
  const targets = [...new Set(matching.map(targetOf))].sort();
  const models = [...Map.groupBy(matching, (result) => result.model)].sort(([a], [b]) => a.localeCompare(b));
  const rows = models.map(([model, members]) => {
    const cells = Map.groupBy(members, targetOf);
    return [readable(model), ...targets.map((target) => matrixCell(view, model, target, cells.get(target)))];
  });
  byId("matrix").replaceChildren(rows.length ? table(["model", ...targets.map(readable)], rows) : "");
  (byId(`cell ${view.model}:${view.on}`) ?? byId("matrix").querySelector("a"))?.setAttribute("tabindex", 0);
}

function drawList(view, listed, current) {
  // The list is one stop for Tab, and the arrow keys move within it.
  const stop = listed.includes(current) ? current : listed[0];
  const row = (result) => linkTo({ ...view, name: nameOf(result), ...ONE_RESULT },
    { id: `row ${nameOf(result)}`, class: "row", "aria-current": result === current, tabindex: result === stop ? 0 : -1 },
    badge(result.verdict), readable(nameOf(result)));
  // A case far down the list is reached without drawing all those before it.
  const shown = listed.slice(0, rowsShown);
  if (listed.indexOf(current) >= rowsShown) shown.push(current);
  const showMore = () => {
    const next = listed[rowsShown];
    rowsShown += PAGE;
    drawList(view, listed, current);
    byId(`row ${nameOf(next)}`).focus();
  };
  byId("list").replaceChildren(html("div", {},
    shown.map(row),
    listed.length > rowsShown && html("button", { class: "more", onclick: showMore }, `show more of the ${number(listed.length)}`),
    !listed.length && "Nothing matches."));
}

function detailOf(view, current) {
  if (view.name && !current) return heading(`This report has no result named ${readable(view.name)}.`);
  if (!current) return null;
  if (view.beside) return twoResults(view, current);
  return view.compare ? sideBySide(view, current) : detail(view, current);
}

// The cell of the matrix is a filter too, so it stands with the others.
function drawChosenCell(view) {
  byId("chosen-cell")?.remove();
  const text = `${readable(view.model)} on ${readable(view.on)} only; show all ✕`;
  if (view.model) byId("text").parentNode.append(linkTo({ ...view, model: "", on: "" }, { id: "chosen-cell" }, text));
}

function draw() {
  const [view, focused] = [currentView(), document.activeElement.id];
  for (const id of FILTERS) byId(id).value = view[id];
  const matching = results.filter(matcher(view));
  const listed = matching.filter((result) => !view.model || (result.model === view.model && targetOf(result) === view.on));
  const current = view.name ? resultsByName.get(view.name) : listed[0];
  drawChosenCell(view);
  drawMatrix(view, matching);
  drawList(view, listed, current);
  const toTheList = linkTo({ ...view, name: "", ...ONE_RESULT }, { class: "to-the-list" }, "← all results");
  byId("detail").replaceChildren(html("div", {}, toTheList, detailOf(view, current)));
  // Whatever brings another case, its heading must be seen.
  const now = [current && nameOf(current), view.compare && "compared", view.beside].join();
  if (now !== shownAs) byId("detail").scrollTop = 0;
  shownAs = now;
  // A narrow screen shows either the list or the case.
  document.body.classList.toggle("has-case", Boolean(view.name));
  byId(focused)?.focus({ preventScroll: true });
}

const scrollers = () => [document.scrollingElement, document.querySelector("nav"), byId("matrix"), byId("detail")];

// Back restores this. The browser cannot, since the page is drawn anew.
function rememberPlace() {
  history.replaceState({ tops: scrollers().map((one) => one.scrollTop), rowsShown, focused: document.activeElement.id }, "");
}

function go(view) {
  rememberPlace();
  location.hash = addressOf(view);
}

// It draws the new address, and brings both the case and the keyboard to where they can be seen.
function follow(event) {
  const [before, place] = [event ? new URL(event.oldURL).hash.slice(1).split("?")[0] : null, history.state];
  rowsShown = place?.rowsShown ?? rowsShown;
  draw();
  const { name } = currentView();
  const row = byId(`row ${name || before}`);
  if (place) {
    (byId(place.focused) ?? row)?.focus({ preventScroll: true });
    scrollers().forEach((one, at) => { one.scrollTop = place.tops[at]; });
    return;
  }
  const hasFocus = document.activeElement !== document.body && document.activeElement.checkVisibility();
  if ((name !== before || !hasFocus) && isNarrow.matches) scrollTo(0, 0);
  if (!document.activeElement.closest("#matrix")) row?.scrollIntoView({ block: "nearest" });
  if (event && !hasFocus) (name ? byId("heading") : row)?.focus();
  showBlamedLayer();
}

function moveWithArrows(event) {
  const links = [...event.currentTarget.querySelectorAll("a")];
  const step = { ArrowDown: 1, ArrowRight: 1, ArrowUp: -1, ArrowLeft: -1 }[event.key];
  const next = !event.altKey && links.includes(event.target) && links[links.indexOf(event.target) + step];
  if (!next) return;
  event.preventDefault();
  for (const link of links) link.tabIndex = link === next ? 0 : -1;
  next.focus();
}

// The open case stays open only if it still matches. Typing leaves one entry in the history, and not one a letter.
function filter(event) {
  const old = currentView();
  const view = { ...old, [event.target.id]: event.target.value };
  const current = resultsByName.get(view.name);
  if (!current || !matcher(view)(current)) Object.assign(view, { name: "", ...ONE_RESULT });
  const isStillTyping = event.target.id === "text" && old.text && view.text;
  if (!isStillTyping) rememberPlace();
  history[isStillTyping ? "replaceState" : "pushState"](null, "", addressOf(view));
  rowsShown = PAGE;
  draw();
}

for (const id of FILTERS) byId(id).addEventListener("input", filter);
for (const id of ["matrix", "list"]) byId(id).addEventListener("keydown", moveWithArrows);
document.body.prepend(html("button", { class: "skip", onclick: () => byId("heading")?.focus() }, "Go to the open case"));
history.scrollRestoration = "manual";
addEventListener("click", (event) => event.target.closest("a") && rememberPlace());
addEventListener("hashchange", follow);
follow();
