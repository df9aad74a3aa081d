const WIDTH = 760;
const describe = (layer) => [layer.node, layer.operator, layer.module, layer.source].filter(Boolean).join("\n");

// Left to right by depth. A layer takes the highest row that no connection from further back passes through.
function graphPicture(layers, placeOf, badNode) {
  const [width, height, gap] = [78, 24, 14];
  const at = new Map();
  const rowEnds = [];
  for (const layer of layers) {
    const inputs = (layer.inputs ?? []).map((name) => at.get(name)).filter(Boolean);
    const column = Math.max(-1, ...inputs.map((input) => input.column)) + 1;
    let row = rowEnds.findIndex((end) => end < column);
    if (row < 0) row = rowEnds.length;
    rowEnds[row] = column;
    at.set(layer.node, { column, row, inputs, x: 2 + column * (width + gap), y: 16 + row * (height + gap) });
  }
  const edges = [...at.values()].flatMap((to) => to.inputs.map((from) => {
    const [x1, y1, x2, y2] = [from.x + width, from.y + height / 2, to.x, to.y + height / 2];
    const lift = to.column - from.column > 1 ? 36 : 0;
    return svg("path", { d: `M${x1} ${y1}C${x1 + gap} ${y1 - lift} ${x2 - gap} ${y2 - lift} ${x2} ${y2}` });
  }));
  const boxes = layers.map((layer) => {
    const { x, y } = at.get(layer.node);
    const name = layer.operator.split(".")[1] ?? layer.node;
    return svg("g", {}, svg("title", {}, describe(layer)),
      svg("rect", { x, y, width, height, rx: 5, class: `${placeOf(layer)} ${layer.node === badNode ? "bad" : ""}` }),
      svg("text", { x: x + width / 2, y: y + 16, class: "label" }, name.length > 11 ? `${name.slice(0, 10)}…` : name));
  });
  const size = { width: (Math.max(...rowEnds) + 1) * (width + gap), height: rowEnds.length * (height + gap) + 8 };
  return html("div", { class: "scroll" }, svg("svg", size, edges, boxes));
}

// Each bar is {value, kind, title}, in the order of the layers.
function barChart(bars, unit) {
  const [height, left] = [84, 74];
  const top = Math.max(1, ...bars.map((bar) => bar.value));
  const step = Math.min(40, (WIDTH - left) / bars.length);
  return svg("svg", { viewBox: `0 0 ${WIDTH} ${height + 8}`, role: "img" },
    svg("text", { x: 0, y: 12 }, `${number(top)}${unit}`), svg("text", { x: 0, y: height + 4 }, `0${unit}`),
    svg("line", { x1: left, x2: left + step * bars.length, y1: height + 4, y2: height + 4 }),
    bars.map((bar, index) => {
      const length = Math.max(1, (height * bar.value) / top);
      const place = { x: left + index * step, y: height + 4 - length, width: step * 0.8, height: length };
      return svg("rect", { ...place, class: bar.kind }, svg("title", {}, `${bar.title}\n${number(bar.value)}${unit}`));
    }));
}

// Accuracy against cycles, both from zero. Each point has the number of its row in the table below.
function candidatesPlot(tried) {
  const [height, left, right] = [120, 74, WIDTH - 30];
  const [cycles, decibels] = ["cycles", "snr_db"].map((field) => Math.max(1, ...tried.map((one) => one[field])));
  return svg("svg", { viewBox: `0 0 ${WIDTH} ${height + 34}`, role: "img", "aria-label": "Accuracy against cycles" },
    svg("text", { x: 0, y: 16 }, `${decibels.toFixed(1)} dB`), svg("text", { x: 0, y: height + 12 }, "0 dB"),
    svg("text", { x: right, y: height + 30, "text-anchor": "end" }, `${number(cycles)} cycles`),
    svg("line", { x1: left, x2: right, y1: height + 12, y2: height + 12 }), svg("line", { x1: left, x2: left, y1: 12, y2: height + 12 }),
    tried.map((one, index) => {
      const [x, y] = [left + ((right - left) * one.cycles) / cycles, 12 + height * (1 - Math.max(0, one.snr_db) / decibels)];
      return [svg("circle", { cx: x, cy: y, r: 4, class: "npu" }, svg("title", {}, one.settings)), svg("text", { x: x + 7, y: y + 4 }, index + 1)];
    }));
}

function memoryBar(name, parts, budget) {
  const total = Object.values(parts).reduce((sum, size) => sum + size, 0);
  const scale = (WIDTH - 4) / Math.max(1, total, budget ?? 0);
  const caption = Object.entries(parts).map(([part, size]) => `${part} ${bytes(size)}`).join(", ");
  let x = 0;
  const pieces = Object.entries(parts).map(([part, size]) => {
    const kind = /NPU|scratch/.test(part) ? "npu" : "idle";
    x += size * scale;
    return svg("rect", { x: x - size * scale, y: 3, width: Math.max(1, size * scale - 1), height: 12, class: kind });
  });
  const mark = budget == null ? null : svg("line", { x1: budget * scale, x2: budget * scale, y1: 0, y2: 18, class: "over" });
  return [
    html("div", {}, `${name} ${bytes(total)}${budget == null ? "" : ` of ${bytes(budget)}`} `, html("span", { class: "faint" }, caption)),
    svg("svg", { viewBox: `0 0 ${WIDTH} 22` }, pieces, mark),
  ];
}
