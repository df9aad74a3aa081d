// One case on several targets. The bars of each figure share one scale.
const siblingsOf = (result) =>
  resultsByCase.get(caseOf(result)).toSorted((a, b) => targetOf(a).localeCompare(targetOf(b)));

// It starts with the targets that have cycles to compare, if two or more have.
function linkToComparison(view, result) {
  const siblings = siblingsOf(result);
  const onNpus = siblings.filter((one) => one.cycles);
  const compare = (onNpus.length > 1 ? onNpus : siblings).map(targetOf).join(",");
  return siblings.length > 1 && html("p", {}, linkTo({ ...view, name: nameOf(result), compare }, {}, "Compare its targets"));
}

function targetChoice(view, siblings, chosen) {
  const box = (result) => {
    const isChosen = chosen.includes(result);
    const others = siblings.filter((one) => (one === result) !== chosen.includes(one));
    const onchange = () => { location.hash = addressOf({ ...view, compare: others.map(targetOf).join(",") }); };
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
  return barTable(["layer", ...columns], rows, cells, mostCycles);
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
