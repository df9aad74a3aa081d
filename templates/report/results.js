// The results, the most urgent first, with what the page derives from them.
const URGENCY = ["error", "fail", "not-run", "expected-failure", "pass", "skipped"];
const { results, outlines } = JSON.parse(byId("data").textContent);
results.sort((a, b) => URGENCY.indexOf(a.verdict) - URGENCY.indexOf(b.verdict));

const nameOf = (result) => [result.model, result.case, result.target].filter(Boolean).join(":");
const caseOf = (result) => `${result.model}:${result.case}`;
const targetOf = (result) => result.target ?? "-";
const resultsByName = new Map(results.map((result) => [nameOf(result), result]));
const resultsByCase = Map.groupBy(results, caseOf);

// A selector writes each byte outside its alphabet as + and two hex digits.
function readable(name) {
  return name.replace(/(\+[0-9A-F]{2})+/g, (escapes) =>
    new TextDecoder().decode(Uint8Array.from(escapes.split("+").slice(1), (hex) => parseInt(hex, 16))));
}

const shortName = (operator) => operator.split(".")[1] ?? operator;

// Each layer is titled by its module. Where the model's own forward made it, its node tells it from its like.
const layersOf = (result) => (outlines[`${result.model}/${result.case}`] ?? []).map((layer) => (
  { ...layer, title: layer.module ? `${layer.module} ${shortName(layer.operator)}` : layer.node }));

// What was executed against float, on the worst output.
function accuracyOf(result) {
  const overall = result.comparisons.filter((one) => one.check === "overall" && one.snr_db != null);
  return overall.length ? Math.min(...overall.map((one) => one.snr_db)) : null;
}

const searchable = (text) => text.normalize().toLowerCase();
const operatorsByCase = new Map(Object.entries(outlines).map(([name, layers]) => (
  [name.replace("/", ":"), [...new Set(layers.map((layer) => layer.operator))].join(" ")])));
for (const result of results) {
  const name = nameOf(result);
  const words = [name, readable(name), result.verdict, result.blame, result.stage, result.message, ...result.cpu_ops];
  result.words = searchable([...words, operatorsByCase.get(caseOf(result))].join(" "));
}

// A result must hold every word of the search.
function matcher({ text, target, verdict }) {
  const words = searchable(text).split(/\s+/);
  return (result) => (!target || targetOf(result) === target) && (!verdict || result.verdict === verdict)
    && words.every((word) => result.words.includes(word));
}
