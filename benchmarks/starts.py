"""What sampling costs a restart, and what the advice on restarts saves when it is followed."""

import statistics
import sys
from importlib.util import find_spec

from benchmarks.figures import fresh_cluster, row, verdict
from tests.cluster import PROGRAMS, TRAINER

# The delays with which a job earns each advice, and those that are left once it is followed.
ADVICE = {
    "rebuilt_data_set": (["data_set"], []),
    "replayed_batches": (["replay"], []),
    "bytecode_cache": (["no_bytecode"], []),
    "compile_cache": (["inductor", "no_cache"], ["inductor"]),
    "late_import": (["plots"], []),
}
# These starts wait for nothing, so their CPU time can be compared whatever else the machine does.
ONLY_COMPUTE = ("bytecode_cache", "late_import")
RUNS = {"late_import": 5}  # it saves little more than one start differs from the next


def restart_with(delays):
    """Return the report, and what the worker saw of its threads before each step."""
    with fresh_cluster() as cluster:
        source = (PROGRAMS / "slow_starts.py").read_text()
        script = cluster.state / "train.py"
        plots = f"import seaborn\n{source}seaborn.lineplot()\n"
        script.write_text(plots if "plots" in delays else source)
        (cluster.state / "trainer.py").symlink_to(TRAINER)
        agent = cluster.start(script, cluster.state, *delays, workers=1)
        assert agent.process.wait() == 0, agent.output
        return cluster.report(), cluster.truth("threads", restarted=1)


def _sampling():
    report, threads = restart_with([])
    share = threads[0]["seconds"] / report.cycles[1].total_s
    row("CPU of the probe's threads", f"{threads[0]['seconds'] * 1000:.0f} ms until the first step")
    verdict("under 1% of a restart", share < 0.01, f"{share:.2%}")


def _following(name):
    runs = [_followed_once(name) for _ in range(RUNS.get(name, 1))]
    predicted, saved, unnamed = map(statistics.median, zip(*runs, strict=True))
    figures = (
        f"{predicted:.1f} s{' of CPU' * (name in ONLY_COMPUTE)} predicted, {saved:.1f} s saved"
    )
    verdict(f"{name} within 25%", abs(predicted - saved) < 0.25 * saved, figures)
    row("  `other` in that restart", f"{unnamed:.1%}")


def _followed_once(name):
    (before, with_it), (after, without) = map(restart_with, ADVICE[name])
    predicted = sum(advice.saves_s for advice in before.advice if advice.id == name)
    restart = before.cycles[1]
    initialization_s = restart.phases_s["initialization"]
    if name in ONLY_COMPUTE:
        predicted *= with_it[0]["main_s"] / initialization_s
        saved = with_it[0]["main_s"] - without[0]["main_s"]
    else:
        saved = _apart_from_imports(restart) - _apart_from_imports(after.cycles[1])
    return predicted, saved, restart.initialization_s["other"] / initialization_s


def _apart_from_imports(cycle):
    """Where the advice leaves them alone, they only add their own variation."""
    parts = cycle.initialization_s
    return cycle.phases_s["initialization"] - parts["import_torch"] - parts["imports"]


def main(names=()):
    _sampling()
    for name in names or ADVICE:
        if name == "late_import" and not find_spec("seaborn"):
            row(name, "not run: it needs seaborn")
        else:
            _following(name)


if __name__ == "__main__":
    main(sys.argv[1:])
