// All that the page shows follows from its address, so Back and shared links need nothing more.
// It reads #NAME?text=…&target=…&verdict=…&model=…&on=…&compare=TARGET,TARGET&beside=NAME, and each part is optional.
// `model` and `on` are a cell of the matrix, to which the list is narrowed.
const FILTERS = ["text", "target", "verdict"];
const PARAMETERS = [...FILTERS, "model", "on", "compare", "beside"];

function currentView() {
  const [name, query] = location.hash.slice(1).split("?");
  const given = new URLSearchParams(query);
  return { name, ...Object.fromEntries(PARAMETERS.map((key) => [key, given.get(key) ?? ""])) };
}

function addressOf(view) {
  const query = new URLSearchParams(PARAMETERS.filter((key) => view[key]).map((key) => [key, view[key]]));
  return `#${view.name}${query.size ? `?${query}` : ""}`;
}

const ONE_RESULT = { compare: "", beside: "" };
const linkTo = (view, attributes, ...children) => html("a", { href: addressOf(view), ...attributes }, children);
