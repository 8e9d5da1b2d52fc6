# SPDX-License-Identifier: Apache-2.0
"""The step that runs programs/probe.py, and puts its answers into words."""

import sys

from harness import HERE, Program


def nested_calls(answer):
    yield f"CUPTI {answer['cupti_version']}, PyTorch built with CUDA {answer['built_with_cuda']}"
    for action, calls in answer["calls"].items():
        for call in calls:
            yield (
                f"{action}: {'  ' * call['depth']}{call['function']}, {call['domain']} callback "
                f"{call['callback_id']}, correlation {call['correlation']}, "
                f"records: {'; '.join(call['records']) or 'none'}"
            )


def launch_cost(answer):
    times = answer["launch_ns"]
    yield f"{times['before_cupti']} ns before CUPTI is used, {times['off']} ns with all of it off"
    for mode in ("callbacks", "activity", "both"):
        yield f"{mode}: {times[mode] - times['off']:+} ns"


def flush_starvation(answer):
    starves = answer["flushes_with_kernels"] < answer["flushes"] / 2
    yield (
        f"{'yes' if starves else 'no'}: {answer['flushes_with_kernels']} of {answer['flushes']} "
        f"flushes gave kernels; of {answer['launched']}, {answer['delivered_while_busy']} came "
        f"while the GPU was busy and {answer['delivered_once_idle']} once it was idle"
    )


def finalize_with_graphs(answer):
    yield f"yes; of {answer['graph_kernels']} kernels, each cycle saw " + str(
        answer["kernels_seen_each_cycle"]
    )
    yield "a launch took {before} ns before, and {after} ns after".format(**answer["launch_ns"])


def hidden_waits(answer):
    for name, call in answer["calls"].items():
        verdict = "returned after the kernel" if call["outlasted_the_kernel"] else "did not wait"
        yield f"{name}: {verdict} ({call['call_ns'] / 1e6:.2f} ms of {answer['kernel_ms']})"


QUESTIONS = {
    nested_calls: "Which callback and correlation ids do nested calls have?",
    launch_cost: "What do callbacks and activity records add to a launch?",
    flush_starvation: "Does an unforced flush starve while the GPU's queue never empties?",
    finalize_with_graphs: "Does a job with CUDA graphs survive cuptiFinalize and a new start?",
    hidden_waits: "Which calls wait behind a long kernel?",
}


def cupti(step):
    """Open questions about CUDA and CUPTI, asked without gpusampd"""
    scale, limit_s = (1, 60) if step.quick else (8, 15)
    probe = Program([sys.executable, HERE / "programs/probe.py", scale, limit_s])
    for describe, question in QUESTIONS.items():
        reply = probe.answer()
        if "error" in reply:
            step.check(False, f"{question} No answer: {reply['error']}")
            continue
        step.note(question, **{reply["question"]: reply["answer"]})
        for line in describe(reply["answer"]):
            step.note(f"  {line}")
