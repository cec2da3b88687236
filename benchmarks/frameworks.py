"""Each share of goodput on unedited training scripts, against what the script itself wrote down."""

import importlib.util
import sys
from itertools import pairwise
from statistics import median

from benchmarks.figures import fresh_cluster, row, verdict
from tests.cluster import PROGRAMS

NEEDS = {"hugging_face": "transformers", "lightning": "lightning", "fsdp2": "torch"}


def true_shares(cluster, job):
    """The job's first and last moment are the report's, since no script sees them."""
    steps, [fault], [stall] = cluster.truth("step", rank=0), *map(cluster.truth, ("fault", "stall"))
    step_s = median(b["t"] - a["t"] for a, b in pairwise(steps))
    resumed = next(it for it in steps if it["t"] > fault["t"] + step_s)
    checkpoint, first_redone = (
        next(it["t"] for it in steps if it["step"] == resumed["step"] + offset)
        for offset in (-1, 0)
    )

    def spent(what, since=0.0, until=float("inf")):
        facts = cluster.truth(what, rank=0)
        return sum(it["t"] - it["start"] for it in facts if since < it["t"] < until)

    last = steps[-1]["t"]
    shares = {
        "startup": steps[0]["t"] - job.started_at - step_s,
        "restart": resumed["t"] - fault["t"] - step_s,
        "checkpoint": spent("save"),
        "stalled": stall["t"] - stall["start"],
        "side_work": spent("evaluation") - spent("evaluation", first_redone, fault["t"]),
        "redone": fault["t"] - checkpoint - spent("save", checkpoint, fault["t"]),
        "other": job.started_at
        + job.wall_s
        - last
        - spent("save", last)
        - spent("evaluation", last),
    }
    redone_steps = len(steps) - steps[-1]["step"]
    return {"productive": job.wall_s - sum(shares.values()), **shares}, redone_steps


def measure(name):
    """Return the report, the true shares, and the true number of redone steps."""
    with fresh_cluster() as cluster:
        agent = cluster.start(PROGRAMS / "frameworks.py", name, cluster.state)
        assert agent.process.wait() == 0, agent.output
        report = cluster.report()
        return report, *true_shares(cluster, report.job)


def main(names=NEEDS):
    for name in names:
        if not importlib.util.find_spec(NEEDS[name]):
            print(f"{name} is not measured: `make test-heavy` installs what it needs\n")
            continue
        report, truth, redone_steps = measure(name)
        goodput, wall = report.goodput, report.job.wall_s
        print(f"{name}, a job of {wall:.1f} s")
        for share, spent in truth.items():
            row(share, f"{goodput.seconds[share]:.2f} s for {spent:.2f} s")
        row("redone steps", f"{goodput.redone_steps} for {redone_steps}")
        restart = report.cycles[1]
        unnamed = restart.initialization_s["other"] / restart.phases_s["initialization"]
        row("`other` in the restart's initialization", f"{unnamed:.1%}")
        row("the longest stall", str(next(it for it in report.slowdowns if it.kind == "stall")))
        worst = max(abs(goodput.seconds[share] - spent) for share, spent in truth.items()) / wall
        holds = worst < 0.02 and goodput.redone_steps == redone_steps and not goodput.estimated
        verdict("each share within 2% of the wall time", holds, f"the worst is off by {worst:.2%}")


if __name__ == "__main__":
    main(sys.argv[1:] or NEEDS)
