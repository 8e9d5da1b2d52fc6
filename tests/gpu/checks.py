# SPDX-License-Identifier: Apache-2.0
"""The steps that check gpusampd itself against jobs whose behaviour is known."""

import json
import platform
import statistics
import subprocess
import sys

from harness import GPUSAMPD, HERE, JOB, TRACED_LEVELS, Program, Skipped, attached, report, row

# A statement takes a little longer than the CUDA calls in it.
STATEMENT_OVERHEAD_NS = 150_000
EXAMPLE_VERDICTS = {
    "moving_wait": "gpu-bound",
    "tiny_kernels": "launch-bound",
    "cpu_embedding": "cpu-bound",
    "small_batches": "launch-bound",
    "eval_in_loop": None,
}


def ms(time_ns):
    return f"{time_ns / 1e6:.2f} ms"


def rounds_of(step):
    return 3 if step.quick else 20


def agrees(step, measured_ns, *totals):
    """Whether a blocked time fits what the job timed, less what a busy machine took from it."""
    tolerance = 0.25 if step.quick else 0.02
    timed_ns = sum(total["timed_ns"] for total in totals)
    outside_ns = sum(t["run_queue_ns"] + t["waits"] * STATEMENT_OVERHEAD_NS for t in totals)
    return (timed_ns - outside_ns) * (1 - tolerance) <= measured_ns <= timed_ns * (1 + tolerance)


def check_level(step, result):
    reason = f" ({result['level_reason']})" if result.get("level_reason") else ""
    step.check(result["level"] in TRACED_LEVELS, f"level {result['level']}{reason}")
    lost = result.get("lost_records", 0)
    step.check(lost == 0, f"{lost} records lost")


def check_waits(step, result, totals):
    check_level(step, result)
    for name, total in totals.items():
        line = row(result, f"# wait: {name}")
        waits, blocked_ns = line.get("waits", 0), line.get("blocked_ns", 0)
        step.check(
            waits == total["waits"] and agrees(step, blocked_ns, total),
            f"{name}: {waits} waits, {ms(blocked_ns)}; "
            f"the job timed {total['waits']}, {ms(total['timed_ns'])}",
        )


def machine(step):
    """The machine, and what gpusampd doctor says of it"""
    facts = {"kernel": platform.release(), "libc": " ".join(platform.libc_ver())}
    step.note(f"Linux {facts['kernel']}, {facts['libc']}", **facts)
    version = subprocess.run([GPUSAMPD, "--version"], stdout=subprocess.PIPE, text=True, check=True)
    step.note(version.stdout.strip())
    if step.standby:
        step.note("ptrace is not used: jobs are started under gpusampd run --standby")
    doctor = subprocess.run([GPUSAMPD, "doctor"], stdout=subprocess.PIPE, text=True)
    for line in doctor.stdout.splitlines():
        step.note(line)


def attach(step):
    """Attaching to a job that times its own waits"""
    job = step.start(JOB)
    pid = job.answer()
    facts = job.ask("describe")
    step.note("{device}, PyTorch {torch} for CUDA {cuda}, Python {python}".format(**facts), **facts)
    path = step.recording("known-waits.gsp")
    with attached(pid, path):
        totals = job.ask("waits", rounds_of(step))
    path.with_suffix(".truth.json").write_text(json.dumps({**facts, "waits": totals}, indent=1))
    check_waits(step, report(path), totals)
    step.check(job.finish() == 0, "the job ran to its end")


def run(step):
    """gpusampd run, with neither ptrace nor eBPF"""
    path = step.recording("known-waits-run.gsp")
    job = Program([GPUSAMPD, "run", "--no-ebpf", "--output", path, "--", sys.executable, JOB])
    job.answer()
    totals = job.ask("waits", rounds_of(step))
    warm_up = job.ask("warm_up_totals")
    step.check(job.finish() == 0, "the job ran to its end")
    both = {n: {key: t[key] + warm_up[n][key] for key in t} for n, t in totals.items()}
    check_waits(step, report(path), both)


