// SPDX-License-Identifier: Apache-2.0
// The data, and what every part of the page uses. The build joins the scripts into one scope. Text
// from a recording only ever becomes a text node.
//
// `report` is what `gpusampd report --json` prints. `details` comes from data.c:
//   texts       strings; the other lists hold indexes into it
//   places      [file, line, function]; place 0 is none
//   file_names  [file, its short name]
//   sources     [file, line, the text itself]
//   totals      by measure, for those that the level knows, in the order of a stack's values
//   stacks      [depth, place, is user code, own values...], each before those that it calls
//   typical, slow  timelines, with slices [kind, lane, start, length, place, name, count, filled]
"use strict";

const byId = (id) => document.getElementById(id);
const report = JSON.parse(byId("report-data").textContent);
const details = JSON.parse(byId("details-data").textContent);
const texts = details.texts;
const places = details.places.map(([file, line, name]) => (
  { file: texts[file], line, function: texts[name] }));
const fileNames = new Map(details.file_names.map(([file, name]) => [texts[file], texts[name]]));

const sum = (rows, value) => rows.reduce((total, row) => total + (value(row) || 0), 0);
const greatest = (rows, value) => rows.reduce((most, row) => Math.max(most, value(row) || 0), 0);
const keyOf = (place) => (place.file ? `${place.line}:${place.file}` : `:${place.function}`);
const linesByKey = new Map(report.lines.map((row) => [keyOf(row), row]));
const deviceNs = sum(report.devices, (device) => device.busy_ns + device.idle_ns);
const processNs = sum(report.processes, (process) => process.covered_ns);

// `whole` is what a line's share is a share of, as in the text report.
const ofThread = { whole: (row) => row.thread_ns || processNs, of: "of its thread's time" };
const ofDevice = { whole: () => deviceNs, of: "of the GPU's time" };
const MEASURES = [
  { key: "blocked", label: "Blocked", colour: "blocked", ...ofThread,
    help: "the host waits here for the GPU" },
  { key: "device", label: "GPU work", colour: "device", ...ofDevice,
    help: "the GPU runs what this line launched (overlapping streams each count)" },
  { key: "caused_idle", label: "GPU idle", colour: "idle", ...ofDevice,
    help: "the GPU has nothing to do while the host is here" },
  { key: "cpu", label: "CPU (sampled)", colour: "cpu", ...ofThread,
    help: "the host computes here, as estimated from samples" },
  { key: "host", label: "Host", colour: "cpu", ...ofThread,
    help: "the host is here outside CUDA calls, computing or waiting" },
  { key: "off_cpu", label: report.level === "no-ebpf" ? "Off CPU (sampled)" : "Off CPU",
    colour: "off", ...ofThread, help: "the host waits here for I/O, a lock, the GIL or a CPU" },
  { key: "caused_blocked", label: "Waited for", colour: "device", ...ofDevice, isMinor: true,
    help: "the host waits for what this line launched" },
  { key: "cuda_call", label: "In CUDA calls", colour: "call", ...ofThread, isMinor: true,
    help: "the host is launching work, and not blocked" },
].filter((measure) => measure.key in details.totals);
const nsOf = (row, measure) => row[`${measure.key}_ns`] || 0;

function el(tag, properties, ...children) {
  const node = Object.assign(document.createElement(tag), properties);
  append(node, ...children);
  return node;
}

// Takes lists too, and skips what a condition left out.
function append(node, ...children) {
  for (const child of children.flat(Infinity)) {
    if (child) node.append(child);
  }
}

function fill(node, ...children) {
  node.textContent = "";
  append(node, ...children);
}

function showSection(id, ...children) {
  append(byId(id), ...children);
  byId(id).hidden = false;
}

const soft = (...children) => el("span", { className: "soft" }, ...children);
const help = (...children) => el("p", { className: "help" }, ...children);
const paint = (colour, alpha = 1) => `rgba(var(--${colour}), ${alpha})`;
const sentence = (text) => text.charAt(0).toUpperCase() + text.slice(1);
const count = (number) => number.toLocaleString("en");
const counted = (number, one, many = `${one}s`) => `${count(number)} ${number === 1 ? one : many}`;

