// Draws the charts that Python defines; atune/analysis/charts_parts.py says what a chart is.
// Nothing here knows one chart from another. All is SVG, so no WebGL is needed.

// A trace has at most one mark for so many square pixels of its chart.
const PIXELS_A_MARK = 200;
const isTouched = matchMedia("(pointer: coarse)").matches;
const CONFIG = {
  // A finger has to be able to scroll the page, so it zooms only once a button says so.
  displayModeBar: isTouched,
  modeBarButtons: [["zoom2d", "pan2d"]],
  displaylogo: false,
  showSendToCloud: false,
  showTips: false,
  typesetMath: false,
  doubleClick: false,
};
const tip = document.getElementById("tip");
const darkScheme = matchMedia("(prefers-color-scheme: dark)");
const isPlain = (value) => value?.constructor === Object;
const colourOf = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`);

// It copies, since plotly writes into what it is given.
function merged(under, over) {
  if (isPlain(over)) {
    const whole = { ...(isPlain(under) && under) };
    for (const name in over) whole[name] = merged(whole[name], over[name]);
    return whole;
  }
  if (!Array.isArray(over)) return over;
  const below = isPlain(under?.[0]) ? under : [];
  return [...over.map((each, at) => merged(below[at], each)), ...below.slice(over.length)];
}

function figureOf(layers, chosen) {
  const holds = ([when]) => Object.keys(when).every((name) => (chosen[name] ?? 0) === when[name]);
  return layers.filter(holds).reduce((figure, [, layer]) => merged(figure, layer), {});
}

// A trace with only the points at `places`.
function taken(part, places) {
  if (ArrayBuffer.isView(part)) return Array.from(places, (at) => part[at]);
  if (!isPlain(part)) return part;
  return Object.fromEntries(
    Object.entries(part).map(([name, each]) => [name, taken(each, places)]),
  );
}

function placesIn(trace, keeps) {
  const places = [];
  trace.customdata.forEach((trial, at) => keeps(trial, at) && places.push(at));
  return places;
}

function shareAlong({ type, range: [from, to] }) {
  return (value) => ((type === "log" ? Math.log10(value) : value) - from) / (to - from);
}

// Where marks crowd, one stands for all in its cell of a grid over what is in view. So a lone mark
// is always drawn, and zooming in brings out the others.
function thinned(trace, places, layout) {
  const most = (layout.width * layout.height) / PIXELS_A_MARK;
  const hasMarks = trace.mode === "markers" || trace.type === "bar";
  if (!hasMarks || places.length <= most) return taken(trace, places);
  const [across, up] = [layout.xaxis, layout.yaxis].map(shareAlong);
  const { x, y, base } = trace;
  const [starts, heights] = [(at) => across((base ?? x)[at]), (at) => up(y[at])];
  const ends = base ? (at) => across(base[at] + x[at]) : starts;
  const near = places.filter(
    (at) => ends(at) > -0.1 && starts(at) < 1.1 && Math.abs(heights(at) - 0.5) < 0.6,
  );
  let cells;
  for (let side = 1024; !cells || (cells.size > most && side > 8); side /= 1.3) {
    cells = new Map();
    for (const at of near) {
      const row = base ? y[at] : Math.floor(heights(at) * side);
      const cell = row * 4096 + Math.floor(Math.max(-0.1, starts(at)) * side);
      if (!cells.has(cell)) cells.set(cell, []);
      if (cells.size > most && side > 12) break;
      cells.get(cell).push(at);
    }
  }
  const groups = [...cells.values()];
  // The first of each cell would lie in stripes.
  const pick = (group, at) => group[base ? 0 : Math.floor(((at * 0.618) % 1) * group.length)];
  const kept = { ...taken(trace, groups.map(pick)), isThinned: groups.length < near.length };
  // A bar reaches as far as those that it stands for.
  const reach = (group) => group.reduce((end, at) => Math.max(end, base[at] + x[at]), 0);
  return base ? { ...kept, x: groups.map((group, at) => reach(group) - kept.base[at]) } : kept;
}

function highlighted(trace, trial) {
  const places = trace.type === "scatter" ? placesIn(trace, (each) => each === trial) : [];
  const [color, own] = [colourOf("ink"), taken(trace, places)];
  const marker = { color, size: 15, symbol: "circle-open", line: { width: 2 } };
  const style = { marker, line: { color, width: 2.2 }, opacity: 1, showlegend: false };
  return places.length ? [{ ...own, ...style, name: "open", hoverinfo: "skip" }] : [];
}

function themed() {
  const axis = { gridcolor: colourOf("line"), linecolor: colourOf("line") };
  return {
    paper_bgcolor: colourOf("card"),
    plot_bgcolor: colourOf("card"),
    font: { color: colourOf("soft"), family: "system-ui, sans-serif", size: 11 },
    modebar: { bgcolor: colourOf("card"), color: colourOf("soft"), activecolor: colourOf("ink") },
    dragmode: isTouched ? false : "zoom",
    xaxis: axis,
    yaxis: axis,
  };
}

// A zoom belongs to one chart, with one set of choices.
const zoomName = ({ id, chosen }) => ["zoom", id, ...Object.values(chosen)].join("-");

async function draw(node) {
  const { plot } = node;
  const { data, layout } = merged(merged({}, { layout: themed() }), plot.figure());
  layout.width = node.clientWidth;
  const zoom = view[zoomName(plot)]?.split("_").map(Number);
  if (zoom?.length === 4 && zoom.every(Number.isFinite)) {
    [layout.xaxis.range, layout.yaxis.range] = [zoom.slice(0, 2), zoom.slice(2)];
    for (const axis of [layout.xaxis, layout.yaxis].filter(({ tickvals }) => !tickvals)) {
      Object.assign(axis, { tickmode: "auto", tickformat: axis.type === "log" ? "~g" : "" });
    }
  }
  const [hidden, { matches }] = [view.hide?.split(",") ?? [], selection()];
  const traces = data.flatMap((trace) => {
    if (hidden.includes(trace.legendgroup)) return [];
    if (!trace.customdata) return trace;
    // A point that lies nowhere is a gap in a line, and else of no use.
    const lies = (at) => trace.mode === "lines" || !Number.isNaN(trace.x[at] + trace.y[at]);
    const places = placesIn(trace, (trial, at) => (trial < 0 || matches[trial]) && lies(at));
    return places.length ? { hoverinfo: "none", ...thinned(trace, places, layout) } : [];
  });
  node.classList.toggle(
    "thinned",
    traces.some((trace) => trace.isThinned),
  );
  const open = data.flatMap((trace) => (trace.customdata ? highlighted(trace, view.trial) : []));
  const dragmode = node.layout?.dragmode ?? layout.dragmode;
  const isNew = !node.layout;
  const margin = { ...layout.margin, t: isTouched ? 28 : 8 };
  const whole = { ...layout, dragmode, margin, showlegend: false };
  await Plotly.react(node, [...traces, ...open], whole, CONFIG);
  if (isNew) listen(node);
}

function listen(node) {
  node.on("plotly_click", ({ points: [{ customdata: trial }] }) => {
    if (trial === undefined) return;
    node.focus({ preventScroll: true });
    change({ trial });
  });
  node.on("plotly_hover", ({ points: [point], event }) => showTip(point, event));
  node.on("plotly_unhover", () => (tip.hidden = true));
  node.on("plotly_doubleclick", () => change({ [zoomName(node.plot)]: undefined }));
  node.on("plotly_relayout", (changed) => {
    if (!Object.keys(changed).some((name) => name.includes("range"))) return;
    const ends = [...node.layout.xaxis.range, ...node.layout.yaxis.range];
    change({ [zoomName(node.plot)]: ends.map((end) => Number(end.toPrecision(12))).join("_") });
  });
}

function showTip(point, { clientX, clientY }) {
  if (point.customdata === undefined) return;
  const more = Object.entries(point.data.meta ?? {}).map(([axis, name]) => [
    name,
    showNumber(point.data[axis][point.pointNumber]),
  ]);
  const lines = [...glance(point.customdata), ...more];
  fill(
    tip,
    lines.map(([name, text]) => element("p", {}, said(name), ": ", said(text))),
  );
  tip.hidden = false;
  const fit = (at, size, room) => Math.max(0, at + 16 + size < room ? at + 16 : at - 16 - size);
  tip.style.left = `${fit(clientX, tip.offsetWidth, innerWidth)}px`;
  tip.style.top = `${fit(clientY, tip.offsetHeight, innerHeight)}px`;
}

// The place of a chart. It is drawn once it is near the window, and again when it is out of date.
function plotOf(id, chart, chosen, more = []) {
  const figure = () => figureOf([...chart.layers, ...more], chosen);
  const { height, meta } = figure().layout;
  const plot = { id, chart, more: more[0], chosen, figure };
  const style = `height: ${height}px; min-width: ${meta?.least_width ?? 0}px`;
  const node = element("div.plot", { plot, style, tabIndex: -1, ariaLabel: chart.title });
  const width = meta?.least_width > 560 ? ".wide.wider" : meta?.least_width > 270 ? ".wide" : "";
  return element(`div.scroll${width}`, {}, node);
}

// In place of plotly's own, which the keyboard cannot reach. What it hides, every chart hides.
function legendOf(chart, chosen) {
  const hidden = view.hide?.split(",") ?? [];
  const { data } = figureOf(chart.layers, chosen);
  const entry = ({ name, legendgroup: group, marker, line }) => {
    const isHidden = hidden.includes(group);
    const hide = (isHidden ? hidden.filter((each) => each !== group) : [...hidden, group]).join();
    const style = `--tone: ${marker?.color ?? line.color}`;
    const kind = marker?.symbol >= 100 ? "button.key.hollow" : "button.key";
    const text = name.replace(/&#(\d+);/g, (_, code) => String.fromCodePoint(code));
    const onclick = () => change({ hide });
    return element(kind, { style, onclick, ariaPressed: String(!isHidden) }, text);
  };
  const listed = data.filter((trace) => trace.legendgroup && trace.showlegend !== false);
  return element("div.legend", {}, listed.map(entry));
}

function basisOf(node) {
  const { plot, clientWidth } = node;
  const chosen = [zoomName(plot), view[zoomName(plot)], view.filter, view.hide, view.trial];
  return [plot.chart, plot.more, clientWidth, darkScheme.matches, ...chosen];
}

function staleAmong(reach) {
  return [...document.querySelectorAll(".plot")].filter((node) => {
    const { top, bottom, width } = node.getBoundingClientRect();
    const isStale = basisOf(node).some((part, at) => part !== node.basis?.[at]);
    return width > 0 && bottom > -reach && top < innerHeight + reach && isStale;
  });
}

const drawn = new Set();
// The pointer's event, while it is pressed on a chart.
let [isPainting, press] = [false, null];

// One chart at a time, so that the page answers in between. The longest out of date goes first.
async function paint(reach = 150) {
  if (isPainting) return;
  isPainting = true;
  await busy(async () => {
    for (let node; !press && ([node] = staleAmong(reach).sort(byAge))[0];) {
      Object.assign(node, { basis: basisOf(node), drawnAt: performance.now() });
      drawn.add(node);
      await draw(node);
      await new Promise((resolve) => setTimeout(resolve));
    }
  }).finally(() => (isPainting = false));
  for (const node of drawn) if (!node.isConnected && drawn.delete(node)) Plotly.purge(node);
}

const byAge = (one, other) => (one.drawnAt ?? 0) - (other.drawnAt ?? 0);

function release() {
  press = null;
  setTimeout(paint);
}

// plotly would lose a click to the least tremor of the hand.
function steady(move) {
  const distance = press && Math.hypot(move.clientX - press.clientX, move.clientY - press.clientY);
  if (press && distance < 5) move.stopPropagation();
}

for (const name of ["scroll", "resize"]) addEventListener(name, () => paint(), true);
addEventListener("scroll", () => (tip.hidden = true), true);
darkScheme.addEventListener("change", () => paint());
// To draw a chart again would break off a drag across it.
addEventListener(
  "pointerdown",
  (event) => (press = event.target.closest?.(".plot") && event),
  true,
);
for (const name of ["pointerup", "pointercancel", "contextmenu"])
  addEventListener(name, release, true);
addEventListener("mousemove", steady, true);
addEventListener("beforeprint", () => staleAmong(Infinity).forEach(draw));
