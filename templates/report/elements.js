// Users' text reaches the page only through these, and so only as text.
function filled(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") node[name] = value;
    else if (value != null && value !== false) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) node.append(child);
  }
  return node;
}

const html = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const svg = (tag, attributes, ...children) =>
  filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
const byId = (id) => document.getElementById(id);
const badge = (kind, text = kind) => html("span", { class: `badge ${kind}` }, text);
const faint = (...children) => html("span", { class: "faint" }, children);
const section = (title, present, content) => (present ? html("section", {}, html("h3", {}, title), content()) : null);
const folded = (summary, ...content) => html("details", {}, html("summary", {}, summary), content);
// Messages put commands and names between backticks. One that has no partner stays as it is.
const prose = (text) => text && text.split(/`([^`]+)`/).map((part, at) => (at % 2 ? html("code", {}, part) : part));

// What is too wide or tall scrolls in a box of its own, which the keyboard can reach.
const scrolling = (label, ...content) =>
  html("div", { class: "scroll", tabindex: 0, role: "region", "aria-label": label }, content);

// The first cell of a row is its heading.
function table(heading, rows, attributes = {}) {
  const row = ([first, ...rest]) =>
    html("tr", {}, html("th", { scope: "row" }, first), rest.map((cell) => html("td", {}, cell)));
  return html("table", attributes,
    html("thead", {}, html("tr", {}, heading.map((text) => html("th", { scope: "col" }, text)))),
    html("tbody", {}, rows.map(row)));
}

const number = (value) => value.toLocaleString("en");
const decibels = (value) => `${value.toFixed(1)} dB`;
const duration = (seconds) => (seconds < 1e-4 ? `${+(seconds * 1e6).toPrecision(3)} µs` : `${(seconds * 1000).toFixed(3)} ms`);
const largest = (values) => values.reduce((most, value) => Math.max(most, value ?? 0), 0);
const sum = (values) => values.reduce((total, value) => total + value, 0);

function bytes(size) {
  if (size >= 2 ** 20) return `${(size / 2 ** 20).toFixed(1)} MiB`;
  return size >= 1024 ? `${(size / 1024).toFixed(1)} KiB` : `${size} B`;
}