def no_inject(step):
    """Attaching with eBPF alone"""
    job = Program([sys.executable, JOB])
    pid, path = job.answer(), step.recording("known-waits-no-inject.gsp")
    command = [GPUSAMPD, "attach", str(pid), "--no-inject", "--duration", "100ms", "--json"]
    trial = subprocess.run(command, capture_output=True, text=True)
    found = {} if trial.returncode else json.loads(trial.stdout)
    if found.get("level") != "no-inject":
        raise Skipped(found.get("level_reason") or trial.stderr.strip())

    with attached(pid, path, "--no-inject"):
        totals = job.ask("waits", rounds_of(step))
    result = report(path)
    # Probes may be attached only part of the time, so whole waits are compared.
    for name in ("item", "event", "device"):
        line, total = row(result, f"# wait: {name}"), totals[name]
        each_ns = line.get("blocked_ns", 0) / max(line.get("waits", 0), 1)
        step.check(
            agrees(step, each_ns * total["waits"], total),
            f"{name}: {ms(each_ns)} a wait; the job timed {ms(total['timed_ns'] / total['waits'])}",
        )


def profiler_trace(step):
    """The same waits under torch.profiler, in a separate run"""
    job = step.start(JOB)
    pid, path = job.answer(), step.recording("known-waits.pt.trace.json.gz")
    totals = job.ask("profiled_waits", rounds_of(step), str(path))["totals"].values()
    traced = report(path)
    timed_ns = sum(total["timed_ns"] for total in totals)
    step.check(
        agrees(step, traced["blocked_ns"], *totals),
        f"the trace has {ms(traced['blocked_ns'])} blocked; the job timed {ms(timed_ns)}",
    )

    own_path = step.recording("known-waits.gsp")
    truth_path = own_path.with_suffix(".truth.json")
    if truth_path.exists():
        own = report(own_path)
        busy_ns = [sum(device["busy_ns"] for device in r["devices"]) for r in (traced, own)]
        # Each run works out for itself how many cycles its kernels should last.
        own_rate = json.loads(truth_path.read_text())["cycles_per_ms"]
        busy_ns[1] *= job.ask("describe")["cycles_per_ms"] / own_rate
        step.check(
            abs(busy_ns[0] - busy_ns[1]) <= 0.05 * busy_ns[0],
            f"GPU busy: {ms(busy_ns[0])} by torch.profiler, {ms(busy_ns[1])} by gpusampd",
        )
        for kind in ("sync", "copy"):
            times = [ms(r["blocked_by_kind"].get(kind, 0)) for r in (traced, own)]
            step.note(f"{kind}: {times[0]} by torch.profiler, {times[1]} by gpusampd")

    command = [GPUSAMPD, "attach", str(pid), "--duration", "500ms", "--json"]
    after = subprocess.run(command, capture_output=True, text=True)
    found = json.loads(after.stdout) if after.returncode == 0 else {}
    outcome = f"level {found['level']}. {found['level_reason']}" if found else after.stderr.strip()
    step.note(f"attaching after torch.profiler has run: {outcome}", level_after=found.get("level"))
    job.ask("waits", 1)
    step.check(job.finish() == 0, "the job ran to its end")


def slowdown(step):
    """The slowdown while attached, and after detaching"""
    job = step.start(JOB)
    pid, path = job.answer(), step.folder / "logs/slowdown.gsp"
    duration_s, periods = (0.1, 1) if step.quick else (0.5, 10)
    job.ask("pace", duration_s)
    off, on = [job.ask("pace", duration_s)], []
    for _ in range(periods):
        with attached(pid, path):
            on.append(job.ask("pace", duration_s))
        off.append(job.ask("pace", duration_s))
    check_level(step, report(path))
    path.unlink()

    for name, first_ns in off[0].items():
        ratios = [2 * on[i][name] / (off[i][name] + off[i + 1][name]) - 1 for i in range(periods)]
        after = statistics.median(period[name] for period in off[1:]) / first_ns - 1
        step.note(
            f"{name} of {ms(first_ns)}: {statistics.median(ratios):+.1%} attached "
            f"({min(ratios):+.1%} to {max(ratios):+.1%} in {periods} periods), "
            f"{after:+.1%} after detaching",
            **{name: {"off_ns": [p[name] for p in off], "on_ns": [p[name] for p in on]}},
        )


