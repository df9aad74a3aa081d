// One case on one target.
const COMPARED = {
  rewrite: "float → rewritten",
  quantization: "float → quantized",
  lowering: "model → TOSA",
  compiler: "TOSA → compiled",
  overall: "float → executed",
};
const MOST_STREAMS = 8;

const heading = (...children) => html("h2", { id: "heading", tabindex: -1 }, children);
const leftOut = (result) => result.verdict === "pass" && (result.unmeasured ? "accuracy not measured" : Object.keys(result.waived).length && "with a waiver");
const verdictBadge = (result) => badge(result.verdict, [result.verdict, result.blame ?? leftOut(result)].filter(Boolean).join(": "));
const fileLink = (path) => html("a", { href: `../${path}` }, path.split("/").pop());
const where = (one) => [one.module && `module ${one.module}`, one.source].filter(Boolean).join(" at ");

function definitions(pairs, attributes = {}) {
  const given = pairs.filter(([, value]) => value);
  return given.length > 0 && html("dl", attributes, given.map(([term, value]) => [html("dt", {}, term), html("dd", {}, typeof value === "string" ? prose(value) : value)]));
}

function explanation(result) {
  const [bad, pass] = [result.first_bad_layer, result.first_bad_pass];
  const graphs = (result.files ?? []).filter((path) => path.endsWith("-pass.txt")).map((path) => [" ", fileLink(path)]);
  const others = pass?.earlier_suspects && `, unless it is one of ${pass.earlier_suspects.join(", ")}`;
  return definitions([
    ["Pass", pass && [html("strong", {}, pass.name), ` at ${pass.file}:${pass.line}`, others, pass.figures && `: ${pass.figures}`, graphs]],
    ["Where", bad && [html("strong", {}, `${shortName(bad.operator)} ${bad.module ? "in " : "at "}${where(bad) || bad.node}`), `: ${bad.figures}`]],
    ...(result.remedies ?? []).map((remedy) => ["To do", remedy]),
    ["What", result.problem ?? result.message],
    ...result.warnings.map((warning) => ["Note", warning]),
  ], { class: "message" });
}

function npuOf({ cost }) {
  const npu = cost?.npu;
  return npu && `${npu.accelerator} at ${number(npu.clock_hz / 1e6)} MHz, ${npu.memory_mode}`;
}

// Vela's estimate leaves out whatever is on the CPU.
const timeOf = (result) => `${duration(result.cost.seconds)}${result.cpu_ops.length ? " + CPU" : ""}`;

function facts(result) {
  const { cost, metric } = result;
  const figure = (value) => +value.toPrecision(4);
  return definitions([
    ["Ran on", result.ran_on],
    ["NPU", npuOf(result)],
    ["Delegates", result.delegates?.toString()],
    ["NPU time", result.cycles && cost && `${timeOf(result)}, ${number(result.cycles)} cycles by Vela's estimate`],
    ["Memory", result.ram_bytes != null && `${bytes(result.ram_bytes)} of RAM, ${bytes(result.flash_bytes)} of flash`],
    ["Methods", result.methods?.join(", ")],
    ["Measured", result.measured_cycles && `${number(result.measured_cycles)} NPU cycles`],
    ["CPU", result.cpu_ops.length && cost?.cpu && `${number(cost.cpu.multiply_adds ?? 0)} multiply-adds, ${number(cost.cpu.elements ?? 0)} elements`],
    ["Top-1", Object.entries(result.top1).map(([model, share]) => `${model} ${share}%`).join(", ")],
    ["Agreement", result.top1_agreement != null && `float's top class for ${result.top1_agreement}%`],
    ["Metric", metric?.executed != null && `${figure(metric.executed)}, in float ${figure(metric.float)}`],
    ...Object.entries(result.waived).map(([check, why]) => ["Waived", `${check}: ${why}`]),
    ["Accuracy", result.unmeasured ? `not measured: ${result.unmeasured}` : result.unseen_samples && `measured on ${number(result.unseen_samples)} samples${result.top1.quantized != null || result.comparisons.some((one) => one.check === "quantization") ? " that calibration did not use" : ""}`],
    ...Object.entries(result.other_failures).map(([check, problem]) => ["Also fails", `${check}: ${problem}`]),
  ]);
}

