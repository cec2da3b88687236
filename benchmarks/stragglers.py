"""Slow ranks in real gloo jobs that know nothing of us, and in published traces.

    python -m benchmarks.stragglers [--runs N] [--traces FOLDER] [jobs] [advice]

With --traces, only its CSV files are replayed. Their columns are step, rank, stage, compute_s
and step_s.
"""

import argparse
import csv
import json
from itertools import groupby
from pathlib import Path

from benchmarks.figures import fresh_cluster, row, spread, verdict
from ft_profiling.render.losses import slowdown_in_words
from tests.analysis.splits import Spent, report_on
from tests.cluster import PROGRAMS

STEPS, WORK_S, RANKS = 100, 0.05, 3
PARALLEL = ("ddp", "fsdp", "ddp", "tensor")
# The share of a step's work by which a rank is late, where, and the right kind and reason.
CASES = {
    "a rank 10% slower": (0.1, "forward", "straggler", "compute"),
    "a rank 30% slower": (0.3, "backward", "straggler", "compute"),
    "a slow loader on one rank": (0.3, "data", "straggler", "data"),
    "a delay that wanders": (0.3, "forward", "imbalance", "compute"),
}


def run(*options, ranks=RANKS, steps=STEPS):
    """The report, and the time from the script's first step to its last."""
    with fresh_cluster() as cluster:
        program = [PROGRAMS / "slow.py", cluster.state, f"--steps={steps}", f"--work={WORK_S}"]
        agent = cluster.run(*program, *options, workers=ranks, restarts=0)
        assert agent.process.returncode == 0, agent.output
        times = json.loads((cluster.state / "slow-0.json").read_text())["times"]
        return cluster.report(), times[-1] - times[0]


def layout(index):
    """Tensor parallelism needs a number of ranks that divides the layers' width."""
    parallel = PARALLEL[index % len(PARALLEL)]
    return f"--parallel={parallel}", 2 if parallel == "tensor" else RANKS


def one_case(name, runs):
    by, where, kind, reason = CASES[name]
    right, errors = 0, []
    for index in range(runs):
        parallel, ranks = layout(index)
        late = [] if kind == "imbalance" else [index // 2 % ranks]
        options = f"--late={late[0] if late else 'wander'}", f"--by={by}", f"--where={where}"
        report, _ = run(parallel, *options, ranks=ranks)
        found = [(it.kind, it.reason, it.ranks) for it in report.slowdowns]
        right += found == [(kind, reason, late)]
        if found != [(kind, reason, late)]:
            row(f"    {parallel}, late {late}", found)
        errors.append(report.goodput.seconds["slow"] / (by * WORK_S * (STEPS - 1)) - 1)
    row(name, f"right in {right} of {runs}; cost off by {spread(errors, '%', 100, 0)}")
    return right >= 0.95 * runs and sum(abs(it) <= 0.2 for it in errors) >= 0.95 * runs


def jobs(runs):
    print("Real gloo jobs under DDP, FSDP2 and tensor parallelism")
    held = [one_case(name, runs) for name in CASES]
    healthy = [run(parallel, ranks=ranks)[0] for parallel, ranks in map(layout, range(runs))]
    findings = [slowdown_in_words(it, report.job) for report in healthy for it in report.slowdowns]
    row("healthy", f"{len(findings)} findings in {runs} runs {findings or ''}")
    verdict("19 of 20 right, the cost within 20%, no false finding", all(held) and not findings)


def follow(name, before, after):
    report, slow = run(*before, ranks=2, steps=200)
    predicted = next(it.saves_s for it in report.advice if it.id == name)
    saved = slow - run(*after, ranks=2, steps=200)[1]
    row(name, f"predicted {predicted:.1f} s, saved {saved:.1f} s ({predicted / saved - 1:+.0%})")
    return abs(predicted / saved - 1) <= 0.25


def advice():
    print("Following advice on slow steps")
    short_of_data = "--late=0,1", "--by=0.6", "--where=data"
    held = [
        follow("slow_input", short_of_data, (*short_of_data, "--loaders=2")),
        follow("garbage_collection", ["--garbage=collected"], ["--garbage=frozen"]),
    ]
    verdict("within 25% of the prediction", all(held))


def replay(path):
    with path.open(newline="") as file:
        rows = sorted(csv.DictReader(file), key=lambda it: (int(it["step"]), int(it["rank"])))
    steps = [list(ranks) for _, ranks in groupby(rows, key=lambda it: it["step"])]
    report = report_on(
        [{int(it["rank"]): Spent(float(it["compute_s"])) for it in ranks} for ranks in steps],
        per_node=8,
        lengths=[float(ranks[0]["step_s"]) for ranks in steps],
        stages=[int(it["stage"]) for it in steps[0]],
    )
    share = sum(it.step_share for it in report.slowdowns if it.kind != "pace" and it.step_share)
    row(path.name, f"{1 / (1 - share):.2f} times its ideal")
    for it in report.slowdowns:
        print(f"      {slowdown_in_words(it, report.job)}")
    print(f"      advice: {', '.join(it.id for it in report.advice)}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["jobs", "advice"])
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--traces", type=Path)
    given = parser.parse_args()
    if given.traces:
        for trace in sorted(given.traces.glob("*.csv")):
            replay(trace)
    else:
        if "jobs" in given.parts:
            jobs(given.runs)
        if "advice" in given.parts:
            advice()
