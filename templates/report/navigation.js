// Only one page of the list and one case are ever in the document, which keeps thousands of results quick.
const PAGE = 100;
const isNarrow = matchMedia("(max-width: 900px)");
let rowsShown = PAGE;

function matrixCell(view, model, target, members) {
  if (!members) return "";
  const groups = [...Map.groupBy(members, (result) => result.verdict)];
  const counts = groups.map(([verdict, found]) => (found.length > 1 ? `${found.length} ${verdict}` : verdict));
  const label = `${readable(model)} on ${readable(target)}: ${counts.join(", ")}`;
  return linkTo({ ...view, name: nameOf(members[0]), model, on: target, compare: "" },
    { id: `cell ${model}:${target}`, "aria-label": label }, groups.map(([verdict], at) => badge(verdict, counts[at])));
}

function drawMatrix(view, matching) {
  const targets = [...new Set(matching.map(targetOf))].sort();
  const models = [...Map.groupBy(matching, (result) => result.model)].sort(([a], [b]) => a.localeCompare(b));
  const rows = models.map(([model, members]) => {
    const cells = Map.groupBy(members, targetOf);
    return [readable(model), ...targets.map((target) => matrixCell(view, model, target, cells.get(target)))];
  });
  byId("matrix").replaceChildren(rows.length ? table(["model", ...targets.map(readable)], rows) : "");
}

function drawList(view, listed, current) {
  const row = (result) => linkTo({ ...view, name: nameOf(result), compare: "" },
    { id: `row ${nameOf(result)}`, class: "row", "aria-current": result === current },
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
  const wholeList = `${readable(view.model)} on ${readable(view.on)} only; show all`;
  byId("list").replaceChildren(html("div", {},
    view.model && linkTo({ ...view, model: "", on: "" }, { class: "more" }, wholeList),
    shown.map(row),
    listed.length > rowsShown && html("button", { class: "more", onclick: showMore }, `show more of the ${number(listed.length)}`),
    !listed.length && "Nothing matches."));
}

function detailOf(view, current) {
  if (view.name && !current) return heading(`This report has no result named ${readable(view.name)}.`);
  if (!current) return null;
  return view.compare ? sideBySide(view, current) : detail(view, current);
}

function draw() {
  const [view, focused] = [currentView(), document.activeElement.id];
  for (const id of FILTERS) byId(id).value = view[id];
  const matching = results.filter(matcher(view));
  const listed = matching.filter((result) => !view.model || (result.model === view.model && targetOf(result) === view.on));
  const current = view.name ? resultsByName.get(view.name) : listed[0];
  drawMatrix(view, matching);
  drawList(view, listed, current);
  const toTheList = linkTo({ ...view, name: "", compare: "" }, { class: "to-the-list" }, "← all results");
  byId("detail").replaceChildren(html("div", {}, toTheList, detailOf(view, current)));
  // A narrow screen shows either the list or the case.
  document.body.classList.toggle("has-case", Boolean(view.name));
  byId(focused)?.focus({ preventScroll: true });
}

// It draws the new address, and brings both the case and the keyboard to where they can be seen.
function follow(event) {
  const before = event ? new URL(event.oldURL).hash.slice(1).split("?")[0] : null;
  draw();
  const { name } = currentView();
  const row = byId(`row ${name || before}`);
  const hasFocus = document.activeElement !== document.body && document.activeElement.checkVisibility();
  if (name !== before || !hasFocus) {
    byId("detail").scrollTop = 0;
    if (isNarrow.matches) scrollTo(0, 0);
  }
  if (!document.activeElement.closest("#matrix")) row?.scrollIntoView({ block: "nearest" });
  if (event && !hasFocus) (name ? byId("heading") : row)?.focus();
  showBlamedLayer();
}

// The open case stays open only if it still matches. Typing leaves one entry in the history, and not one a letter.
function filter(event) {
  const old = currentView();
  const view = { ...old, [event.target.id]: event.target.value, model: "", on: "" };
  const current = resultsByName.get(view.name);
  if (!current || !matcher(view)(current)) Object.assign(view, { name: "", compare: "" });
  const isStillTyping = event.target.id === "text" && old.text && view.text;
  history[isStillTyping ? "replaceState" : "pushState"](null, "", addressOf(view));
  rowsShown = PAGE;
  draw();
}

for (const id of FILTERS) byId(id).addEventListener("input", filter);
addEventListener("hashchange", follow);
follow();
