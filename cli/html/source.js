// SPDX-License-Identifier: Apache-2.0
// The source with a heat column for each measure. Choosing a line marks what it waited for.

const CONTEXT_LINES = 2;
// A line below this share of every measure is folded away until it is asked for.
const NOTABLE_SHARE = 0.002;

const sourceColumns = MEASURES.filter((measure) => !measure.isMinor &&
  (measure.key !== "off_cpu" || !deviceNs) &&
  (measure.key === "blocked" || details.totals[measure.key] > 0));
const advisedKeys = new Set(report.findings.map(keyOf));
const rowNodes = new Map();
const unfolders = new Map();

// How much of the recording the line accounts for. Helper threads that only sleep do not count.
function weightOf(row) {
  return (advisedKeys.has(keyOf(row)) ? NOTABLE_SHARE : 0) + greatest(sourceColumns, (measure) => (
    measure.key === "off_cpu" && !row.is_user_code ? 0 : nsOf(row, measure) / processNs));
}

function heatCell(row, measure) {
  const ns = row ? nsOf(row, measure) : 0;
  const cell = el("td", { className: "number" }, ns > 0 && time(ns));
  if (ns > 0) {
    const part = Math.min(1, ns / measure.whole(row));
    cell.style.background = paint(measure.colour, 0.62 * Math.sqrt(part));
    cell.title = `${measure.label}: ${share(ns, measure.whole(row))} ${measure.of}`;
  }
  return cell;
}

function sourceRow({ line, text, row }) {
  const node = el("tr", {},
    sourceColumns.map((measure) => heatCell(row, measure)),
    el("td", { className: "number soft" }, line > 0 && String(line)),
    el("td", { className: "text" }, text));
  if (row) {
    Object.assign(node, {
      className: "line",
      tabIndex: 0,
      onclick: () => chooseLine(row),
      onkeydown: (event) => event.key === "Enter" && chooseLine(row),
    });
    rowNodes.set(keyOf(row), node);
  }
  return node;
}

// One row that stands for those of `make()`, until it is clicked or one of `rows` is wanted.
function foldRow(words, rows, make) {
  const unfold = () => {
    rows.forEach((row) => unfolders.delete(keyOf(row)));
    const made = document.createDocumentFragment();
    append(made, make());
    node.replaceWith(made);
  };
  const node = el("tr", { className: "fold" },
    el("td", { colSpan: sourceColumns.length + 1 }),
    el("td", {}, el("button", { type: "button", onclick: unfold }, `⋯ ${words}`)));
  rows.forEach((row) => unfolders.set(keyOf(row), unfold));
  return node;
}

function fileRows(file) {
  const entries = [...file.entries.values()].sort((a, b) => a.line - b.line);
  const isNear = (entry, other) => other && other.row && weightOf(other.row) >= NOTABLE_SHARE &&
    (other === entry || file.hasText && Math.abs(other.line - entry.line) <= CONTEXT_LINES);
  const runs = [];
  entries.forEach((entry, i) => {
    const isShown = entries.slice(Math.max(0, i - CONTEXT_LINES), i + CONTEXT_LINES + 1)
      .some((other) => isNear(entry, other));
    if (!runs.length || runs[runs.length - 1].isShown !== isShown) runs.push({ isShown, run: [] });
    runs[runs.length - 1].run.push(entry);
  });
  return [
    el("tr", { className: "file" },
      el("th", { colSpan: sourceColumns.length + 2, title: file.path },
        file.path ? placeName({ file: file.path }) : "Not in a Python file",
        file.path && !file.hasText && soft("  (no source was recorded)"))),
    runs.map(({ isShown, run }) => (isShown || run.length <= 3 ? run.map(sourceRow) : foldRow(
      `${run.length} lines with little or no time`,
      run.filter((entry) => entry.row).map((entry) => entry.row), () => run.map(sourceRow)))),
  ];
}

