"""What the probe costs a whole training loop that is heavy in Python, in instructions.

Times on a virtual core wander by far more than the 0.2% that is to be shown, so callgrind counts.
Even that count differs by 0.3% between two processes, because the hits of Python's caches depend on
addresses. So each process trains twice, the second time with the probe taken out, and stock
torchrun shows what that ratio is when there is no probe to take out.
"""

import copy
import gc
import inspect
import logging
import os
import re
import shutil
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import fresh_cluster, row, spread, start, verdict
from ft_profiling.worker import attachment

STEPS, WARM_UP, SEEDS = 400, 40, 3
LAYERS, BATCH_SIZE = 4, 32
# Two C functions that nothing else calls here mark where the count begins and ends.
CALLGRIND = [
    "--tool=callgrind",
    "--instr-atstart=no",
    "--separate-threads=yes",  # it slows the job so much that the agent asks for stacks
    "--zero-before=getpgrp",
    "--dump-before=getsid",
]


def train(folder, true_step_us, splitting):
    """A small model, a DataLoader, logging, and a copy of the weights at each step.

    Without `true_step_us` it is not under valgrind, and prints that figure.
    """
    import torch

    torch.distributed.init_process_group("gloo")
    torch.manual_seed(0)
    logging.basicConfig(filename=f"{folder}/train.log", level=logging.INFO)
    hidden = [
        part for _ in range(LAYERS - 1) for part in (torch.nn.Linear(16, 16), torch.nn.ReLU())
    ]
    model = torch.nn.Sequential(*hidden, torch.nn.Linear(16, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    count = BATCH_SIZE * (STEPS + WARM_UP) * 2
    samples = [{"x": torch.randn(16), "y": torch.randn(1)} for _ in range(count)]
    for index, batch in enumerate(torch.utils.data.DataLoader(samples, BATCH_SIZE)):
        step = index % (WARM_UP + STEPS) - WARM_UP
        if index == 1 and true_step_us:  # sooner, torch's imports would take minutes
            subprocess.run(["callgrind_control", "--instr=on", str(os.getpid())], check=True)
        if index == WARM_UP + STEPS:
            os.getsid(0)
            take_the_probe_out()
        if step == 2 - WARM_UP:
            gc.collect()  # or a full collection falls inside the count by chance
        if step == -20:
            began = time.thread_time()
        if index == 2 and attachment.progress:
            split_as_at_full_speed(true_step_us / 1e6, splitting)
        if index == WARM_UP - 5 and attachment.progress:
            slowed = (time.thread_time() - began) / 15 / (true_step_us / 1e6)
            sys.modules["ft_profiling.worker.progress"].READ_EVERY_S *= slowed  # as for the splits
        if step == STEPS - 1 and not true_step_us:
            print(f"step: {1e6 * (time.thread_time() - began) / (STEPS + 19):.0f}", flush=True)
            os._exit(0)
        if step == 0:
            os.getpgrp()
        loss = torch.nn.functional.mse_loss(model(batch["x"]), batch["y"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        copy.deepcopy(model.state_dict())
        logging.info("step %d: loss %.4f", step, loss.item())
    os.getsid(0)
    os._exit(0)


def split_as_at_full_speed(step_s, splitting):
    """The probe splits a few steps a second, and valgrind makes each step far longer."""
    splits, progress = sys.modules["ft_profiling.worker.splits"], attachment.progress
    began = time.monotonic()
    splits.FIRST_STEPS, splits.monotonic = 0, lambda: began + step_s * progress.count
    if not splitting:
        progress.split.__self__.stop()


def true_step_us():
    with fresh_cluster() as cluster:
        program = ["-m", __spec__.name, cluster.state, 0, 0]
        agent = start(cluster, program, False, workers=1, PYTHONPATH=os.getcwd())
        assert agent.wait() == 0, agent.output
        return int(re.search(r"step: (\d+)", agent.output)[1])


def take_the_probe_out():
    if attachment.progress:
        attachment.progress.split.__self__.stop()
    sys.modules["torch.optim.optimizer"]._global_optimizer_post_hooks.clear()
    gc.callbacks.clear()
    logging.LogRecord.__init__ = inspect.unwrap(logging.LogRecord.__init__)


def instructions(profiled, splitting, seed, step_us):
    with fresh_cluster() as cluster:
        counts = cluster.root / "counts"
        valgrind = [
            "--max-restarts=0",
            "--no-python",
            "valgrind",
            *CALLGRIND,
            f"--callgrind-out-file={counts}",
        ]
        program = [*valgrind, sys.executable, "-m", __spec__.name, cluster.state]
        program += [step_us, splitting]
        env = {"PYTHONHASHSEED": seed, "PYTHONPATH": os.getcwd()}
        agent = start(cluster, program, profiled, workers=1, **env)
        assert agent.process.wait() == 0, agent.output
        if profiled:
            assert cluster.report().nodes[0].step == STEPS + WARM_UP
        dumps = (counts.with_suffix(f".{part}-01").read_text() for part in (1, 2))
        return [int(re.search(r"^totals: (\d+)", dump, re.MULTILINE)[1]) for dump in dumps]


def main():
    print(f"A Python-heavy loop: {LAYERS} layers, batches of {BATCH_SIZE}")
    step_us = true_step_us()
    row("a stock step", f"{step_us / 1000:.2f} ms")
    with ThreadPoolExecutor(2) as both:
        runs = [
            [both.submit(instructions, *kind, seed, step_us) for seed in range(SEEDS)]
            for kind in ((0, 0), (1, 0), (1, 1))
        ]
    stock, unsplit, whole = ([run.result() for run in kind] for kind in runs)
    row("instructions in a stock step", spread([it[0] / STEPS for it in stock], "million", 1e-6))
    usual = statistics.fmean(first / second for first, second in stock)
    for name, counts, target in (("no step is split", unsplit, 0.002), ("all is on", whole, 0.003)):
        added = [first / second / usual - 1 for first, second in counts]
        row(f"added by the probe when {name}", spread(added, "%", 100, 3))
        verdict(f"under {target:.1%}", statistics.median(added) < target)


if __name__ == "__main__":
    if sys.argv[1:]:
        train(sys.argv[1], *map(int, sys.argv[2:]))
    elif not shutil.which("valgrind"):
        print("The cost to a training loop is not measured: it needs valgrind\n")
    else:
        main()
