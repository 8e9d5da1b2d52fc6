# SPDX-License-Identifier: Apache-2.0
"""Checks gpusampd on this machine's GPU. Run it with a Python that has PyTorch.

It writes result.txt, result.json, recordings/ and logs/ to FOLDER, and exits with 1 if a step
failed. It ends within 8 minutes.
"""

import argparse
import contextlib
import json
import os
import signal
import subprocess
import sys
import time
import traceback
from pathlib import Path

import checks
import questions
from harness import GPUSAMPD, Skipped, Step
from may_trace import may_trace

TOTAL_LIMIT_S = 460
# Each step with its limit in seconds, the most telling first. The first import of PyTorch is slow.
STEPS = {
    step.__name__: (step, limit_s)
    for step, limit_s in [
        (checks.machine, 20),
        (checks.attach, 90),
        (questions.cupti, 90),
        (checks.run, 45),
        (checks.profiler_trace, 60),
        (checks.reattach, 70),
        (checks.profiler_during, 50),
        (checks.slowdown, 90),
        (checks.budget, 60),
        (checks.no_inject, 45),
        (checks.examples, 150),
    ]
}


def parse_arguments():
    parser = argparse.ArgumentParser(description=__doc__)
    default = os.environ.get("OUT") or "gpu-check"
    parser.add_argument(
        "folder", nargs="?", type=Path, default=default, help="default: $OUT, or else gpu-check"
    )
    parser.add_argument("--quick", action="store_true", help="less work, and looser bounds on time")
    parser.add_argument("--standby", action="store_true", help="do without ptrace even if allowed")
    parser.add_argument("--only", nargs="+", choices=STEPS, metavar="STEP", help=", ".join(STEPS))
    parser.add_argument("--step-limit", type=float, metavar="SECONDS", help="for every step")
    parser.add_argument("--inside", choices=STEPS, help=argparse.SUPPRESS)
    return parser.parse_args()


def run_inside(args):
    step = Step(args.inside, args.folder, args.quick, args.standby)
    try:
        STEPS[args.inside][0](step)
    except Skipped as reason:
        step.result["skipped"] = True
        step.note(str(reason))
    except Exception as error:
        traceback.print_exc()
        step.check(False, f"{type(error).__name__}: {error}")
    step.save()


def run_isolated(name, args, limit_s):
    """Runs a step in a process group of its own, and ends whatever is left of that."""
    saved = args.folder / "logs" / f"{name}.json"
    saved.unlink(missing_ok=True)
    command = [sys.executable, __file__, args.folder, "--inside", name]
    command += ["--quick"] * args.quick + ["--standby"] * args.standby
    with open(saved.with_suffix(".log"), "w") as log:
        process = subprocess.Popen(
            command, stdin=subprocess.DEVNULL, stdout=log, stderr=log, start_new_session=True
        )
    try:
        status = process.wait(limit_s)
        problems = [f"the step ended with status {status}"] if status else []
    except subprocess.TimeoutExpired:
        problems = [f"the step was stopped after {limit_s:.3g} s"]
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()

    try:
        result = json.loads(saved.read_text())
        saved.unlink()
    except (OSError, ValueError):
        result = {"notes": [], "problems": [], "data": {}}
    result["problems"] += problems
    return result


def run_step(name, args, deadline):
    function, limit_s = STEPS[name]
    start = time.monotonic()
    if start < deadline:
        result = run_isolated(name, args, min(args.step_limit or limit_s, deadline - start))
    else:
        result = {"notes": [], "problems": ["no time was left for this step"], "data": {}}
    skipped = result.pop("skipped", False)
    outcome = "failed" if result["problems"] else "skipped" if skipped else "passed"
    seconds = round(time.monotonic() - start, 1)
    return {
        "name": name,
        "title": function.__doc__,
        "outcome": outcome,
        "seconds": seconds,
    } | result


def describe(step):
    lines = [f"{step['outcome'].upper():8}{step['name']}: {step['title']} ({step['seconds']} s)"]
    lines += [f"        {note}" for note in step["notes"]]
    lines += [f"     !! {problem}" for problem in step["problems"]]
    if step["problems"]:
        lines.append(f"        see logs/{step['name']}.log")
    return "\n".join(lines) + "\n"


def main():
    args = parse_arguments()
    if args.inside:
        return run_inside(args)
    if not GPUSAMPD.exists():
        sys.exit(
            "There is no gpusampd beside this script. Run it from `make gpu-bundle`'s archive."
        )

    # So that the step under way is ended too.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    args.folder = args.folder.resolve()
    try:
        for part in ("logs", "recordings"):
            (args.folder / part).mkdir(parents=True, exist_ok=True)
    except OSError as error:
        sys.exit(f"Cannot write to {args.folder}: {error.strerror}. Name another folder.")
    args.standby = args.standby or not may_trace()

    deadline, steps = time.monotonic() + TOTAL_LIMIT_S, []
    names = args.only or list(STEPS)
    for name in names:
        steps.append(run_step(name, args, deadline))
        print(describe(steps[-1]), flush=True)
        passed = sum(step["outcome"] != "failed" for step in steps) == len(names)
        summary = {"passed": passed, "quick": args.quick, "standby": args.standby, "steps": steps}
        (args.folder / "result.json").write_text(json.dumps(summary, indent=1) + "\n")
        (args.folder / "result.txt").write_text("\n".join(map(describe, steps)))

    failed = [step["name"] for step in steps if step["outcome"] == "failed"]
    print(f"Failed: {', '.join(failed)}." if failed else "No step failed.", f"See {args.folder}")
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
