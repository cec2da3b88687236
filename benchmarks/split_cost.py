"""What the probe costs a step of a DDP loop, beside TraceML if TRACEML_PATH holds it.

Blocks of steps with and without the thing measured take turns in one process, on CPU time.
"""

import contextlib
import os
import re
import statistics
import sys
import time
from pathlib import Path

from benchmarks.figures import fresh_cluster, row, spread, start, verdict
from tests.cluster import free_port

BLOCKS, STEPS = 150, 40
MOST_SPLIT = 1 / 3  # of the steps


def added_us(switch):
    """`switch(on, model)` returns what to enter around each step."""
    import torch

    torch.distributed.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)
    loader = torch.utils.data.DataLoader(torch.randn(STEPS, 4, 8), batch_size=None)

    def block(on):
        around, began = switch(on, model), time.thread_time()
        for batch in loader:
            with around():
                optimizer.zero_grad()
                model(batch).sum().backward()
                optimizer.step()
        return 1e6 * (time.thread_time() - began) / STEPS

    pairs = [(block(False), block(True)) for _ in range(BLOCKS)]
    print(f"added: {statistics.median(on - off for off, on in pairs):.1f}", flush=True)


def ours(every_step):
    import torch  # noqa: F401

    from ft_profiling.worker import splits

    hooks = sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks
    installed = dict(hooks)
    splits.FIRST_STEPS = 10**9 if every_step else 0
    splitter = sys.modules["ft_profiling.worker.attachment"].enlist().split.__self__

    def switch(on, model):
        hooks.clear()
        hooks.update(installed if on else {})
        splitter._calls.unwrap()
        return contextlib.nullcontext

    added_us(switch)


def traceml():
    """Its patches stay in place in both blocks, so this is the least that it costs."""
    import traceml_ai

    traceml_ai.init(mode="auto")
    added_us(
        lambda on, model: (lambda: traceml_ai.trace_step(model)) if on else contextlib.nullcontext
    )


def measure(name):
    with fresh_cluster() as cluster:
        paths = filter(None, [os.getcwd(), os.environ.get("TRACEML_PATH")])
        env = {"PYTHONPATH": os.pathsep.join(paths), "SPLIT_COST": name}
        if name == "traceml":
            launcher = [sys.executable, Path(os.environ["TRACEML_PATH"], "bin", "traceml"), "run"]
            ports = f"--master-port={cluster.port}", f"--aggregator-port={free_port()}"
            agent = cluster.spawn(*launcher, __file__, *ports, **env)
        else:
            agent = start(cluster, [__file__], True, workers=1, **env)
        agent.wait()
        found = re.search(r"added: (\S+)", agent.output)
        assert found, agent.output
        return float(found[1])


def main():
    print("CPU time added to a step of a DDP loop with a DataLoader")
    usual, split = ([measure(name) for _ in range(3)] for name in ("usual", "split"))
    row("ours, on average over these short steps", spread(usual, "µs", digits=1))
    row("ours, in a step that is split", spread(split, "µs", digits=1))
    if os.environ.get("TRACEML_PATH"):
        row("TraceML's trace_step", spread([measure("traceml") for _ in range(3)], "µs", digits=1))
    most = statistics.median(usual) + MOST_SPLIT * statistics.median(split)
    verdict("under 50 µs on average", most < 50, f"{most:.0f} µs for long steps")


if __name__ == "__main__":
    match os.environ.get("SPLIT_COST"):
        case None:
            main()
        case "traceml":
            traceml()
        case name:
            ours(every_step=name == "split")
