// Charts are tables with a bar in each row, so they can be read on a phone, by keyboard and by a screen reader.
const FIRST_ROWS = 12;

function bar(value, top, text, kind = "npu", limit = null) {
  const share = (some) => (top > 0 ? (100 * Math.max(0, some)) / top : 0);
  return html("div", { class: "bar" },
    html("span", { class: "track" }, html("span", { class: kind, style: `width: ${share(value)}%` }),
      limit != null && html("i", { class: "limit", style: `left: ${share(limit)}%` })),
    html("span", { class: "figure" }, text));
}

const layerLabel = (layer) => [layer.title, layer.source && html("div", { class: "faint" }, layer.source)];

// Of many rows it shows those with the highest `rank` first, says by `order` which those are, and folds the rest away.
function barTable(heading, items, cells, rank, order = "highest") {
  const tableOf = (some) => table(heading, some.map(cells), { class: "bars" });
  if (items.length <= FIRST_ROWS + 4) return tableOf(items);
  const first = items.toSorted((a, b) => rank(b) - rank(a)).slice(0, FIRST_ROWS);
  const note = html("p", { class: "faint" }, `The ${FIRST_ROWS} ${order} of ${items.length}, sorted by that.`);
  return [note, tableOf(first), folded(`all ${items.length}, in order`, tableOf(items))];
}

const [ROW_HEIGHT, LANE_WIDTH] = [24, 12];

// A layer's result keeps a lane from its own row down to that of its last reader.
function lanesOf(layers) {
  const lastReader = new Map(layers.flatMap((layer, row) => (layer.inputs ?? []).map((name) => [name, row])));
  const busyUntil = [];
  return new Map(layers.map((layer, row) => {
    const free = busyUntil.findIndex((end) => end <= row);
    const lane = free < 0 ? busyUntil.length : free;
    busyUntil[lane] = lastReader.get(layer.node) ?? row;
    return [layer.node, { x: (lane + 0.5) * LANE_WIDTH, y: (row + 0.5) * ROW_HEIGHT }];
  }));
}

// From top to bottom, a line of text for each layer, beside the lanes that connect them.
function graphPicture(layers, placeOf, badNode) {
  const at = lanesOf(layers);
  const edges = layers.flatMap((layer) => (layer.inputs ?? []).filter((name) => at.has(name)).map((name) => {
    const [from, to] = [at.get(name), at.get(layer.node)];
    return svg("path", { d: `M${from.x} ${from.y}V${to.y - ROW_HEIGHT / 2}L${to.x} ${to.y}` });
  }));
  const dots = layers.map((layer) => {
    const { x, y } = at.get(layer.node);
    return svg("circle", { cx: x, cy: y, r: 4, class: placeOf(layer).kind });
  });
  const lines = layers.map((layer) => {
    const { kind, text } = placeOf(layer);
    const isBad = layer.node === badNode;
    return html("li", { id: isBad && "blamed-layer" }, layer.title, " ",
      kind === "cpu" ? badge(kind, text) : faint(text), isBad && badge("fail", "first bad layer"), " ", faint(layer.source));
  });
  const width = largest([...at.values()].map((point) => point.x)) + LANE_WIDTH;
  const lanes = svg("svg", { width, height: layers.length * ROW_HEIGHT, "aria-hidden": "true" }, edges, dots);
  return scrolling("Graph", html("div", { class: "graph" }, lanes, html("ol", {}, lines)));
}

function showBlamedLayer() {
  const line = byId("blamed-layer");
  if (line) line.closest(".scroll").scrollTop = line.offsetTop - 4 * ROW_HEIGHT;
}

// Accuracy against one cost, both from zero. Each point has the number of its row in the table below.
function candidatesPlot(tried, field, describe) {
  const [cost, snr] = [field, "snr_db"].map((name) => Math.max(1, largest(tried.map((one) => one[name]))));
  const points = tried.map((one, index) => {
    const place = { x: `${(92 * one[field]) / cost}%`, y: `${100 - (85 * Math.max(0, one.snr_db)) / snr}%` };
    return svg("svg", place, svg("circle", { r: 4, class: "npu" }), svg("text", { x: 7, y: 4 }, index + 1));
  });
  return html("figure", {}, svg("svg", { class: "plot", "aria-hidden": "true" }, points),
    html("figcaption", { class: "faint" }, `Up: 0 to ${decibels(snr)}. Across: 0 to ${describe(cost)}.`));
}

function memoryTable(name, parts, budget) {
  const total = sum(Object.values(parts));
  const top = Math.max(total, budget ?? 0);
  const whole = budget == null ? bytes(total) : `${bytes(total)} of ${bytes(budget)}`;
  return table([name, "size"], [
    ["in all", bar(total, top, whole, total > (budget ?? total) ? "fail" : "npu")],
    ...Object.entries(parts).map(([part, size]) => [part, bar(size, top, bytes(size), "idle")]),
  ], { class: "bars" });
}
