"use strict";
// A span is [start, end, name], in milliseconds. Names reach the page only through textContent.
const { title, lanes } = JSON.parse(document.getElementById("timeline").textContent);
const TRAINING = "#3b6ea5";
const BUBBLE = "#d9dee4";
const SIDE = ["#e69f00", "#009e73", "#cc79a7", "#d55e00", "#56b4e9", "#b3a800"];
const OPENING_BUBBLES = 32;
const SHORTEST_VIEW_MS = 1;
const HINT = "Drag to pan, scroll with Ctrl to zoom, and point at a span for its length. Shares are of what is in view.";

const main = document.querySelector("main");
const detail = document.getElementById("detail");
const tasks = [...new Set(lanes.flatMap((lane) => lane.side.map((span) => span[2])))].sort();
const colourOf = (task) => SIDE[tasks.indexOf(task) % SIDE.length];
const latest = (spans) => spans.reduce((most, span) => Math.max(most, span[1]), 0);
const total = latest(lanes.flatMap((lane) => [...lane.bubbles, ...lane.side]));
let view = { start: 0, length: total };
let axis;

function add(parent, tag, text = "", attributes = {}) {
  const isDrawing = tag === "svg" || parent instanceof SVGElement;
  const node = isDrawing ? document.createElementNS("http://www.w3.org/2000/svg", tag) : document.createElement(tag);
  node.textContent = text;
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return parent.appendChild(node);
}

function inView(spans) {
  const end = view.start + view.length;
  return spans
    .filter((span) => span[1] > view.start && span[0] < end)
    .map((span) => [Math.max(span[0], view.start), Math.min(span[1], end), span[2]]);
}

function drawLane(lane) {
  const x = (ms) => ((1000 * (ms - view.start)) / view.length).toFixed(3);
  const sum = (spans) => spans.reduce((ms, [start, end]) => ms + end - start, 0);
  const percent = (part, whole) => `${Math.round(whole ? (100 * part) / whole : 0)}%`;
  const paint = (spans, kind, fill, inset) => {
    const boxes = spans.map(([start, end]) => `M${x(start)} ${inset}H${x(end)}V${100 - inset}H${x(start)}Z`);
    add(lane.drawing, "path", "", { class: kind, fill, d: boxes.join("") });
  };
  const [training, bubbles, side] = [lane.training, lane.bubbles, lane.side].map(inView);
  lane.drawing.replaceChildren();
  paint(training, "training", TRAINING, 0);
  paint(bubbles, "bubble", BUBBLE, 0);
  for (const task of new Set(side.map((span) => span[2]))) {
    paint(side.filter((span) => span[2] === task), "side", colourOf(task), 18);
  }
  const idle = sum(bubbles);
  lane.shares.textContent = `${percent(idle, idle + sum(training))} bubbles, ${percent(sum(side), idle)} of them used`;
}

function drawAxis() {
  const least = view.length / Math.max(axis.getBoundingClientRect().width / 90, 2);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = [1, 2, 5, 10].map((factor) => factor * power).find((each) => each >= least);
  const digits = Math.max(0, Math.ceil(3 - Math.log10(step) - 1e-9));
  axis.replaceChildren();
  for (let tick = Math.ceil(view.start / step); (tick + 0.4) * step < view.start + view.length; tick++) {
    const x = `${(100 * (tick * step - view.start)) / view.length}%`;
    add(axis, "line", "", { x1: x, x2: x, y1: 4, y2: 20 });
    add(axis, "text", `${((tick * step) / 1000).toFixed(digits)} s`, { x, dx: 4, y: 15 });
  }
}

const bounded = (length) => Math.min(Math.max(length, SHORTEST_VIEW_MS), total);

function show(start, length) {
  length = bounded(length);
  view = { start: Math.min(Math.max(start, 0), total - length), length };
  drawAxis();
  lanes.forEach(drawLane);
}

function zoom(factor, around = 0.5) {
  const length = bounded(view.length * factor);
  show(view.start + (view.length - length) * around, length);
}

function describe(lane, ms) {
  const words = [["side task ", lane.side], ["bubble ", lane.bubbles], ["", lane.training]].flatMap(([kind, spans]) =>
    spans
      .filter(([start, end]) => start <= ms && ms < end)
      .map(([start, end, name]) => `${kind}${name}, ${(end - start).toFixed(1)} ms`),
  );
  return words.length ? `${lane.title}: ${words.join(" in ")}` : HINT;
}

function addLane(lane) {
  const label = add(main, "div", "", { class: "label", title: lane.device });
  add(label, "b", lane.title);
  add(label, "small", lane.device);
  lane.shares = add(label, "small", "", { class: "shares" });
  const drawing = add(main, "svg", "", { class: "lane", viewBox: "0 0 1000 100", preserveAspectRatio: "none" });
  const across = (event) => {
    const box = drawing.getBoundingClientRect();
    return (event.clientX - box.left) / box.width;
  };
  let held = null;
  drawing.onpointerdown = (event) => {
    drawing.setPointerCapture(event.pointerId);
    held = view.start + across(event) * view.length;
  };
  drawing.onlostpointercapture = () => (held = null);
  drawing.onpointermove = (event) => {
    if (held !== null) show(held - across(event) * view.length, view.length);
    detail.textContent = describe(lane, view.start + across(event) * view.length);
  };
  drawing.onwheel = (event) => {
    if (!event.ctrlKey) return;
    event.preventDefault();
    zoom(event.deltaY > 0 ? 1.25 : 0.8, across(event));
  };
  lane.drawing = drawing;
}

function begin() {
  const keys = [["training", TRAINING], ["idle bubble", BUBBLE], ...tasks.map((task) => [task, colourOf(task)])];
  for (const [name, colour] of keys) {
    const key = add(document.getElementById("legend"), "span", name);
    key.prepend(add(key, "i", "", { style: `background: ${colour}` }));
  }
  add(main, "div");
  axis = add(main, "svg", "", { class: "axis" });
  lanes.forEach(addLane);
  const actions = {
    "zoom-in": () => zoom(0.5),
    "zoom-out": () => zoom(2),
    earlier: () => show(view.start - view.length / 2, view.length),
    later: () => show(view.start + view.length / 2, view.length),
    all: () => show(0, total),
  };
  for (const [id, action] of Object.entries(actions)) document.getElementById(id).onclick = action;
  window.onresize = drawAxis;
  detail.textContent = HINT;

  // A whole run is too dense to read, so start at the last few iterations that had side work.
  const end = latest(lanes.flatMap((lane) => lane.side)) || total;
  const starts = lanes.map((lane) => lane.bubbles.filter((span) => span[0] < end).at(-OPENING_BUBBLES)?.[0] ?? 0);
  const start = Math.max(...starts);
  show(start, (start ? end : total) - start);
}

document.querySelector("h1").textContent = title;
document.title = `${title} - FreeRide`;
if (total > 0) begin();
else detail.textContent = "No bubbles were seen.";
