// Only one page of the list and one case are ever in the document, which keeps thousands of results quick.
const PAGE = 100;
const URGENCY = ["error", "fail", "not-run", "expected-failure", "pass", "skipped"];
const { results, outlines } = JSON.parse(document.getElementById("data").textContent);
const byId = (id) => document.getElementById(id);
const view = { cell: null, shown: PAGE };
results.sort((a, b) => URGENCY.indexOf(a.verdict) - URGENCY.indexOf(b.verdict));
for (const result of results) result.text = `${nameOf(result)} ${result.message}`.toLowerCase();

const targetOf = (result) => result.target ?? "-";
const chosen = () => results.find((result) => `#${nameOf(result)}` === location.hash);

function drawMatrix(matching) {
  const targets = [...new Set(matching.map(targetOf))].sort();
  const rows = [...Map.groupBy(matching, (result) => result.model)].sort(([a], [b]) => a.localeCompare(b));
  byId("matrix").replaceChildren(table(["model", ...targets], rows.map(([model, members]) => {
    const cells = Map.groupBy(members, targetOf);
    return [model, ...targets.map((target) => {
      const groups = [...Map.groupBy(cells.get(target) ?? [], (result) => result.verdict)];
      const onclick = () => {
        view.cell = { model, target };
        location.hash = nameOf(cells.get(target)[0]);
        draw();
      };
      const counts = groups.map(([verdict, found]) => badge(verdict, found.length > 1 ? `${found.length} ${verdict}` : verdict));
      return groups.length ? html("button", { onclick, "aria-label": `${model} on ${target}` }, counts) : "";
    })];
  })));
}

function drawList(matching) {
  const { cell } = view;
  const listed = cell ? matching.filter((result) => result.model === cell.model && targetOf(result) === cell.target) : matching;
  const current = chosen() ?? listed[0];
  const link = (text, change) => html("button", { class: "faint", onclick: () => { Object.assign(view, change); draw(); } }, text);
  byId("list").replaceChildren(html("div", {},
    cell && link(`${cell.model} on ${cell.target} only; show all`, { cell: null }),
    listed.slice(0, view.shown).map((result) => html("button",
      { class: result === current ? "row chosen" : "row", onclick: () => { location.hash = nameOf(result); } },
      badge(result.verdict), nameOf(result))),
    listed.length > view.shown && link(`show more of the ${number(listed.length)}`, { shown: view.shown + PAGE }),
    !listed.length && "Nothing matches."));
  byId("detail").replaceChildren(html("div", {}, current && detail(current, outlines[`${current.model}/${current.case}`] ?? [])));
}

function draw() {
  const [text, target, verdict] = ["text", "target", "verdict"].map((id) => byId(id).value);
  const matching = results.filter((result) =>
    result.text.includes(text.toLowerCase()) && (!target || targetOf(result) === target) && (!verdict || result.verdict === verdict));
  drawMatrix(matching);
  drawList(matching);
}

for (const id of ["text", "target", "verdict"]) {
  byId(id).oninput = () => { Object.assign(view, { cell: null, shown: PAGE }); draw(); };
}
onhashchange = draw;
draw();
