// SPDX-License-Identifier: Apache-2.0
// The tables at the end: kernels, operators, devices and threads.

// Each column is [heading, field, format]. One that no row has is left out.
function tableCard(title, rows, columns, total = rows.length) {
  const known = columns.filter(([, field]) => rows.some((row) => row[field] !== undefined));
  const style = (format) => ({ className: format === time || format === count ? "number" : "" });
  return rows.length > 0 && el("details", { className: "card" },
    el("summary", {}, title, " ",
      soft(total > rows.length ? `(${rows.length} of ${total})` : `(${total})`)),
    el("table", {},
      el("tr", {}, known.map(([heading, , format]) => el("th", style(format), heading))),
      rows.map((row) => el("tr", {}, known.map(([, field, format]) => (
        el("td", style(format), row[field] !== undefined && format(row[field]))))))));
}

function showTables() {
  const code = (text) => el("code", {}, text);
  const threads = report.processes.flatMap((process) => process.threads.map((thread) => (
    { ...thread, program: process.program, pid: process.pid, rank: process.rank })));
  const operators = report.operators || [];
  const cards = [
    tableCard("Kernels and copies", report.kernels || [], [
      ["GPU work", "device_ns", time], ["Launches", "launches", count], ["Name", "name", code],
      ["Mostly from", "launched_from", placeLink],
    ], details.kernel_count),
    tableCard(`Operators${report.level === "trace" ? "" : ", by samples"}`, operators, [
      ["GPU work", "device_ns", time], ["Blocked", "blocked_ns", time], ["CPU", "cpu_ns", time],
      ["Host", "host_ns", time], ["Samples", "samples", count], ["Name", "name", code],
    ], details.operator_count),
    tableCard("GPUs", report.devices, [
      ["Host", "hostname", String], ["GPU", "index", String], ["Name", "name", String],
      ["Busy", "busy_ns", time], ["of it in NCCL", "communication_ns", time],
      ["Idle", "idle_ns", time], ["of it unexplained", "unexplained_ns", time],
    ]),
    tableCard("Threads", threads.slice(0, 1000), [
      ["Program", "program", String], ["Rank", "rank", String], ["Pid", "pid", String],
      ["Thread", "tid", String], ["Name", "name", String], ["Blocked", "blocked_ns", time],
      ["In CUDA calls", "cuda_call_ns", time], ["CPU", "cpu_ns", time],
      ["Off CPU", "off_cpu_ns", time], ["Host", "host_ns", time],
    ], threads.length),
  ].filter(Boolean);
  if (cards.length) showSection("tables", el("h2", {}, "Tables"), cards);
}
