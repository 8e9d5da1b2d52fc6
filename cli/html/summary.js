// SPDX-License-Identifier: Apache-2.0
// The first screen: the verdict, where the time goes, the findings and the notes.

const VERDICTS = {
  "gpu-bound": ["GPU-bound", "the GPU's own work is the limit"],
  "sync-bound": ["Sync-bound", "the host keeps stopping for the GPU, which then runs dry"],
  "launch-bound": ["Launch-bound", "kernels end faster than the host can launch them"],
  "cpu-bound": ["CPU-bound", "the GPU waits for work on the host"],
  "input-bound": ["Input-bound", "the GPU waits for data"],
  "transfer-bound": ["Transfer-bound", "the GPU waits for copies"],
  "communication-bound": ["Communication-bound", "the GPU waits for other ranks"],
  "mixed": ["Mixed", "no one thing holds this job back"],
};
const COSTLIEST = {
  device: "The lines that give the GPU the most work",
  caused_idle: "The lines that the host is on while the GPU idles",
  blocked: "The lines that wait longest for the GPU",
  cpu: "The lines with the most CPU time, by samples",
};
const FINDINGS_SHOWN = 3;
// These explain why the verdict's shares differ from those of the whole recording.
const isAboutVerdict = (note) => note.startsWith("The verdict");

function describeJob() {
  const [first, ...others] = report.processes;
  const more = counted(others.length, "more process", "more processes");
  const job = !first ? "No process"
    : `${first.program} ${others.length ? `and ${more}` : `(pid ${first.pid})`}`;
  const [device] = report.devices;
  const devices = report.devices.length > 1 ? `${report.devices.length} × ` : "";
  return [
    job + (device ? ` on ${devices}${device.name || "GPU"}` : ""),
    `${time(report.duration_ns)} recorded`,
    `level ${report.level}`,
  ].join(" · ");
}

// Each part is [colour, words, ns, alpha].
function shareTile(title, figure, parts) {
  const whole = sum(parts, (part) => part[2]);
  const shown = parts.filter((part) => part[2] > whole / 200);
  return el("div", { className: "card" },
    el("div", {}, soft(title)), el("div", { className: "figure" }, figure),
    el("div", { className: "bar" }, shown.map(([colour, , ns, alpha]) => (
      el("span", { style: `width: ${100 * ns / whole}%; background: ${paint(colour, alpha)}` })))),
    legend(shown.map(([colour, words, ns, alpha]) => (
      [colour, `${share(ns, whole)} ${words}`, alpha]))));
}

function deviceTile() {
  const total = (field) => sum(report.devices, (device) => device[field]);
  const causes = (report.idle_causes || []).slice(0, 3);
  const explainedNs = total("idle_ns") - total("unexplained_ns");
  const figure = `busy ${share(total("busy_ns"), deviceNs)}`;
  return shareTile("The GPU, over the whole recording", figure, [
    ["device", "computing", total("compute_ns")],
    ["device", "communicating only", total("exposed_communication_ns"), 0.65],
    ["device", "copying only", total("exposed_transfer_ns"), 0.35],
    ...causes.map((cause, i) => (
      ["idle", `idle: ${details.causes[cause.name]}`, cause.ns, 1 - 0.25 * i])),
    ["idle", "idle: other causes", Math.max(0, explainedNs - sum(causes, (c) => c.ns)), 0.25],
    ["off", "running work from before the recording", total("unrecorded_ns"), 0.4],
    ["off", "unexplained", total("unexplained_ns") - total("unrecorded_ns")],
  ]);
}

// Threads that never touch the GPU would dilute the shares. An autograd thread's work is already
// in the row of its caller.
function hostTile() {
  const all = report.processes.flatMap((process) => process.threads);
  const users = all.filter((one) => (one.blocked_ns || one.cuda_call_ns) && !one.lent_ns);
  const threads = users.length ? users : all;
  const total = (field) => sum(threads, (thread) => thread[field]);
  const parts = [
    ["blocked", "waiting for the GPU", total("blocked_ns")],
    ["call", "in other CUDA calls", total("cuda_call_ns")],
    ["cpu", "on the CPU", total("cpu_ns")],
    ["cpu", "outside CUDA calls", total("host_ns"), 0.6],
    ["off", "off the CPU", total("off_cpu_ns")],
  ];
  const whole = sum(parts, (part) => part[2]);
  const figure = "blocked_ns" in report
    ? `waits for the GPU ${share(total("blocked_ns"), whole)}`
    : `on the CPU ${share(total("cpu_ns"), whole)}`;
  const title = threads.length > 1 ? `The host (the mean of ${threads.length} threads)`
    : "The host (your Python thread)";
  return whole > 0 && shareTile(title, figure, parts);
}

