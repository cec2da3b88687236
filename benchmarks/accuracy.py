"""Our times against what the workers say really happened."""

from benchmarks.figures import fresh_cluster, row, spread, verdict


def after(facts, moment):
    return [fact for fact in facts if fact["t"] > moment]


def resumed_at(cluster, fault, ranks):
    """The first step of the slowest rank after this fault."""
    pids = [fact["pid"] for fact in after(cluster.truth("started"), fault["t"])[:ranks]]
    return max(cluster.truth("step", pid=pid)[0]["t"] for pid in pids)


def deaths():
    print("A cycle's start and the end of its termination, 20 deaths, survivors taking 0.5 s")
    with fresh_cluster() as cluster:
        agent = cluster.start(*cluster.trainer("--until=stop", "--sigterm-s=0.5"), restarts=20)
        cluster.fail_in_turn(agent, 2, ["SIGKILL", "exit:3"] * 10)
        starts, ends, sums = [], [], []
        for cycle, fault in zip(cluster.report().cycles[1:], cluster.truth("fault"), strict=True):
            phases, left = cycle.phases_s, after(cluster.truth("left"), fault["t"])[0]
            starts.append(abs(cycle.started_at - fault["t"]))
            ends.append(
                abs(cycle.started_at + phases["detection"] + phases["termination"] - left["t"])
            )
            sums.append(abs(cycle.total_s - sum(filter(None, phases.values()))))
    row("start, off the death by", spread(starts, "ms", 1e3))
    row("termination's end, off the last exit by", spread(ends, "ms", 1e3))
    row("sum of the phases, off the total by", spread(sums, "ms", 1e3, 3))
    verdict("within 25 ms and 100 ms", max(starts) < 0.025 and max(ends) < 0.1)


def totals():
    print("A restart's total on an unedited gloo DDP script, 8 exceptions")
    with fresh_cluster() as cluster:
        agent = cluster.start(*cluster.trainer("--until=stop", "--ddp"), restarts=8)
        cluster.fail_in_turn(agent, 2, ["raise"] * 8)
        true = [resumed_at(cluster, fault, 2) - fault["t"] for fault in cluster.truth("fault")]
        errors = [
            abs(c.total_s - t) for c, t in zip(cluster.report().cycles[1:], true, strict=True)
        ]
    row("true time from the exception to the next step", spread(true, "s"))
    row("reported total, off by", spread(errors, "ms", 1e3))
    verdict("within 1% or 50 ms", max(errors) < max(0.05, 0.01 * min(true)))


def true_shares(cluster, started_at, step_s):
    steps, saves = cluster.truth("step", rank=0), cluster.truth("saved")
    shares = dict.fromkeys(("productive", "redone", "startup", "restart"), 0.0)
    shares["startup"] = resumed_at(cluster, {"t": 0}, 2) - started_at - step_s
    redone_steps = 0
    for index, step in enumerate(steps):
        before = steps[index - 1]
        saving = sum(save["seconds"] for save in saves if before["t"] < save["t"] < step["t"])
        took = (
            step["t"] - before["t"] - saving if index and before["pid"] == step["pid"] else step_s
        )
        redone = any(later["step"] == step["step"] for later in steps[index + 1 :])
        shares["redone" if redone else "productive"] += took
        redone_steps += redone
    for fault in cluster.truth("fault"):
        shares["restart"] += resumed_at(cluster, fault, 2) - fault["t"] - step_s
    return {**shares, "checkpoint": sum(save["seconds"] for save in saves)}, redone_steps


def goodput():
    print("Goodput of a DDP job with checkpoints and two failures")
    options = [
        "--ddp",
        "--annotate",
        "--steps=40",
        "--step-s=0.2",
        "--save-every=10",
        "--save-s=0.5",
    ]
    with fresh_cluster() as cluster:
        cluster.run(*cluster.trainer(*options, "--fault=1:15:raise", "--fault=0:28:SIGKILL"))
        report = cluster.report()
        true, redone_steps = true_shares(cluster, report.job.started_at, 0.2)
    for name, seconds in true.items():
        row(name, f"{report.goodput.seconds[name]:.3f} s, truly {seconds:.3f} s")
    row("redone steps", f"{report.goodput.redone_steps}, truly {redone_steps}")
    worst = max(abs(report.goodput.seconds[name] - seconds) for name, seconds in true.items())
    exact = report.goodput.redone_steps == redone_steps
    verdict("each share within 0.3 s, steps exact", worst < 0.3 and exact, f"worst {worst:.3f} s")


def main():
    deaths()
    totals()
    goodput()


if __name__ == "__main__":
    main()
