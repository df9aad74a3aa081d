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
const distinctNames = (items = []) => [...new Set(items.map((one) => one.name))].join(", ");
const where = (one) => [one.module && `module ${one.module}`, one.source].filter(Boolean).join(" at ");

function definitions(pairs, attributes = {}) {
  const given = pairs.filter(([, value]) => value);
  return given.length > 0 && html("dl", attributes, given.map(([term, value]) => [html("dt", {}, term), html("dd", {}, value)]));
}

function explanation(result) {
  const bad = result.first_bad_layer;
  return definitions([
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
const timeOf = (result) => `${milliseconds(result.cost.seconds)}${result.cpu_ops.length ? " + CPU" : ""}`;

function facts(result) {
  const { cost, metric } = result;
  const figure = (value) => +value.toPrecision(4);
  return definitions([
    ["Ran on", result.ran_on],
    ["NPU", npuOf(result)],
    ["Delegates", result.delegates?.toString()],
    ["NPU time", result.cycles && cost && `${timeOf(result)}, ${number(result.cycles)} cycles by Vela's estimate`],
    ["Measured", result.measured_cycles && `${number(result.measured_cycles)} NPU cycles`],
    ["CPU", result.cpu_ops.length && cost?.cpu && `${number(cost.cpu.multiply_adds ?? 0)} multiply-adds, ${number(cost.cpu.elements ?? 0)} elements`],
    ["Top-1", Object.entries(result.top1).map(([model, share]) => `${model} ${share}%`).join(", ")],
    ["Agreement", result.top1_agreement != null && `float's top class for ${result.top1_agreement}%`],
    ["Metric", metric?.executed != null && `${figure(metric.executed)}, in float ${figure(metric.float)}`],
    ["Rewrites", distinctNames(result.rewrites)],
    ["Workarounds", distinctNames(result.workarounds)],
    ...Object.entries(result.waived).map(([check, why]) => ["Waived", `${check}: ${why}`]),
    ["Accuracy", result.unmeasured ? `not measured: ${result.unmeasured}` : result.unseen_samples && `measured on ${number(result.unseen_samples)} samples that calibration did not use`],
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

function cyclesChart(costs) {
  const top = largest(costs.map((one) => one.cycles));
  const cells = (one) => [layerLabel(one), bar(one.cycles, top, number(one.cycles), one.node ? "npu" : "idle")];
  return barTable(["layer", "cycles"], costs, cells, (one) => one.cycles);
}

function instructionsChart(steps) {
  const top = largest(steps.map((one) => one.instructions));
  const cells = (one) => [one.operator, bar(one.instructions, top, number(one.instructions), "cpu")];
  return barTable(["operator", "instructions, not cycles"], steps, cells, (one) => one.instructions);
}

function accuracyChart(layers, snr, badNode) {
  const top = largest(layers.map((layer) => snr[layer.node]));
  const cells = (layer) =>
    [layerLabel(layer), bar(snr[layer.node], top, decibels(snr[layer.node]), layer.node === badNode ? "fail" : "npu")];
  return barTable(["layer", "SNR"], layers, cells, (layer) => (layer.node === badNode ? 1e9 : -snr[layer.node]));
}

function streamChart(stream, index) {
  const windows = stream.snr_db.map((snr, at) => ({ snr, call: at * stream.window }));
  const cells = ({ snr, call }) => [`from call ${call}`, bar(snr, largest(stream.snr_db), decibels(snr))];
  return barTable([`stream ${index}`, "SNR"], windows, cells, ({ snr }) => -snr);
}

function tuning({ tried = [], layers = {}, ...settings }) {
  const rows = [...Object.entries(settings), ...Object.entries(layers)].map(([name, value]) => [name, String(value)]);
  const candidates = tried.map((one, index) =>
    [index + 1, one.settings, decibels(one.snr_db), number(one.cycles), bytes(one.ram_bytes)]);
  return [
    folded(`${rows.length} settings`, table(["setting or layer", "value"], rows)),
    tried.length > 0 && [
      candidatesPlot(tried),
      scrolling("Candidates", table(["no.", "compiled candidate", "SNR on the calibration data", "cycles", "RAM"], candidates)),
    ],
  ];
}

function files(result) {
  const paths = result.files ?? [result.log.replace(/^build\//, "")];
  const link = (path) => html("a", { href: `../${path}` }, path.split("/").pop());
  const [program, skeleton] = ["model.pte", "skeleton.pte"].map((name) => paths.find((path) => path.endsWith(`/${name}`)));
  const ships = [link(program ?? ""), ` is the file that ships; \`doit bundle:${nameOf(result)}\` adds C for a firmware.`];
  const reason = result.verdict === "pass" ? "no device runs TOSA as it is" : "it did not pass";
  return [
    program && html("p", {}, result.verdict === "pass" && skeleton ? ships : `Ship none of these: ${reason}.`),
    html("div", { class: "files" }, paths.map(link)),
  ];
}

function detail(view, result) {
  const layers = layersOf(result);
  const [bad, snr, costs] = [result.first_bad_layer?.node, result.layer_snr_db ?? {}, costsOf(result, layers)];
  const measured = layers.filter((layer) => Object.hasOwn(snr, layer.node));
  const fallbacks = result.fallbacks.map((one) => [one.operator, where(one), one.reason, one.fix]);
  return [
    heading(readable(nameOf(result)), " ", verdictBadge(result)),
    explanation(result),
    facts(result),
    linkToComparison(view, result),
    section("On the CPU", fallbacks.length, () => scrolling("On the CPU", table(["operator", "where", "reason", "fix"], fallbacks))),
    section("Comparisons", result.comparisons.length, () => comparisons(result)),
    section("Graph", layers.length, () => graphPicture(layers, placer(result), bad)),
    section("Cycles per layer, by Vela's estimate", costs.length, () => cyclesChart(costs)),
    section("The CPU's work, on QEMU", result.cpu_steps?.length, () => instructionsChart(result.cpu_steps)),
    section("Quantized against float, up to each layer", measured.length, () => accuracyChart(measured, snr, bad)),
    section("Executed against float, over each stream", result.streams?.length, () => result.streams.slice(0, MOST_STREAMS).map(streamChart)),
    section("Tuning", result.tuning, () => tuning(result.tuning)),
    section("Memory", result.cost, () =>
      [memoryTable("RAM", result.cost.ram, result.budget.ram), memoryTable("Flash", result.cost.flash, result.budget.flash)]),
    section("Files", result.files || result.log, () => files(result)),
  ];
}
