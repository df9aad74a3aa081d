const COMPARED = {
  rewrite: "float → rewritten",
  quantization: "float → quantized",
  lowering: "model → TOSA",
  compiler: "TOSA → compiled",
  overall: "float → executed",
};
const nameOf = (result) => [result.model, result.case, result.target].filter(Boolean).join(":");
const section = (title, present, content) => (present ? [html("h3", {}, title), content()] : []);

function comparisons(result) {
  const figure = (value) => (value == null ? "" : String(+value.toPrecision(4)));
  return table(["comparison", "output", "data", "SNR", "cosine", "largest error", "steps"], result.comparisons.map((one) => [
    html("td", { class: one.check === result.blame ? "blamed" : "" }, COMPARED[one.check]),
    one.name ? `${one.output} (${one.name})` : one.output, one.data,
    one.max_error === 0 ? "exact" : one.snr_db == null ? "none" : `${one.snr_db.toFixed(1)} dB`,
    figure(one.cosine), figure(one.max_error), figure(one.max_steps),
  ]));
}

function facts(result) {
  const time = result.cost?.seconds ? ` (${(result.cost.seconds * 1000).toFixed(3)} ms)` : "";
  return [
    result.ran_on && `ran on ${result.ran_on}`,
    result.delegates != null && `${result.delegates} delegate${result.delegates === 1 ? "" : "s"}`,
    result.cycles && `${number(result.cycles)} cycles${time} by Vela's estimate`,
    result.measured_cycles && `${number(result.measured_cycles)} cycles measured`,
    ...Object.entries(result.top1).map(([model, share]) => `top-1 ${model} ${share}%`),
    result.top1_agreement != null && `float's top class for ${result.top1_agreement}%`,
    result.metric?.executed != null && `metric ${+result.metric.executed.toPrecision(4)}, in float ${+result.metric.float.toPrecision(4)}`,
    result.workarounds?.length && `workarounds: ${[...new Set(result.workarounds.map((one) => one.name))].join(", ")}`,
    result.rewrites.length && `rewrites: ${[...new Set(result.rewrites.map((one) => one.name))].join(", ")}`,
    ...Object.entries(result.waived).map(([check, why]) => `${check} waived: ${why}`),
  ].filter(Boolean).join(" · ");
}

function tuning({ tried = [], layers = {}, ...settings }) {
  const rows = [...Object.entries(settings), ...Object.entries(layers)].map(([name, value]) => [name, String(value)]);
  return [
    html("details", {}, html("summary", {}, `${rows.length} settings`), table(["setting or layer", "value"], rows)),
    tried.length > 0 && [
      candidatesPlot(tried),
      table(["", "compiled candidate", "SNR on the calibration data", "cycles", "RAM"], tried.map((one, index) =>
        [index + 1, one.settings, `${one.snr_db.toFixed(1)} dB`, number(one.cycles), bytes(one.ram_bytes)])),
    ],
  ];
}

function detail(result, layers) {
  const onCpu = new Set(result.fallbacks.map((one) => one.node));
  const bad = result.first_bad_layer?.node;
  const placeOf = (layer) =>
    layer.operator === "input" || result.delegates == null ? "idle" : onCpu.has(layer.node) || !result.delegates ? "cpu" : "npu";
  const snr = result.layer_snr_db ?? {};
  const measured = layers.filter((layer) => Object.hasOwn(snr, layer.node));
  const costs = result.cost?.layers ?? [];
  return [
    html("h2", {}, nameOf(result), " ", badge(result.verdict, result.blame ? `${result.verdict}: ${result.blame}` : result.verdict)),
    html("div", { class: "faint" }, facts(result)),
    [result.message, ...result.warnings].filter(Boolean).map((text) => html("p", { class: "message" }, text)),
    section("Comparisons", result.comparisons.length, () => comparisons(result)),
    section(["Graph ", badge("npu", "delegated"), badge("cpu", "CPU")], layers.length, () => graphPicture(layers, placeOf, bad)),
    section("On the CPU", result.fallbacks.length, () => table(["operator", "where", "reason", "fix"],
      result.fallbacks.map((one) => [one.operator, [one.module && `module ${one.module}`, one.source].filter(Boolean).join(" at "), one.reason, one.fix]))),
    section("Cycles per layer, by Vela's estimate", costs.length, () =>
      barChart(costs.map((one) => ({ value: one.cycles, kind: one.node ? "npu" : "idle", title: describe(one) })), "")),
    section("Quantized against float, up to each layer", measured.length, () => barChart(measured.map((layer) => (
      { value: snr[layer.node], kind: `${placeOf(layer)} ${layer.node === bad ? "bad" : ""}`, title: describe(layer) })), " dB")),
    section("Executed against float, over the calls of each stream", result.streams?.length, () => result.streams.slice(0, 8).map((stream) =>
      barChart(stream.snr_db.map((value, index) => ({ value, kind: "npu", title: `from call ${index * stream.window}` })), " dB"))),
    section("Tuning", result.tuning, () => tuning(result.tuning)),
    section("Memory", result.cost, () =>
      [memoryBar("RAM", result.cost.ram, result.budget.ram), memoryBar("Flash", result.cost.flash, result.budget.flash)]),
    section("Files", result.files || result.log, () => html("div", { class: "files" },
      (result.files ?? [result.log.replace(/^build\//, "")]).map((path) => html("a", { href: `../${path}` }, path.split("/").pop())))),
  ];
}
