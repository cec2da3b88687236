"""What sampling costs a restart, and what the advice on restarts saves when it is followed."""

import sys

from benchmarks.figures import fresh_cluster, row, verdict
from tests.cluster import PROGRAMS

# The delays with which a job earns each advice, and those that are left once it is followed.
ADVICE = {
    "rebuilt_data_set": (["data_set"], []),
    "replayed_batches": (["replay"], []),
    "bytecode_cache": (["no_bytecode"], []),
    "compile_cache": (["inductor", "no_cache"], ["inductor"]),
}


def restart_with(delays):
    """Return the report, and what the worker saw of the probe's threads before each step."""
    with fresh_cluster() as cluster:
        agent = cluster.start(PROGRAMS / "slow_starts.py", cluster.state, *delays, workers=1)
        assert agent.process.wait() == 0, agent.output
        return cluster.report(), cluster.truth("threads", restarted=1)


def _sampling():
    report, threads = restart_with([])
    share = threads[0]["seconds"] / report.cycles[1].total_s
    row("CPU of the probe's threads", f"{threads[0]['seconds'] * 1000:.0f} ms until the first step")
    verdict("under 1% of a restart", share < 0.01, f"{share:.2%}")


def _following(name):
    before, after = (restart_with(delays)[0] for delays in ADVICE[name])
    predicted = next(advice.saves_s for advice in before.advice if advice.id == name)
    restarts = before.cycles[1], after.cycles[1]
    # Where the advice leaves it alone, the import of torch only adds its own variation.
    apart = 0.0 if name == "bytecode_cache" else 1.0
    with_it, without = (
        cycle.phases_s["initialization"]
        - apart * (cycle.initialization_s["import_torch"] + cycle.initialization_s["imports"])
        for cycle in restarts
    )
    saved, unnamed = with_it - without, restarts[0].initialization_s["other"]
    figures = f"{predicted:.1f} s predicted, {saved:.1f} s saved"
    verdict(f"{name} within 25%", abs(predicted - saved) < 0.25 * saved, figures)
    row("  `other` in that restart", f"{unnamed / restarts[0].phases_s['initialization']:.1%}")


def main(names=()):
    _sampling()
    for name in names or ADVICE:
        _following(name)


if __name__ == "__main__":
    main(sys.argv[1:])
