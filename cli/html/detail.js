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

function describeAwaited(awaited) {
  if (awaited.kind === "line") return placeWithText(awaited);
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
  const parts = row.wait_parts;
  const awaited = mainAwaited(row).map((part) => (
    [share(part.blocked_ns, row.blocked_ns), describeAwaited(part)]));
  if (parts && parts.round_trip_ns >= row.blocked_ns / 20) {
    awaited.push([share(parts.round_trip_ns, row.blocked_ns), "the round trip, with no work left"]);
  }
  return [
    el("h3", {}, "Its wait"),
    el("p", {}, `It waits ${counted(row.waits, "time")}`,
      row.waits > 0 && `, ${time(row.blocked_ns / row.waits)} each`,
      row.wait_reason && `, ${WAIT_REASONS[row.wait_reason]}`,
      row.via && [", in ", el("code", {}, row.via)], "."),
    row.if_removed && describeRemoval(row),
    awaited.length > 0 && [el("h3", {}, "It waits for the GPU work of"), shareList(awaited)],
  ];
}

function describeMeasure(row, measure) {
  const ns = valueOf(row, measure);
  const whole = measure.whole(row);
  const note = [
    whole > 0 && `${share(ns, whole)} ${measure.of}`,
    measure.key === "cpu" && counted(row.samples, "sample"),
    measure.key === "device" && counted(row.launches, "operation"),
  ].filter(Boolean).join(", ");
  return [time(ns), [measure.label, " ", soft(note)]];
}

function showDetail(row) {
  const list = (shares, name) => (shares || []).map((part) => [time(part.ns), name(part.name)]);
  const asCode = (name) => el("code", {}, name);
  fill(byId("detail"),
    el("h3", {}, placeName(row), row.file && soft(` in ${row.function}`)),
    row.source && el("code", { className: "block" }, row.source),
    shareList(MEASURES.filter((measure) => measure.key !== "caused_blocked" && valueOf(row, measure))
      .map((measure) => describeMeasure(row, measure))),
    row.blocked_ns > 0 && describeWait(row),
    titledList("Why the GPU idles here", list(row.idle_causes, (name) => details.causes[name])),
    titledList("Lines that wait for its GPU work",
      mainWaiters(row).map(([waiter, ns]) => [time(ns), placeWithText(waiter)])),
    titledList("What it runs on the GPU", list(row.kernels, asCode)),
    titledList(report.level === "trace" ? "Operators, by host time"
      : "Operators, by CPU time (sampled)", list(row.operators, asCode)),
    titledList("Off the CPU, it waits for",
      list(row.off_cpu_reasons, (name) => OFF_CPU_REASONS[name])));
}
