"""How much of a restart's true cost is reported, by us and by the events of NVRx's launcher."""

import re
import statistics
import sys
from datetime import datetime, timezone

from benchmarks import nvrx
from benchmarks.accuracy import resumed_at
from benchmarks.figures import fresh_cluster, row, spread, verdict

FAULTS = ["raise", "SIGKILL", "raise", "SIGKILL"]
_EVENT = re.compile(r"Event: (failure_detected|worker_start_completed) .*?Time: (\S+ \S+) UTC")


def true_costs(cluster):
    return [(fault["t"], resumed_at(cluster, fault, 2)) for fault in cluster.truth("fault")]


def shares(true, reported):
    pairs = zip(true, reported, strict=True)
    return [(min(end, b) - max(start, a)) / (end - start) for (start, end), (a, b) in pairs]


def cycles_of(cluster):
    return [(c.started_at, c.started_at + c.total_s) for c in cluster.report().cycles[1:]]


def under_torchrun():
    with fresh_cluster() as cluster:
        agent = cluster.start(*cluster.trainer("--ddp", "--until=stop"), restarts=len(FAULTS))
        cluster.fail_in_turn(agent, 2, FAULTS)
        return shares(true_costs(cluster), cycles_of(cluster))


def under_ft_launcher():
    """Its own events, and ours from `instrument()` on its agent, in one run."""
    launch = (
        f"import ft_profiling, {nvrx.LAUNCHER} as launcher; agent = launcher.LocalElasticAgent; "
        "make = agent.__init__; "
        "agent.__init__ = lambda a, *b, **c: (make(a, *b, **c), ft_profiling.instrument(a))[0]; "
        "launcher.main()"
    )
    with fresh_cluster() as cluster:
        flags = [
            "--rdzv-backend=c10d",
            f"--rdzv-endpoint=127.0.0.1:{cluster.port}",
            "--local-addr=127.0.0.1",
        ]
        flags += [
            "--nproc-per-node=2",
            f"--max-restarts={len(FAULTS)}",
            "--ft-rank-heartbeat-timeout=60",
        ]
        program = cluster.trainer("--ddp", "--until=stop")
        settings = {"PYTHONPATH": nvrx.PATH, "FT_PROFILING_DIR": cluster.profile}
        agent = cluster.spawn(sys.executable, "-c", launch, *flags, *program, **settings)
        cluster.fail_in_turn(agent, 2, FAULTS)
        true = true_costs(cluster)
        return shares(true, list(restarts_in(agent.output))), shares(true, cycles_of(cluster))


def restarts_in(log):
    detected = None
    for event, moment in _EVENT.findall(log):
        at = datetime.fromisoformat(moment).replace(tzinfo=timezone.utc).timestamp()
        if event == "failure_detected":
            detected = detected or at
        elif detected:
            yield detected, at
            detected = None


def main():
    print("The share of a DDP restart, from the failure to the next step, that is reported")
    ours, (theirs, ours_there) = under_torchrun(), under_ft_launcher()
    row("ours, under torchrun", spread(ours, "%", 100, 1))
    row("ours, with instrument() on ft_launcher's agent", spread(ours_there, "%", 100, 1))
    row("ft_launcher's own events", spread(theirs, "%", 100, 1))
    verdict("99%", statistics.median(ours) >= 0.99)


if __name__ == "__main__":
    main()