function stepTile(steps) {
  const perStep = (number, noun) => el("span", {},
    `${counted(Number(number.toFixed(number < 10 ? 2 : 0)), noun)} a step`);
  return el("div", { className: "card narrow" },
    el("div", {}, soft("Median step")), el("div", { className: "figure" }, time(steps.median_ns)),
    el("div", { className: "legend" },
      el("span", {}, `${counted(steps.count, "step")}, p95 ${time(steps.p95_ns)}`),
      "waits_per_step" in steps && perStep(steps.waits_per_step, "wait"),
      "launches_per_step" in steps && perStep(steps.launches_per_step, "GPU operation")));
}

function showSummary() {
  const [name, meaning] = VERDICTS[report.verdict] || ["No verdict"];
  byId("job").textContent = describeJob();
  document.title = `${report.processes.length ? report.processes[0].program : name} - gpusampd`;
  showSection("summary",
    el("h1", {}, meaning ? `${name}: ${meaning}` : name),
    el("p", { className: "lead" }, `${sentence(report.verdict_reason)}. `,
      soft((report.notes || []).filter(isAboutVerdict).join(" "))),
    el("div", { className: "tiles" },
      report.steps && stepTile(report.steps), deviceNs > 0 && deviceTile(), hostTile()));
}

function describeGain(finding) {
  if (finding.kind === "harmless_wait") return "Removing just this wait gains little";
  if (!(finding.estimated_saving_ns > processNs / 100)) return "";
  return `Saves ${finding.saving_is_upper_bound ? "at most" : "about"} ` +
    `${share(finding.estimated_saving_ns, processNs)} of the time`;
}

function findingCard(finding, index) {
  const isHarmless = finding.kind === "harmless_wait";
  const gain = describeGain(finding);
  return el("div", { className: `card finding ${index === 0 && !isHarmless ? "first" : ""}` },
    el("div", { className: "where" },
      placeLink(finding), placeText(finding) && el("code", {}, placeText(finding)),
      gain && el("span", { className: "gain" }, gain)),
    el("p", {}, finding.evidence),
    el("p", {}, el("b", {}, isHarmless ? "What to do: " : "Fix: "), finding.advice));
}

// With nothing to fix, the line to look at is still the one that costs most.
function costliestCard() {
  const key = report.verdict === "gpu-bound" ? "device"
    : ["caused_idle", "blocked", "cpu"].find((name) => details.totals[name] > 0);
  const measure = MEASURES.find((candidate) => candidate.key === key);
  const rows = measure ? report.lines.filter((row) => nsOf(row, measure) > 0) : [];
  rows.sort((a, b) => nsOf(b, measure) - nsOf(a, measure));
  return rows.length > 0 && el("div", { className: "card finding first" },
    el("p", {}, el("b", {}, COSTLIEST[key]), soft(` (share ${measure.of})`)),
    shareList(rows.slice(0, 3).map((row) => (
      [share(nsOf(row, measure), measure.whole(row)), placeWithText(row)]))));
}

function showFindings() {
  const cards = report.findings.map(findingCard);
  const rest = cards.slice(FINDINGS_SHOWN);
  const hasFix = report.findings.some((finding) => finding.kind !== "harmless_wait");
  const costliest = (!hasFix || report.verdict === "gpu-bound") && costliestCard();
  if (!cards.length && !costliest) return;
  showSection("findings",
    el("h2", {}, hasFix ? "What to change" : "Where to look"),
    !hasFix && costliest, cards.slice(0, FINDINGS_SHOWN), hasFix && costliest,
    rest.length > 0 && el("details", {}, el("summary", {}, `${rest.length} more`), rest));
}

function describeOverhead(overhead) {
  const inside = report.covered_ns < report.duration_ns * 0.99 && overhead.covered_share >= 0.01;
  const whole = overhead.share < 0.001 ? "under 0.1%" : `about ${share(overhead.share, 1)}`;
  const isCounted = overhead.method === "counted";
  const effect = isCounted ? `took ${whole} of the host's time` : `slowed the job by ${whole}`;
  return `Recording ${effect}` +
    (inside ? `, and up to ${share(overhead.covered_share, 1)} in the recorded part` : "") +
    (isCounted ? "" : ", besides what CUPTI costs at rest") +
    (isCounted && report.devices.length > 0 ? ", besides CUPTI's own cost." : ".");
}

function showNotes() {
  const notes = [
    report.covered_ns < report.duration_ns * 0.99 &&
      `Only ${share(report.covered_ns, report.duration_ns)} of the window was recorded. ` +
      "Times are for that part, and so are the shares.",
    report.overhead && describeOverhead(report.overhead),
    report.blocked_ns === 0 && "The host never waited for the GPU.",
    report.if_all_removed && "Removing every wait would save about " +
      `${share(report.if_all_removed.estimated_saving_ns, processNs)} of the time.`,
    "blocked_ns" in report && !report.steps && `No steps were found: ${report.no_steps_reason}.`,
    ...(report.notes || []).filter((note) => !isAboutVerdict(note)),
    report.level_reason && `Level ${report.level}: ${report.level_reason}`,
  ].filter(Boolean);
  if (notes.length) showSection("notes", el("ul", {}, notes.map((note) => el("li", {}, note))));
}
