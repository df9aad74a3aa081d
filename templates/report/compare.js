// One case on several targets, or any two results. The bars of each figure share one scale.
const siblingsOf = (result) =>
  resultsByCase.get(caseOf(result)).toSorted((a, b) => targetOf(a).localeCompare(targetOf(b)));

// It starts with the targets that have cycles to compare, if two or more have.
function linkToComparison(view, result) {
  const siblings = siblingsOf(result);
  const onNpus = siblings.filter((one) => one.cycles);
  const compare = (onNpus.length > 1 ? onNpus : siblings).map(targetOf).join(",");
  return siblings.length > 1 && linkTo({ ...view, name: nameOf(result), compare }, {}, "Compare its targets");
}

// No result has a tilde in its name.
const UNTUNED = "~untuned";

// The names are listed only when they are wanted, which keeps the document small.
function waysToCompare(view, result) {
  const beside = (other) => ({ ...view, name: nameOf(result), compare: "", beside: other });
  const names = html("datalist", { id: "names" });
  const onfocus = () => names.replaceChildren(...results.map((one) => html("option", {}, nameOf(one))));
  const oninput = ({ target }) => resultsByName.has(target.value) && go(beside(target.value));
  return html("p", { class: "ways" }, linkToComparison(view, result),
    result.untuned && linkTo(beside(UNTUNED), {}, "Compare before and after tuning"),
    results.length > 1 && html("input", { list: "names", placeholder: "Compare with…", "aria-label": "Compare with", onfocus, oninput }), names);
}

function twoResults(view, result) {
  const isUntuned = view.beside === UNTUNED && result.untuned;
  const other = isUntuned ? { ...result.untuned, model: result.model, case: result.case } : resultsByName.get(view.beside);
  if (!other) return heading(`This report has no result named ${readable(view.beside)}.`);
  const chosen = isUntuned ? [other, result] : [result, other];
  const titles = isUntuned ? ["before tuning", "after tuning"] : chosen.map((one) => readable(nameOf(one)));
  const columns = chosen.map((one, at) => (one.target ? linkTo({ ...view, name: nameOf(one), ...ONE_RESULT }, {}, titles[at]) : titles[at]));
  // Two models have other layers, so each gets a chart of its own.
  const charts = () => (caseOf(other) === caseOf(result) ? layersSideBySide(chosen, titles) : chosen.map((one, at) =>
    one.cycles > 0 && [html("h4", {}, titles[at]), cyclesChart(costsOf(one, layersOf(one)), one.cost.npu)]));
  return html("div", { class: "side-by-side" },
    heading(isUntuned ? `${readable(nameOf(result))} before and after tuning` : titles.join(" and ")),
    scrolling("Figures", figuresSideBySide(chosen, columns)),
    section("Cycles per layer, by Vela's estimate", chosen.some((one) => one.cycles), charts));
}

function targetChoice(view, siblings, chosen) {
  const box = (result) => {
    const isChosen = chosen.includes(result);
    const others = siblings.filter((one) => (one === result) !== chosen.includes(one));
    const onchange = () => go({ ...view, compare: others.map(targetOf).join(",") });
    const input = html("input", { type: "checkbox", id: `compare ${targetOf(result)}`, checked: isChosen, onchange });
    return html("label", {}, input, readable(targetOf(result)));
  };
  return html("fieldset", {}, html("legend", {}, "Targets"), siblings.map(box));
}

function figuresSideBySide(chosen, columns) {
  const plain = (title, textOf) => chosen.some(textOf) && [title, ...chosen.map(textOf)];
  const barred = (title, valueOf, textOf) => {
    const top = largest(chosen.map(valueOf));
    return plain(title, (one) => valueOf(one) != null && bar(valueOf(one), top, textOf(valueOf(one), one)));
  };
  return table(["figure", ...columns], [
    plain("verdict", verdictBadge),
    plain("NPU", (one) => one.cost?.npu?.accelerator.replace(/-\d+$/, "")),
    plain("MACs per cycle", (one) => one.cost?.npu?.accelerator.split("-").pop()),
    plain("clock", (one) => one.cost?.npu && `${number(one.cost.npu.clock_hz / 1e6)} MHz`),
    plain("memory mode", (one) => one.cost?.npu?.memory_mode),
    barred("against float", accuracyOf, decibels),
    barred("top-1", (one) => one.top1.executed, (share) => `${share}%`),
    barred("NPU time", (one) => one.cost?.seconds, (_, one) => timeOf(one)),
    barred("NPU cycles", (one) => one.cycles, number),
    barred("CPU instructions", (one) => one.cpu_instructions, number),
    barred("RAM", (one) => one.ram_bytes, bytes),
    barred("flash", (one) => one.flash_bytes, bytes),
    plain("delegates", (one) => one.delegates?.toString()),
    plain("on the CPU", (one) => one.cpu_ops.map(shortName).join(", ")),
  ].filter(Boolean), { class: "bars" });
}

function layersSideBySide(chosen, columns) {
  const layers = layersOf(chosen[0]);
  const keyOf = (one) => one.node ?? one.title;
  const costs = chosen.map((result) => costsOf(result, layers));
  const cycles = costs.map((own) => new Map(own.map((one) => [keyOf(one), one.cycles])));
  const unowned = new Map(costs.flat().filter((one) => !one.node).map((one) => [one.title, one]));
  const mostCycles = (one) => largest(cycles.map((own) => own.get(keyOf(one))));
  const rows = [...layers, ...unowned.values()].filter(mostCycles);
  const [top, placers] = [largest(rows.map(mostCycles)), chosen.map(placer)];
  const cell = (one, own, at) => {
    const [value, place] = [own.get(keyOf(one)), one.node && placers[at](one)];
    return [value != null && bar(value, top, number(value), one.node ? "npu" : "idle"), place?.kind === "cpu" && badge("cpu", place.text)];
  };
  const cells = (one) => [layerLabel(one), ...cycles.map((own, at) => cell(one, own, at))];
  return barTable(["layer", ...columns], rows, cells, mostCycles, "slowest");
}

function sideBySide(view, result) {
  const siblings = siblingsOf(result);
  const chosen = siblings.filter((one) => view.compare.split(",").includes(targetOf(one)));
  const columns = chosen.map((one) => linkTo({ ...view, name: nameOf(one), compare: "" }, {}, readable(targetOf(one))));
  return html("div", { class: "side-by-side" },
    heading(`${readable(caseOf(result))} on each target`),
    targetChoice(view, siblings, chosen),
    scrolling("Figures", figuresSideBySide(chosen, columns)),
    section("Cycles per layer, by Vela's estimate", chosen.some((one) => one.cycles), () =>
      scrolling("Cycles per layer", layersSideBySide(chosen, chosen.map((one) => readable(targetOf(one)))))));
}
