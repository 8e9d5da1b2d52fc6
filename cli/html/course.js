// SPDX-License-Identifier: Apache-2.0
// Step time and GPU use from the start of the recording to its end.

const PLOT = { left: 62, top: 8, bottom: 20, height: 160 };

function drawAxes(pen, width, marks, x, y) {
  for (const [value, name] of marks) {
    pen.use("rule");
    pen.fillRect(PLOT.left, y(value), width - PLOT.left, 1);
    pen.use("soft");
    pen.textAlign = "right";
    pen.fillText(name, PLOT.left - 6, y(value));
  }
  pen.textAlign = "center";
  for (const ns of ticks(0, report.duration_ns, width / 110).filter((at) => x(at) < width - 20)) {
    pen.fillText(tickName(ns, report.duration_ns), x(ns), PLOT.height - 7);
  }
}

// Each series is {colour, words, field, name, alpha}. A moment that lacks the field is a gap.
function courseCard(id, title, series, top, marks) {
  const xOf = (width) => (ns) => PLOT.left + ns / report.duration_ns * (width - PLOT.left);
  const y = (value) => PLOT.top + (1 - value / top) * (PLOT.height - PLOT.top - PLOT.bottom);
  const canvas = chart(PLOT.height, (pen, width) => {
    const x = xOf(width);
    drawAxes(pen, width, marks, x, y);
    for (const { colour, field, alpha } of series) {
      pen.use(colour, alpha);
      for (const moment of report.course.filter((candidate) => field in candidate)) {
        const room = x(moment.duration_ns) - PLOT.left;
        const height = y(0) - y(moment[field]);
        pen.fillRect(x(moment.offset_ns), y(0) - height, room > 5 ? room - 1 : room, height);
      }
    }
  });
  canvas.onmousemove = (event) => {
    const x = xOf(canvas.clientWidth);
    const moment = report.course.find((candidate) => x(candidate.offset_ns) <= event.offsetX &&
      event.offsetX < x(candidate.offset_ns + candidate.duration_ns));
    if (!moment) return hideTip();
    return showTip(event,
      el("b", {}, `The ${time(moment.duration_ns)} from ${tickName(moment.offset_ns, 1e9)}`),
      moment.steps && `${counted(moment.steps, "step")} ended`,
      ...series.filter(({ field }) => field in moment)
        .map(({ field, words, name }) => `${words}: ${name(moment[field])}`));
  };
  return el("div", { id, className: "card chart" }, el("h3", {}, title), canvas,
    series.length > 1 && legend(series.map(({ colour, words, alpha }) => [colour, words, alpha])));
}

function stepCard() {
  const top = 1.05 * greatest(report.course, (moment) => moment.slowest_step_ns);
  return top > 0 && courseCard("step-times", "Step time (lower is better)", [
    { colour: "off", alpha: 0.35, field: "slowest_step_ns", words: "slowest step", name: time },
    { colour: "off", alpha: 1, field: "mean_step_ns", words: "mean step", name: time },
  ], top, ticks(0, top, 5).map((ns) => [ns, tickName(ns, top)]));
}

function busyCard() {
  const name = (part) => share(part, 1);
  const isKnown = report.course.some((moment) => "gpu_busy" in moment);
  return isKnown && courseCard("gpu-busy", "GPU busy",
    [{ colour: "device", alpha: 0.7, field: "gpu_busy", words: "GPU busy", name }],
    1, [0, 0.5, 1].map((part) => [part, name(part)]));
}

function showCourse() {
  if (!report.course || report.course.length < 3) return;
  const cards = [stepCard(), busyCard()].filter(Boolean);
  const slow = (report.steps && report.steps.slow || []).slice(0, 3);
  if (!cards.length) return;
  showSection("course", el("h2", {}, "Over the run"),
    help(`Each bar is ${time(report.course[0].duration_ns)} of the recording. `,
      report.steps && "A step counts in the bar in which it ended."), cards,
    slow.map((steps) => el("p", {},
      `${counted(steps.count, "slow step")} took ${time(steps.excess_ns)} longer in all, at `,
      steps.at ? placeWithText(steps.at) : "several lines")));
}
