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

// Each layer is titled by its module. Its node tells it from its like, in that module or in the model's own forward.
function layersOf(result) {
  const layers = outlines[`${result.model}/${result.case}`] ?? [];
  const plain = (layer) => `${layer.module} ${shortName(layer.operator)}`;
  const alike = Map.groupBy(layers, plain);
  const titleOf = (layer) => (alike.get(plain(layer)).length > 1 ? `${layer.module} ${layer.node}` : plain(layer));
  return layers.map((layer) => ({ ...layer, title: layer.module ? titleOf(layer) : layer.node }));
}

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
  result.parts = name.split(":").map((part) => [part, readable(part)].map(searchable));
}

// The parts of a selector must come in order, but any may be left out. The last may be unfinished.
function selectorTest(word) {
  const typed = word.split(":");
  const patterns = typed.map((part, at) =>
    new RegExp(`^${part.replace(/[^\w*]/g, "\\$&").replaceAll("*", ".*")}${part && at < typed.length - 1 ? "$" : ""}`));
  return ({ parts }) => parts.reduce((next, spellings) => next + spellings.some((one) => patterns[next]?.test(one)), 0) === typed.length;
}

// A verdict and "cpu" say how a result ended. As plain words, they would be found in the messages of others.
function wordTest(word) {
  const isName = (result) => result.parts.flat().includes(word);
  if (URGENCY.includes(word)) return (result) => result.verdict === word || isName(result);
  if (word === "cpu") return (result) => result.cpu_ops.length > 0 || result.delegates === 0 || isName(result);
  const isSelected = word.includes(":") ? selectorTest(word) : () => false;
  return (result) => result.words.includes(word) || isSelected(result);
}

// A result must fit every word of the search.
function matcher({ text, target, verdict }) {
  const tests = searchable(text).split(/\s+/).map(wordTest);
  return (result) => (!target || targetOf(result) === target) && (!verdict || result.verdict === verdict)
    && tests.every((test) => test(result));
}