function comparisons(result) {
  const figure = (value) => (value == null ? "" : String(+value.toPrecision(4)));
  const snr = (one) => (one.max_error === 0 ? "exact" : one.snr_db == null ? "none" : decibels(one.snr_db));
  const rows = result.comparisons.map((one) => [
    [COMPARED[one.check], " ", one.failed && badge("fail", "failed")],
    one.name ? `${one.output} (${one.name})` : one.output, one.data,
    snr(one), figure(one.cosine), figure(one.max_error), figure(one.max_steps),
  ]);
  return scrolling("Comparisons", table(["comparison", "output", "data", "SNR", "cosine", "largest error", "steps"], rows));
}

function worst(result) {
  const named = (one) => `output ${one.output}${one.name ? ` (${one.name})` : ""}`;
  return result.comparisons.flatMap((one) => [
    ...(one.worst_samples ?? []).map(([sample, snr]) => [`${named(one)}, held-out sample ${sample}`, decibels(snr)]),
    ...(one.worst_parts ?? []).map(([part, snr]) => [`${named(one)} ${part}`, decibels(snr)]),
  ]);
}

function rules(result) {
  const kinds = { rewrite: result.rewrites, workaround: result.workarounds, optimization: result.optimizations };
  return Object.entries(kinds).flatMap(([kind, applied]) => [...Map.groupBy(applied ?? [], (one) => one.name)].map(([name, uses]) =>
    [name, kind, uses.length, kind === "optimization" && number(sum(uses.map((one) => one.cycles_saved)))]));
}

// A list and not a table, so that the reason fits a phone.
function onTheCpu({ fallbacks }) {
  const alike = Map.groupBy(fallbacks, (one) => [one.operator, where(one), one.reason, one.fix].join());
  return [...alike.values()].map(([one]) =>
    definitions([["Operator", one.operator], ["Where", where(one)], ["Reason", one.reason], ["Fix", one.fix]], { class: "message" }));
}

// A layer that was taken apart may have some of its operators on either side.
function placer(result) {
  const onCpu = new Set(result.fallbacks.map((one) => one.node));
  const onNpu = new Set(result.cost?.layers.map((one) => one.node));
  return ({ node, operator }) => {
    if (operator === "input") return { kind: "idle", text: "input" };
    if (result.delegates == null) return { kind: "idle", text: "" };
    if (onCpu.has(node) || !result.delegates) return { kind: "cpu", text: onNpu.has(node) ? "partly on the CPU" : "CPU" };
    return { kind: "npu", text: "" };
  };
}

// Work that belongs to no layer has no node, and goes by its description.
function costsOf(result, layers) {
  const byNode = new Map(layers.map((layer) => [layer.node, layer]));
  return (result.cost?.layers ?? []).map((one) => ({ ...one, title: one.operator, ...byNode.get(one.node) }));
}

function cyclesChart(costs, npu) {
  const [top, macs] = [largest(costs.map((one) => one.cycles)), Number(npu?.accelerator.split("-").pop())];
  const rate = (one) => one.multiply_adds > 0 && macs > 0 && faint(`${+((100 * one.multiply_adds) / one.cycles / macs).toPrecision(2)}% of the peak rate`);
  const cells = (one) => [layerLabel(one), [bar(one.cycles, top, number(one.cycles), one.node ? "npu" : "idle"), rate(one)]];
  return barTable(["layer", "cycles"], costs, cells, (one) => one.cycles, "slowest");
}

function instructionsChart(steps) {
  const top = largest(steps.map((one) => one.instructions));
  const cells = (one) => [one.operator, bar(one.instructions, top, number(one.instructions), "cpu")];
  return barTable(["operator", "instructions, not cycles"], steps, cells, (one) => one.instructions, "longest");
}

function accuracyChart(layers, snr, badNode) {
  const top = largest(layers.map((layer) => snr[layer.node]));
  const cells = (layer) =>
    [layerLabel(layer), bar(snr[layer.node], top, decibels(snr[layer.node]), layer.node === badNode ? "fail" : "npu")];
  return barTable(["layer", "SNR"], layers, cells, (layer) => (layer.node === badNode ? 1e9 : -snr[layer.node]), "worst");
}

