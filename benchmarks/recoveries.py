"""What one killed rank costs under each way to recover, and how much of it each system shows."""

import json
import re
import sys
from datetime import datetime, timezone
from typing import NamedTuple

from benchmarks.figures import fresh_cluster, row, spread, verdict
from tests.cluster import free_port
from tests.launchers import test_ft_launcher as ft_launcher
from tests.launchers.command.jobs import exec_words, tasks
from tests.worker.test_recoveries import NVRX_WITH_WRAPPER, RECOVERING, true_restarts
from tests.worker.test_replicas import run_replicas, true_cost

_AGENT_LINE = re.compile(r"(?m)^[IWE](\d{4} [\d:.]+) \d+ \S*torch/distributed/elastic/")
_LAUNCHER_EVENT = re.compile(r"Event: \w+ .*?Time: \d{4}-(\S+ \S+) UTC")
_WRAPPER_LINE = re.compile(r"(?m)^\d{4}-(\S+ [\d:,]+) \[")


class Outcome(NamedTuple):
    true_s: float  # from the fault until the rank's place was filled and had stepped
    ours_s: float
    lost_s: float
    shown: float  # the share of that time from the system's first record in it to its last


def outcome_of(cluster, true_s, moments):
    (fault,), (_, restart) = cluster.truth("fault"), cluster.report().cycles
    inside = [at for at in moments if fault["t"] <= at <= fault["t"] + true_s]
    return Outcome(true_s, restart.total_s, restart.lost_s, (max(inside) - min(inside)) / true_s)


def by_the_logs(cluster, pattern):
    codes = [agent.wait() for agent in cluster.agents]
    assert codes[0] == 0, cluster.agents[0].output
    year = datetime.now(timezone.utc).year
    found = (re.sub(r"[-,.]", "", it) for a in cluster.agents for it in pattern.findall(a.output))
    moments = (datetime.strptime(f"{year}{it}Z", "%Y%m%d %H:%M:%S%f%z") for it in found)
    (true_s,), _ = true_restarts(cluster)
    return outcome_of(cluster, true_s, [moment.timestamp() for moment in moments])


def under_torchrun(cluster):
    cluster.start(RECOVERING, "is_restarted", cluster.state, LOGLEVEL="INFO", TZ="UTC")
    return by_the_logs(cluster, _AGENT_LINE)


def under_ft_launcher(cluster):
    launcher = *exec_words(cluster), *ft_launcher.FT_LAUNCHER, *ft_launcher.flags(cluster)
    ft_launcher.spawn(cluster, *launcher, RECOVERING, "is_restarted", cluster.state)
    return by_the_logs(cluster, _LAUNCHER_EVENT)


def in_process(cluster):
    env = {"FAULTS": json.dumps({15: "kill"}), "STORE_PORT": free_port(), "TZ": "UTC"}
    command = sys.executable, RECOVERING, "under_nvrx", cluster.state
    tasks(cluster, *command, ranks=range(3), world_size=3, PYTHONPATH=NVRX_WITH_WRAPPER, **env)
    return by_the_logs(cluster, _WRAPPER_LINE)


def under_torchft(cluster):
    run_replicas(cluster, "ddp", "run", killed=1)
    away_s, _, _ = true_cost(cluster, killed=1)
    return outcome_of(cluster, away_s, [event["t"] for event in cluster.truth("event")])


SYSTEMS = {
    "torchrun": under_torchrun,
    "ft_launcher": under_ft_launcher,
    "NVRx's wrapper, with a spare": in_process,
    "torchft, one replica of three": under_torchft,
}


def main(runs):
    errors = []
    for name, job in SYSTEMS.items():
        print(f"A rank is killed under {name}")
        outcomes = []
        for _ in range(runs):
            with fresh_cluster() as cluster:
                outcomes.append(job(cluster))
        errors += [abs(outcome.ours_s - outcome.true_s) for outcome in outcomes]
        true_s, ours_s, lost_s, shown = zip(*outcomes, strict=True)
        row("the restart, by the workers' own record", spread(true_s, "s"))
        row("the restart, in our report", spread(ours_s, "s"))
        row("what the job lost by it", spread(lost_s, "s"))
        row("the share of the restart that its own records span", spread(shown, "%", 100, 0))
    verdict("each restart within 0.3 s", max(errors) <= 0.3, spread(errors, "s", digits=3))


if __name__ == "__main__":
    main(runs=int(sys.argv[1]) if sys.argv[1:] else 3)