function time(ns) {
  const [scale, unit] = [[1e9, "s"], [1e6, "ms"], [1e3, "µs"]]
    .find(([size]) => Math.abs(ns) >= size * 0.9995) || [1, "ns"];
  const value = ns / scale;
  const decimals = scale === 1 || value >= 99.95 ? 0 : value >= 9.995 ? 1 : 2;
  return `${value.toFixed(decimals)}\u00a0${unit}`;
}

function share(part, whole) {
  const percent = whole > 0 ? 100 * part / whole : 0;
  if (percent === 0) return "0%";
  return percent < 0.1 ? "<0.1%" : `${percent.toFixed(percent < 9.95 ? 1 : 0)}%`;
}

function placeName(place) {
  if (!place.file) return place.function || "(no Python stack)";
  return (fileNames.get(place.file) || place.file) + (place.line ? `:${place.line}` : "");
}

function placeText(place) {
  const row = linesByKey.get(keyOf(place)) || place;
  return place.file ? row.source || place.function || "" : "";
}

// For narrow boxes, where a library's folders would hide the rest.
function briefName(place) {
  const name = placeName(place).split("/").pop();
  if (!place.file) return placeName(place);
  return report.level === "trace" ? `${place.function}  ${name}` : `${name}  ${placeText(place)}`;
}

// A place's name, which leads to its line if the page has that.
function placeLink(place) {
  if (!linesByKey.has(keyOf(place))) return el("code", {}, placeName(place));
  return el("button", {
    type: "button", className: "place", title: place.file || "", onclick: () => revealLine(place),
  }, placeName(place));
}

const placeWithText = (place) => [placeLink(place), " ", el("code", {}, placeText(place))];

// Each entry is [colour, words, alpha].
function legend(entries) {
  return el("div", { className: "legend" }, entries.map(([colour, words, alpha]) => (
    el("span", {}, el("i", { style: `background: ${paint(colour, alpha)}` }), words))));
}

function showTip(event, ...lines) {
  const tip = byId("tip");
  fill(tip, lines.filter(Boolean).map((line) => el("div", {}, line)));
  tip.hidden = false;
  const isLow = event.clientY + tip.offsetHeight + 24 > innerHeight;
  tip.style.left = "0";
  tip.style.left = `${Math.max(0, Math.min(event.clientX, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${event.clientY + (isLow ? -tip.offsetHeight - 10 : 18)}px`;
}

function hideTip() {
  byId("tip").hidden = true;
}

const repaints = [];

// A canvas that `draw(pen, width)` paints again when its width or the theme changes.
function chart(height, draw) {
  const canvas = el("canvas", { style: `height: ${height}px`, onmouseleave: hideTip });
  canvas.repaint = () => {
    const width = canvas.clientWidth;
    if (!width) return;
    const style = getComputedStyle(canvas);
    const pen = canvas.getContext("2d");
    const known = new Map();
    canvas.width = width * devicePixelRatio;
    canvas.height = height * devicePixelRatio;
    pen.scale(devicePixelRatio, devicePixelRatio);
    pen.font = "11.5px system-ui, sans-serif";
    pen.textBaseline = "middle";
    pen.use = (colour, alpha = 1) => {
      if (!known.has(colour)) known.set(colour, style.getPropertyValue(`--${colour}`).trim());
      const value = known.get(colour);
      pen.fillStyle = pen.strokeStyle = value.startsWith("#") ? value : `rgba(${value}, ${alpha})`;
    };
    draw(pen, width);
  };
  repaints.push(canvas.repaint);
  new ResizeObserver(canvas.repaint).observe(canvas);
  return canvas;
}

// About `wanted` round numbers from `from` to `to`.
function ticks(from, to, wanted) {
  const rough = Math.max((to - from) / Math.max(wanted, 1), 1);
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => power * factor >= rough);
  const first = Math.ceil(from / step);
  return Array.from({ length: Math.floor(to / step) - first + 1 }, (_, i) => (first + i) * step);
}

// Unlike time(), it keeps the digits that tell close ticks apart.
function tickName(ns, greatestNs) {
  const [scale, unit] = [[1e9, "s"], [1e6, "ms"]].find(([size]) => greatestNs >= size) ||
    [1e3, "µs"];
  return ns ? `${Number((ns / scale).toPrecision(8))} ${unit}` : "0";
}
