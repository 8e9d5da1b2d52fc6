// SPDX-License-Identifier: Apache-2.0
// One step, with a lane for each host thread above a lane for each GPU stream.

// In the order of enum slice_kind.
const [SAMPLE, STATE, CALL, BLOCKED, OPERATION] = [0, 1, 2, 3, 4];
const LANE_HEIGHT = 26;
const LANE_LIMIT = 16;
const GUTTER = 170;
const AXIS_HEIGHT = 20;

function sliceOf([kind, lane, start, length, place, name, merged = 1, filled = length]) {
  return {
    kind, lane, start, end: start + length, merged, filled,
    place: place ? places[place] : null, name: texts[name],
  };
}

// [colour, words, alpha]
function lookOf(slice) {
  if (slice.kind === OPERATION) return ["device", "GPU work", 0.7];
  if (slice.kind === BLOCKED) return ["blocked", "waiting for the GPU", 0.65];
  if (slice.kind === CALL) return ["call", "launching, or another CUDA call", 0.85];
  if (slice.kind === SAMPLE && slice.name !== "on the CPU") {
    return ["off", "seen off the CPU (a sample)", 1];
  }
  if (slice.kind === SAMPLE) return ["cpu", "Python seen running (a sample)", 1];
  return slice.kind === STATE && slice.name === "host code" ? ["cpu", "host code", 0.4]
    : ["off", "off the CPU: I/O, a lock, or no CPU free", 0.45];
}

function lanesOf(slices) {
  const lanes = new Map();
  for (const slice of slices) {
    const isDevice = slice.kind === OPERATION;
    if (!lanes.has(slice.lane)) {
      const name = (isDevice ? "" : "Host: ") + texts[slice.lane];
      lanes.set(slice.lane, { id: slice.lane, isDevice, name, slices: [] });
    }
    lanes.get(slice.lane).slices.push(slice);
  }
  const filled = (lane) => sum(lane.slices, (slice) => slice.kind >= CALL && slice.filled);
  return [...lanes.values()].sort((a, b) => filled(b) - filled(a));
}

// Neighbours of one line and one look, which are labelled together.
function labelledRuns(slices, gapNs) {
  const runs = [];
  const placed = slices.filter((slice) => slice.place);
  for (const { place, start, end, kind } of placed.sort((a, b) => a.start - b.start)) {
    const last = runs[runs.length - 1] || { end: 0 };
    const isBlocked = kind === BLOCKED;
    if (end <= last.end) continue;
    if (last.place === place && last.isBlocked === isBlocked && start - last.end <= gapNs) {
      last.end = end;
    } else if (kind !== SAMPLE) {
      runs.push({ place, start: Math.max(start, last.end), end, isBlocked });
    }
  }
  return runs;
}

function drawText(pen, text, left, right, y) {
  pen.save();
  pen.beginPath();
  pen.rect(left, y - LANE_HEIGHT / 2, right - left, LANE_HEIGHT);
  pen.clip();
  pen.fillText(text, left + 3, y);
  pen.restore();
}

function drawLane(pen, lane, top, view) {
  const x = (ns) => Math.max(GUTTER, Math.min(view.width, view.x(ns)));
  const inView = lane.slices.filter((slice) => slice.end >= view.from && slice.start <= view.to);
  pen.use("code");
  pen.fillRect(GUTTER, top, view.width - GUTTER, LANE_HEIGHT - 4);
  for (const slice of inView) {
    const [colour, , alpha] = lookOf(slice);
    if (slice.kind === SAMPLE) {
      pen.use(colour);
      pen.fillRect(x(slice.start), top + LANE_HEIGHT - 9, 2, 5);
      continue;
    }
    // Slices keep their true width, however thin, or an idle GPU would look busy.
    const box = [x(slice.start), top, x(slice.end) - x(slice.start), LANE_HEIGHT - 4];
    if (slice.kind === BLOCKED && slice.merged === 1) {
      pen.use("code");
      pen.fillRect(...box);
    }
    pen.use(colour, alpha * Math.min(1, slice.filled / (slice.end - slice.start || 1)));
    pen.fillRect(...box);
  }
  const middle = top + LANE_HEIGHT / 2 - 2;
  for (const run of labelledRuns(inView, (view.to - view.from) / 150)) {
    if (x(run.end) - x(run.start) < 45) continue;
    pen.use("card");
    pen.fillRect(x(run.start), top, 1, LANE_HEIGHT - 4);
    pen.use("ink");
    drawText(pen, briefName(run.place), x(run.start), x(run.end) - 2, middle);
  }
  pen.use("soft");
  drawText(pen, lane.name, 0, GUTTER - 6, middle);
}

function drawTimeline(pen, lanes, view) {
  pen.use("soft");
  for (const ns of ticks(view.from, view.to, (view.width - GUTTER) / 110)) {
    pen.fillRect(view.x(ns), 2, 1, AXIS_HEIGHT - 4);
    if (view.x(ns) < view.width - 50) pen.fillText(tickName(ns, view.to), view.x(ns) + 4, 9);
  }
  lanes.forEach((lane, i) => drawLane(pen, lane, AXIS_HEIGHT + i * LANE_HEIGHT, view));
  if (view.drag) {
    pen.use("off", 0.3);
    pen.fillRect(view.drag[0], 0, view.drag[1] - view.drag[0], pen.canvas.height);
  }
}