// The windows stay in the order of the calls. Of many streams, those that fail come first.
function streamCharts(streams) {
  const fails = ([, stream]) => stream.fails_from_call != null;
  const shown = [...streams.entries()].sort((a, b) => fails(b) - fails(a)).slice(0, MOST_STREAMS);
  const note = streams.length > MOST_STREAMS && html("p", { class: "faint" }, `${MOST_STREAMS} of ${streams.length} streams, failing ones first.`);
  return [note, shown.map(([index, { snr_db: figures, window, least_db: limit, fails_from_call: first }]) => {
    const top = largest([...figures, limit]);
    const rows = figures.map((snr, at) => [`from call ${at * window}`, bar(snr, top, decibels(snr), snr < (limit ?? snr) ? "fail" : "npu", limit)]);
    const ending = first == null ? "No call fails." : `It fails from call ${first}.`;
    return [html("p", {}, `Stream ${index}: `, limit != null && `the line is the limit, ${decibels(limit)}. `, ending), table(["calls", "SNR"], rows, { class: "bars" })];
  })];
}

function tuning({ tried = [], layers = {}, weight_steps: steps = {}, ...settings }) {
  const coarser = Object.entries(steps).map(([name, step]) => [name, `weights ${step} times as coarse`]);
  const rows = [...Object.entries(settings), ...Object.entries(layers), ...coarser].map(([name, value]) => [name, String(value)]);
  const candidates = tried.map((one, index) =>
    [index + 1, one.settings, decibels(one.snr_db), number(one.cycles), bytes(one.ram_bytes), one.flash_bytes > 0 && bytes(one.flash_bytes)]);
  const plot = (field, describe) => new Set(tried.map((one) => one[field])).size > 1 && candidatesPlot(tried, field, describe);
  return [
    folded(`${rows.length} settings`, table(["setting or layer", "value"], rows)),
    tried.length > 0 && [
      candidatesPlot(tried, "cycles", (cycles) => `${number(cycles)} cycles`),
      plot("ram_bytes", (size) => `${bytes(size)} of RAM`),
      plot("flash_bytes", (size) => `${bytes(size)} of flash`),
      scrolling("Candidates", table(["no.", "compiled candidate", "SNR on the calibration data", "cycles", "RAM", "flash"], candidates)),
    ],
  ];
}

function files(result) {
  const paths = result.files ?? [result.log.replace(/^build\//, "")];
  const program = paths.find((path) => /\/model\.(pte|tflite)$/.test(path));
  const isTosa = paths.some((path) => path.endsWith(".tosa")) && !paths.some((path) => path.endsWith("/skeleton.pte"));
  const ships = [fileLink(program ?? ""), prose(` is the file that ships; \`doit bundle:${nameOf(result)}\` adds C for a firmware.`)];
  const reason = result.verdict !== "pass" ? "it did not pass" : isTosa ? "no device runs TOSA as it is" : result.unmeasured && "its accuracy was not measured";
  return [
    program && html("p", {}, reason ? `Ship none of these: ${reason}.` : ships),
    html("div", { class: "files" }, paths.map(fileLink)),
  ];
}

function detail(view, result) {
  const layers = layersOf(result);
  const [bad, snr, costs] = [result.first_bad_layer?.node, result.layer_snr_db ?? {}, costsOf(result, layers)];
  const measured = layers.filter((layer) => Object.hasOwn(snr, layer.node));
  const [lowest, applied] = [worst(result), rules(result)];
  return [
    heading(readable(nameOf(result)), " ", verdictBadge(result)),
    explanation(result),
    facts(result),
    waysToCompare(view, result),
    section("On the CPU", result.fallbacks.length, () => onTheCpu(result)),
    section("Comparisons", result.comparisons.length, () => comparisons(result)),
    section("The worst samples and parts of what was executed", lowest.length, () => table(["where", "SNR"], lowest)),
    section("Rules", applied.length, () => scrolling("Rules", table(["rule", "kind", "places", "cycles saved"], applied))),
    section("Graph", layers.length, () => graphPicture(layers, placer(result), bad)),
    section("Cycles per layer, by Vela's estimate", costs.length, () => cyclesChart(costs, result.cost.npu)),
    section("The CPU's work, on QEMU", result.cpu_steps?.length, () => instructionsChart(result.cpu_steps)),
    section("Quantized against float, up to each layer", measured.length, () => accuracyChart(measured, snr, bad)),
    section("Executed against float, over each stream", result.streams?.length, () => streamCharts(result.streams)),
    section("Tuning", result.tuning, () => tuning(result.tuning)),
    section("Memory", result.cost, () =>
      [memoryTable("RAM", result.cost.ram, result.budget.ram), memoryTable("Flash", result.cost.flash, result.budget.flash)]),
    section("Files", result.files || result.log, () => files(result)),
  ];
}
