// SPDX-License-Identifier: Apache-2.0
// A flame graph of one measure at a time, with callers above what they call.

const FRAME_HEIGHT = 20;
const THINNEST_FRAME = 0.001;
const OUTSIDE = -1;
const flame = { measure: null, withLibraries: false, root: null, focus: null };

function childOf(parent, place, isUser) {
  if (!parent.children.has(place)) {
    const depth = parent.depth + 1;
    parent.children.set(place, { place, isUser, parent, depth, ns: 0, children: new Map() });
  }
  return parent.children.get(place);
}

// Without libraries, a library's time goes to the line that called it.
function growFlame() {
  const column = columnOf(flame.measure);
  const root = { ns: 0, children: new Map(), depth: 0, isUser: true };
  const path = [];
  for (const row of details.stacks) {
    const [depth, place, isUser] = row;
    let node = depth ? path[depth - 1] : root;
    if (flame.withLibraries || isUser) node = childOf(node, place, isUser);
    path[depth] = node;
    if (node === root) node = childOf(root, OUTSIDE, false);
    for (; node && row[column]; node = node.parent) node.ns += row[column];
  }
  flame.root = flame.focus = root;
}

function frameName(node, isBrief) {
  if (!node.parent) return `All: ${time(node.ns)}`;
  if (!node.place) return "(smaller calls)";
  if (node.place === OUTSIDE) return "(not under your code)";
  const place = places[node.place];
  return isBrief ? briefName(place) : `${placeName(place)}  ${placeText(place)}`;
}

function frameNode(node, left, width) {
  const colour = paint(flame.measure.colour, node.isUser ? 0.5 : 0.2);
  return el("div", {
    className: "frame",
    style: `left: ${100 * left}%; width: ${100 * width}%; top: ${node.depth * FRAME_HEIGHT}px; ` +
      `background: ${colour}`,
    onmousemove: (event) => showTip(event, el("code", {}, frameName(node)),
      `${flame.measure.label}: ${time(node.ns)}, ${share(node.ns, flame.root.ns)} of this graph`),
    onmouseleave: hideTip,
    onclick: () => {
      flame.focus = node;
      hideTip();
      drawFlame();
    },
  }, width > 0.025 && frameName(node, true));
}

function drawFlame() {
  const frames = [];
  let deepest = 0;
  const add = (node, left) => {
    frames.push(frameNode(node, left, node.ns / flame.focus.ns));
    deepest = Math.max(deepest, node.depth);
    for (const child of [...node.children.values()].sort((a, b) => b.ns - a.ns)) {
      if (child.ns >= THINNEST_FRAME * flame.focus.ns) add(child, left);
      left += child.ns / flame.focus.ns;
    }
  };
  for (let caller = flame.focus.parent; caller; caller = caller.parent) {
    frames.push(frameNode(caller, 0, 1));
  }
  add(flame.focus, 0);
  fill(byId("flame-graph"), frames);
  byId("flame-graph").style.height = `${(deepest + 1) * FRAME_HEIGHT}px`;
}

function chooseFlame(measure) {
  flame.measure = measure;
  byId("flame").querySelectorAll("button").forEach((button) => (
    button.setAttribute("aria-pressed", button.value === measure.key)));
  byId("flame-help").textContent =
    `Width is the time in which ${measure.help.replace("this line", "a line")}. ` +
    "Callers are above what they call, and left to right is not the order in time. Click to zoom.";
  growFlame();
  drawFlame();
}

function showFlame() {
  const measures = MEASURES.filter((measure) => details.totals[measure.key] > 0);
  if (!details.stacks.length || !measures.length) return;
  const hasUserCode = details.stacks.some(([, , isUser]) => isUser);
  const wanted = { "gpu-bound": "device", "unknown": "blocked" }[report.verdict] || "caused_idle";
  const onchange = (event) => {
    flame.withLibraries = event.target.checked;
    chooseFlame(flame.measure);
  };
  flame.withLibraries = !hasUserCode;
  showSection("flame", el("h2", {}, "Flame graph"),
    el("div", { className: "controls" },
      measures.map((measure) => el("button",
        { type: "button", value: measure.key, onclick: () => chooseFlame(measure) },
        measure.label)),
      hasUserCode && el("label", {},
        el("input", { type: "checkbox", onchange }), " with libraries (paler)")),
    el("p", { id: "flame-help", className: "help" }),
    el("div", { className: "card" }, el("div", { id: "flame-graph" })));
  chooseFlame(measures.find((measure) => measure.key === wanted) || measures[0]);
}
