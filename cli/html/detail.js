// SPDX-License-Identifier: Apache-2.0
// The panel that explains the chosen line.

const WAIT_REASONS = {
  scalar_read: "to read a value from the GPU",
  data_dependent_shape: "to learn a shape that depends on the data",
  print: "to print a tensor",
  download: "to copy from the GPU",
  upload: "to copy to the GPU",
  synchronize: "to synchronise",
  queue_full: "for room in the launch queue, as a host that runs ahead does",
  memory: "to allocate or free memory",
};
const OFF_CPU_REASONS = {
  gil: "the GIL", lock: "a lock or a queue", io: "I/O", sleep: "sleep", run_queue: "a free CPU",
};
const LISTED = 6;

const mainAwaited = (row) => (row.waited_for || [])
  .filter((awaited) => awaited.blocked_ns >= row.blocked_ns / 100).slice(0, LISTED);
const mainWaiters = (row) => waitersOf(row)
  .filter(([waiter, ns]) => waiter !== row && ns >= row.caused_blocked_ns / 100).slice(0, LISTED);

// Each entry is [figure, what it is].
function shareList(entries) {
  return el("div", { className: "shares" },
    entries.map(([figure, what]) => [el("span", {}, figure), el("span", {}, what)]));
}

function titledList(title, entries) {
  return entries.length > 0 && [el("h3", {}, title), shareList(entries.slice(0, LISTED))];
}

function describeAwaited(awaited, row) {
  if (awaited.kind === "line") {
    return keyOf(awaited) === keyOf(row) ? "this line's own work" : placeWithText(awaited);
  }
  return awaited.kind === "unknown" ? "work with no record of its launch"
    : "work launched before the recording";
}

function describeRemoval(row) {
  const { estimated_saving_ns: savingNs, moves_to: destination } = row.if_removed;
  return el("p", {},
    `Removing it would save about ${time(savingNs)}, ${share(savingNs, row.thread_ns)} of the time`,
    destination ? [". The host would wait at ", placeLink(destination), " instead."] : ".");
}

function describeWait(row) {
  const restNs = row.blocked_ns - sum(row.waited_for || [], (part) => part.blocked_ns);
  const awaited = mainAwaited(row).map((part) => (
    [share(part.blocked_ns, row.blocked_ns), describeAwaited(part, row)]));
  if (row.wait_parts && restNs >= row.blocked_ns / 100) {
    awaited.push([share(restNs, row.blocked_ns), "no work: the round trip, and gaps"]);
  }
  return [
    el("p", {}, el("b", {}, `It waits ${time(row.blocked_ns)} for the GPU`),
      `: ${counted(row.waits, "time")}`,
      row.waits > 0 && `, ${time(row.blocked_ns / row.waits)} each`,
      row.wait_reason && `, ${WAIT_REASONS[row.wait_reason]}`,
      row.via && [", in ", el("code", {}, row.via)], "."),
    row.if_removed && describeRemoval(row),
    awaited.length > 0 && [el("h3", {}, "What it waits for"), shareList(awaited)],
  ];
}

function describeMeasure(row, measure) {
  const ns = nsOf(row, measure);
  const whole = measure.whole(row);
  const note = [
    whole > 0 && `${share(ns, whole)} ${measure.of}`,
    measure.key === "cpu" && counted(row.samples, "sample"),
    measure.key === "device" && counted(row.launches, "operation"),
  ].filter(Boolean).join(", ");
  return [time(ns), [measure.label, " ", soft(`· ${note}`)]];
}

// Where the time under a line goes, by the measure that most of it is in.
function describeCallees(row) {
  const call = calls.get(keyOf(row));
  const callees = call ? [...call.callees.values()] : [];
  const under = (measure) => sum(callees, (callee) => nsOf(callee, measure));
  const [main] = sourceColumns.filter(under).sort((a, b) => under(b) - under(a));
  return main && [
    titledList("With the lines that it calls", sourceColumns
      .filter((measure) => nsOf(call.total, measure))
      .map((measure) => [time(nsOf(call.total, measure)), measure.label])),
    titledList(`${main.label} under it`, callees.filter((callee) => nsOf(callee, main))
      .sort((a, b) => nsOf(b, main) - nsOf(a, main))
      .map((callee) => [time(nsOf(callee, main)), placeWithText(callee)])),
  ];
}

function showDetail(row) {
  const list = (shares, name) => (shares || []).map((part) => [time(part.ns), name(part.name)]);
  const asCode = (name) => el("code", {}, name);
  fill(byId("detail"),
    el("h3", {}, placeName(row), row.file && soft(` in ${row.function}`)),
    row.source && el("code", { className: "block" }, row.source),
    row.blocked_ns > 0 && describeWait(row),
    describeCallees(row),
    titledList("The line itself", MEASURES
      .filter((measure) => measure.key !== "caused_blocked" && nsOf(row, measure))
      .map((measure) => describeMeasure(row, measure))),
    titledList("Why the GPU idles here", list(row.idle_causes, (name) => details.causes[name])),
    titledList("Lines that wait for its GPU work",
      mainWaiters(row).map(([waiter, ns]) => [time(ns), placeWithText(waiter)])),
    titledList("What it runs on the GPU", list(row.kernels, asCode)),
    titledList(report.level === "trace" ? "Operators, by host time"
      : "Operators, by CPU time (sampled)", list(row.operators, asCode)),
    titledList("Off the CPU, it waits for",
      list(row.off_cpu_reasons, (name) => OFF_CPU_REASONS[name])));
}
