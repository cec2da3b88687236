"""What the probe costs a whole training loop that is heavy in Python, in instructions.

Times on a virtual core wander by far more than the 0.2% that is to be shown, so callgrind counts.
"""

import copy
import gc
import logging
import os
import re
import shutil
import statistics
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

from benchmarks.figures import fresh_cluster, row, spread, start, verdict

STEPS, WARM_UP, PAIRS = 200, 40, 3
MODELS = {"a small": (4, 32), "the smallest": (2, 8)}  # layers, and samples in a batch
# Two C functions that nothing else calls here mark where the count begins and ends.
CALLGRIND = [
    "--tool=callgrind",
    "--instr-atstart=no",
    "--zero-before=getpgrp",
    "--dump-before=getsid",
]
# What they cost depends on the heap's state, and differs by 0.5% between two runs of one program.
ALLOCATORS = re.compile(r"malloc\.c:|arena\.c:|:_PyObject_(Malloc|Free)|:(malloc|free|_int_\w+)\b")


def train(folder, layers, batch_size):
    """A small model, a DataLoader, logging, a copy of the weights at each step, and checkpoints."""
    import torch

    torch.distributed.init_process_group("gloo")
    torch.manual_seed(0)
    logging.basicConfig(filename=f"{folder}/train.log", level=logging.INFO)
    hidden = [
        part for _ in range(layers - 1) for part in (torch.nn.Linear(16, 16), torch.nn.ReLU())
    ]
    model = torch.nn.Sequential(*hidden, torch.nn.Linear(16, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    count = batch_size * (STEPS + WARM_UP)
    samples = [{"x": torch.randn(16), "y": torch.randn(1)} for _ in range(count)]
    for step, batch in enumerate(torch.utils.data.DataLoader(samples, batch_size)):
        if step == 1:  # not sooner, which would make torch's imports take minutes
            subprocess.run(["callgrind_control", "--instr=on", str(os.getpid())], check=True)
        if step == 2:
            gc.collect()  # or a full collection falls inside the count by chance
        if step == WARM_UP:
            os.getpgrp()
        loss = torch.nn.functional.mse_loss(model(batch["x"]), batch["y"])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        weights = copy.deepcopy(model.state_dict())
        logging.info("step %d: loss %.4f", step, loss.item())
        if step % 100 == 99:
            torch.save(weights, f"{folder}/model.pt")
    os.getsid(0)
    os._exit(0)


def instructions(profiled, seed, model):
    with fresh_cluster() as cluster:
        counts = cluster.root / "counts"
        valgrind = ["--no-python", "valgrind", *CALLGRIND, f"--callgrind-out-file={counts}"]
        program = [*valgrind, sys.executable, "-m", __spec__.name, cluster.state, *model]
        env = {"PYTHONHASHSEED": seed, "PYTHONPATH": os.getcwd()}
        agent = start(cluster, program, profiled, workers=1, **env)
        assert agent.process.wait() == 0, agent.output
        if profiled:
            assert cluster.report().nodes[0].step == STEPS + WARM_UP
        return with_and_without_allocators(counts.with_suffix(".1"))


def with_and_without_allocators(counts):
    table = subprocess.check_output(["callgrind_annotate", "--threshold=100", "--auto=no", counts])
    rows = re.findall(r"^ *([\d,]+) \(.{6}\)  (.*)", table.decode(), re.MULTILINE)
    total, *functions = ((int(count.replace(",", "")), name) for count, name in rows)
    return total[0], total[0] - sum(count for count, name in functions if ALLOCATORS.search(name))


def measure(name):
    layers, batch_size = model = MODELS[name]
    print(f"A Python-heavy loop with {name} model: {layers} layers, batches of {batch_size}")
    with ThreadPoolExecutor(2) as both:
        runs = [
            [both.submit(instructions, it, seed, model) for it in (0, 1)] for seed in range(PAIRS)
        ]
    pairs = [(stock.result(), ours.result()) for stock, ours in runs]
    whole, steady = ([ours[part] / stock[part] - 1 for stock, ours in pairs] for part in (0, 1))
    row("instructions in a stock step", spread([it[0] / STEPS for it, _ in pairs], "million", 1e-6))
    row("added by the probe", spread(whole, "%", 100, 3))
    row("added, leaving out the memory allocators on both sides", spread(steady, "%", 100, 3))
    row(
        "the same, in instructions a step",
        spread([(b[1] - a[1]) / STEPS for a, b in pairs], "", 1, 0),
    )
    verdict("under 0.2%", max(statistics.median(whole), statistics.median(steady)) < 0.002)


if __name__ == "__main__":
    if sys.argv[1:]:
        train(sys.argv[1], *map(int, sys.argv[2:]))
    elif not shutil.which("valgrind"):
        print("The cost to a training loop is not measured: it needs valgrind\n")
    else:
        for name in MODELS:
            measure(name)