def budget(step):
    """The slowdown of a launch-bound job under --max-overhead 2"""
    job = step.start(JOB)
    pid, path = job.answer(), step.recording("budget.gsp")
    duration_s = 1 if step.quick else 16
    usual_ns = job.ask("launch_for", duration_s / 4)[0]
    with attached(pid, path, "--max-overhead", "2"):
        mean_ns, median_ns = job.ask("launch_for", duration_s)
    after_ns = job.ask("launch_for", duration_s / 4)[0]
    result = report(path)
    check_level(step, result)

    overhead = result["overhead"]
    # Most steps fall in pauses, so the median shows what CUPTI costs by merely being initialised.
    step.note(
        f"mean step {mean_ns / usual_ns - 1:+.1%}, median step {median_ns / usual_ns - 1:+.1%}; "
        f"estimated {overhead['share']:+.1%} ({overhead['method']}), "
        f"with {result['covered_ns'] / result['duration_ns']:.0%} covered; "
        f"{after_ns / usual_ns - 1:+.1%} after detaching",
        usual_ns=usual_ns,
        mean_ns=mean_ns,
        after_ns=after_ns,
        median_ns=median_ns,
        overhead=overhead,
    )
    step.check(job.finish() == 0, "the job ran to its end")


def example(step, name):
    folder, path = HERE / "examples" / name, step.recording(f"{name}.gsp")
    job = step.start(folder / "train.py")
    try:
        job.read_line("step")
        with attached(job.process.pid, path, has_begun=has_many_waits):
            pass
    finally:
        job.process.terminate()
        job.process.wait()

    result = report(path)
    top = max(result["lines"], key=lambda line: line.get("blocked_ns", 0))
    usual = f" (usually {EXAMPLE_VERDICTS[name]})" if EXAMPLE_VERDICTS[name] else ""
    found = f"{name}: {result['verdict']}{usual}; blocked longest at `{top.get('source')}`"
    if name == "moving_wait":
        step.check(top == row(result, "scheduler.step(", folder / "loop.py"), found)
    else:
        step.note(found)


def has_many_waits(result):
    return sum(line.get("waits", 0) for line in result["lines"]) >= 20


def examples(step):
    """The example programs"""
    for name in list(EXAMPLE_VERDICTS)[: 1 if step.quick else None]:
        try:
            example(step, name)
        except RuntimeError as error:
            step.check(False, f"{name}: {error}")


def reattach(step):
    """Attaching again and again to a job with CUDA graphs, and torch.profiler after that"""
    job = step.start(JOB)
    pid, path = job.answer(), step.recording("graph.gsp")
    job.ask("replay", 1)
    cycles, launches = (2 if step.quick else 8), []
    for _ in range(cycles):
        with attached(pid, path):
            job.ask("replay", 10)
        line = row(report(path), "# launch: graph")
        launches.append(line.get("launches", 0) if line.get("device_ns") else 0)
        job.ask("replay", 10)
    step.check(
        min(launches) == max(launches) >= 10,
        f"launches with device time at the replaying line, in each recording: {launches}",
    )
    seen = job.ask("profiled_waits", 1)["operations"]
    step.check(seen > 0, f"torch.profiler, first started afterwards, saw {seen} device operations")
    step.check(job.finish() == 0, "the job ran to its end")


def profiler_during(step):
    """torch.profiler started during a recording"""
    job = step.start(JOB)
    pid, path = job.answer(), step.recording("profiler-during.gsp")
    with attached(pid, path):
        during = job.ask("profiled_waits", 1)["operations"]
        job.ask("waits", 1)
    result = report(path)
    waits = row(result, "# wait: item").get("waits", 0)
    step.note(f"gpusampd saw {waits} of 2 waits, at level {result['level']}")
    after = job.ask("profiled_waits", 1)["operations"]
    step.note(
        f"torch.profiler saw {during} device operations during the recording, and {after} after it",
        operations_during=during,
        operations_after=after,
    )
    step.check(job.finish() == 0, "the job ran to its end")
