"""What captures cost a worker and its agent: while none is under way, and during a trace."""

import json
import statistics
import sys
import time
import timeit
from pathlib import Path

from benchmarks.figures import fresh_cluster, row, spread
from tests.cluster import ft_profile, wait_until

_AROUND_S, _TRACE_S = 5, 2


def train(state):
    """Notes each step's time on the CPU, which other processes disturb least."""
    import torch

    model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(8)))
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=0.0), torch.ones(256, 256)
    steps = []
    while not (state / "stop").exists():
        traced, began = torch.autograd._profiler_enabled(), time.thread_time()
        model(batch).sum().backward()
        optimizer.step()
        steps.append((traced, torch.autograd._profiler_enabled(), time.thread_time() - began))
        if len(steps) == 10:
            (state / "training").touch()
    (state / "steps").write_text(json.dumps(steps))


def idle_costs(profile):
    from ft_profiling.capture.folder import pending
    from ft_profiling.worker.progress import Progress

    names = {"progress": Progress(str(profile), "0")}
    test = timeit.repeat("if progress.between_steps is not None: pass", globals=names, number=10**5)
    row("no capture: the one test that a step makes", spread(test, "ns", 1e4, 0))
    looks = timeit.repeat(lambda: pending(profile), number=1000)
    row("no capture: an agent's look at a local folder", spread(looks, "µs", 1e3, 0))


def main():
    with fresh_cluster() as cluster:
        agent = cluster.start(
            "-m",
            "benchmarks.captures",
            cluster.state,
            workers=1,
            PYTHONPATH=Path(__file__).parents[1],
        )
        wait_until((cluster.state / "training").exists)
        time.sleep(_AROUND_S)
        taken = ft_profile("capture", cluster.profile, "--kind=torch", f"--duration={_TRACE_S}")
        if taken.returncode or "warning" in taken.stdout:
            sys.exit(taken.stdout + taken.stderr)
        time.sleep(_AROUND_S)
        cluster.release()
        agent.wait()
        steps = json.loads((cluster.state / "steps").read_text())
        idle_costs(cluster.profile)
    start, stop = (index for index, (before, after, _) in enumerate(steps) if before != after)
    times = [1e3 * seconds for _, _, seconds in steps]
    stretches = {
        "before": times[:start],
        "during": times[start + 1 : stop],
        "after": times[stop + 1 :],
    }
    for name, stretch in stretches.items():
        row(
            f"a step {name} a trace of {_TRACE_S} s",
            f"{statistics.median(stretch):.2f} ms (n={len(stretch)})",
        )
    row("the step that starts the trace", f"{times[start]:.0f} ms")
    row("the step that stops and writes it", f"{times[stop]:.0f} ms")


if __name__ == "__main__":
    train(Path(sys.argv[1])) if sys.argv[1:] else main()
