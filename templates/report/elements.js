// Users' text reaches the page only through these, and so only as text.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name === "onclick") node.onclick = value;
    else node.setAttribute(name, value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}
const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const badge = (kind, text = kind) => html("span", { class: `badge ${kind}` }, text);
const table = (heading, rows) =>
  html("table", {}, html("tr", {}, heading.map((text) => html("th", {}, text))),
    rows.map((row) => html("tr", {}, row.map((cell) => (cell?.tagName === "TD" ? cell : html("td", {}, cell))))));
const number = (value) => value.toLocaleString("en");
const bytes = (size) =>
  size >= 2 ** 20 ? `${(size / 2 ** 20).toFixed(1)} MiB` : size >= 1024 ? `${(size / 1024).toFixed(1)} KiB` : `${size} B`;