// The topmost slice under the pointer, or else one that is close to it.
function sliceAt(lanes, view, event) {
  const lane = lanes[Math.floor((event.offsetY - AXIS_HEIGHT) / LANE_HEIGHT)];
  const within = (slack) => lane.slices.filter((slice) => (
    view.x(slice.start) - slack <= event.offsetX && event.offsetX <= view.x(slice.end) + slack
  )).pop();
  return lane && event.offsetX >= GUTTER && (within(0) || within(3));
}

function describeSlice(slice) {
  const what = slice.kind === BLOCKED ? `Waiting for the GPU in ${slice.name}`
    : slice.kind === SAMPLE ? `Sample: ${slice.name}` : slice.name;
  return [
    el("b", {}, what, slice.merged > 1 && ` and ${slice.merged - 1} more`,
      slice.kind !== SAMPLE && `: ${time(slice.filled)}`),
    slice.place && [slice.kind === OPERATION ? "launched by " : "at ",
      el("code", {}, `${placeName(slice.place)}  ${placeText(slice.place)}`)],
  ];
}

function listenToTimeline(canvas, lanes, view, zoom) {
  const clamp = (x) => Math.max(GUTTER, Math.min(view.width, x));
  const nsAt = (x) => view.from + (x - GUTTER) / (view.width - GUTTER) * (view.to - view.from);
  canvas.onpointerdown = (event) => {
    view.drag = [clamp(event.offsetX), clamp(event.offsetX)];
    canvas.setPointerCapture(event.pointerId);
  };
  canvas.onpointermove = (event) => {
    const slice = !view.drag && sliceAt(lanes, view, event);
    if (slice) showTip(event, ...describeSlice(slice));
    else hideTip();
    if (view.drag) {
      view.drag[1] = clamp(event.offsetX);
      canvas.repaint();
    }
  };
  canvas.onpointercancel = () => { view.drag = null; };
  canvas.onpointerup = (event) => {
    const [left, right] = (view.drag || [0, 0]).sort((a, b) => a - b);
    const slice = sliceAt(lanes, view, event);
    view.drag = null;
    if (right - left > 5) zoom(nsAt(left), Math.max(nsAt(right), nsAt(left) + 1000));
    else if (slice && slice.place) revealLine(slice.place);
    canvas.repaint();
  };
}

function timelineCard(id, timeline, ...title) {
  const slices = timeline.slices.map(sliceOf);
  const all = lanesOf(slices);
  const lanes = all.slice(0, LANE_LIMIT).sort((a, b) => a.isDevice - b.isDevice || a.id - b.id);
  const view = { from: 0, to: timeline.shown_ns, width: 0, drag: null };
  view.x = (ns) => GUTTER + (ns - view.from) / (view.to - view.from) * (view.width - GUTTER);

  const canvas = chart(AXIS_HEIGHT + lanes.length * LANE_HEIGHT, (pen, width) => {
    view.width = width;
    drawTimeline(pen, lanes, view);
  });
  const zoom = (from, to) => {
    Object.assign(view, { from, to });
    reset.hidden = to - from === timeline.shown_ns;
    canvas.repaint();
  };
  const reset = el("button",
    { type: "button", hidden: true, onclick: () => zoom(0, timeline.shown_ns) }, "Zoom out");
  listenToTimeline(canvas, lanes, view, zoom);
  return el("div", { id, className: "card chart" },
    el("h3", {}, ...title, report.processes.length > 1 && soft(` ${texts[timeline.process]}`),
      timeline.shown_ns < timeline.length_ns &&
        soft(` Only its last ${time(timeline.shown_ns)} are shown.`),
      all.length > lanes.length &&
        soft(` ${all.length - lanes.length} quieter lanes are left out.`)),
    canvas,
    legend([...new Map(slices.map(lookOf).map((look) => [look[1], look])).values()]), reset);
}

function showTimelines() {
  const { typical, slow } = details;
  if (!typical && !slow) return;
  const isStep = (typical || slow).is_step;
  const anchor = report.steps && report.steps.anchor;
  const title = !isStep ? "The recording"
    : report.steps.count > 1 ? "A typical step" : "The only step";
  showSection("timelines",
    el("h2", {}, isStep ? "Inside a step" : "Timeline"),
    help(deviceNs > 0 && "The host launches work, and the GPU runs it later. Its work is " +
        "labelled with the line that launched it, and it is idle where its lanes are empty. ",
    anchor && ["Here a step begins at ", placeLink(anchor), ". "],
    "Drag to zoom, point for details, click for the line."),
    typical && timelineCard("typical", typical, `${title}: ${time(typical.length_ns)}`),
    slow && timelineCard("slow", slow,
      `A slow step: ${time(slow.length_ns)}, ` +
        `${(slow.length_ns / report.steps.median_ns).toPrecision(3)} × the median`,
      slow.slow_place > 0 && [", with the extra time at ", placeLink(places[slow.slow_place])],
      soft(" (note the other scale)")));
}