function collectFiles() {
  const files = new Map();
  for (const row of linesByKey.values()) {
    const path = row.file || "";
    if (!files.has(path)) files.set(path, { path, entries: new Map(), rows: [], hasText: false });
    const file = files.get(path);
    file.rows.push(row);
    file.hasText = file.hasText || Boolean(row.source);
    file.entries.set(keyOf(row), { line: row.line, text: row.source || row.function, row });
  }
  for (const [id, line, text] of details.sources || []) {
    const key = keyOf({ file: texts[id], line });
    const file = files.get(texts[id]);
    if (file) file.entries.set(key, { line, text, row: linesByKey.get(key) });
  }
  return [...files.values()].map((file) => ({ ...file, weight: greatest(file.rows, weightOf) }))
    .sort((a, b) => b.weight - a.weight);
}

function nodeOfLine(place) {
  while (unfolders.has(keyOf(place))) unfolders.get(keyOf(place))();
  return rowNodes.get(keyOf(place));
}

function markLine(place, mark, words) {
  const node = nodeOfLine(place);
  if (!node) return;
  node.classList.add(mark);
  node.lastChild.prepend(el("span", { className: "badge" }, words));
}

// The lines that waited for what `row` launched, as [line, ns].
function waitersOf(row) {
  return report.lines.flatMap((waiter) => (waiter.waited_for || [])
    .filter((awaited) => awaited.kind === "line" && keyOf(awaited) === keyOf(row))
    .map((awaited) => [waiter, awaited.blocked_ns])).sort((a, b) => b[1] - a[1]);
}

function chooseLine(row) {
  byId("listing").querySelectorAll(".badge").forEach((badge) => badge.remove());
  rowNodes.forEach((node) => node.classList.remove("chosen", "awaited", "waiter"));
  nodeOfLine(row).classList.add("chosen");
  for (const awaited of mainAwaited(row).filter((part) => part.kind === "line")) {
    if (keyOf(awaited) === keyOf(row)) continue;
    markLine(awaited, "awaited", `${share(awaited.blocked_ns, row.blocked_ns)} of the wait`);
  }
  for (const [waiter, ns] of mainWaiters(row)) {
    markLine(waiter, "waiter", `waits ${time(ns)} for the chosen line`);
  }
  showDetail(row);
}

// Scrolls only the listing: in a notebook, scrollIntoView() moves the notebook too.
function centreLine(row) {
  const listing = byId("listing");
  listing.scrollTop = Math.max(0, nodeOfLine(row).offsetTop - listing.clientHeight * 0.6);
}

function revealLine(place) {
  const row = linesByKey.get(keyOf(place));
  if (!row) return;
  hideTip();
  chooseLine(row);
  centreLine(row);
  scrollTo(0, byId("source").offsetTop);
}

function showSource() {
  if (!report.lines.length) return;
  const files = collectFiles();
  const notable = files.filter((file, i) => i === 0 || file.weight >= NOTABLE_SHARE);
  const rest = files.slice(notable.length);
  const leftOut = details.line_count - report.lines.length;

  fill(byId("source-help"),
    report.level === "trace" && "A trace knows functions, so a row is a whole function. ",
    "Times are totals over the recording, without the other rows that a row calls. ",
    deviceNs > 0 ? "Click a line that waits to see which lines it waited for."
      : "Click a line for more.",
    leftOut > 0 && ` The ${count(leftOut)} lightest lines are left out; the CSV export has them.`);
  byId("source-help").after(
    legend(sourceColumns.map((measure) => [measure.colour, `${measure.label}: ${measure.help}`])));
  fill(byId("listing"), el("table", {},
    el("thead", {}, el("tr", {},
      sourceColumns.map((measure) => el("th", { className: "number" }, measure.label)),
      el("th", { className: "number" }, "Line"), el("th", {}, "Source"))),
    el("tbody", {}, notable.map(fileRows), rest.length > 0 && foldRow(
      `${counted(rest.length, "more file")} with little time`,
      rest.flatMap((file) => file.rows), () => rest.map(fileRows)))));
  byId("source").hidden = false;

  const first = report.findings.map((finding) => linesByKey.get(keyOf(finding))).find(Boolean) ||
    report.lines.reduce((best, row) => (weightOf(row) > weightOf(best) ? row : best));
  chooseLine(first);
  centreLine(first);
}
