"""What the probe costs a whole training loop that is heavy in Python, in instructions.

Times on a virtual core wander by far more than the 0.2% that is to be shown, so callgrind counts.
"""

import copy
import logging
import os
import re
import shutil
import statistics
import sys

from benchmarks.figures import fresh_cluster, row, spread, start, verdict

STEPS, WARM_UP, PAIRS = 300, 20, 3
# Two C functions that nothing else calls here mark where the count begins and ends.
CALLGRIND = ["--tool=callgrind", "--zero-before=getpgrp", "--dump-before=getsid"]


def train(folder):
    """A small model, a DataLoader, logging, a copy of the weights at each step, and checkpoints."""
    import torch

    torch.manual_seed(0)
    logging.basicConfig(filename=f"{folder}/train.log", level=logging.INFO)
    model = torch.nn.Sequential(torch.nn.Linear(16, 32), torch.nn.ReLU(), torch.nn.Linear(32, 1))
    optimizer = torch.optim.AdamW(model.parameters())
    samples = [{"x": torch.randn(16), "y": torch.randn(1)} for _ in range(8 * (STEPS + WARM_UP))]
    for step, batch in enumerate(torch.utils.data.DataLoader(samples, batch_size=8)):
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


def instructions(profiled, seed):
    with fresh_cluster() as cluster:
        counts = cluster.root / "counts"
        valgrind = ["--no-python", "valgrind", *CALLGRIND, f"--callgrind-out-file={counts}"]
        program = [*valgrind, sys.executable, "-m", __spec__.name, cluster.state]
        env = {"PYTHONHASHSEED": seed, "PYTHONPATH": os.getcwd()}
        agent = start(cluster, program, profiled, workers=1, **env)
        assert agent.process.wait() == 0, agent.output
        if profiled:
            assert cluster.report().nodes[0].step == STEPS + WARM_UP
        return int(re.search(r"summary: (\d+)", counts.with_suffix(".1").read_text())[1])


def main():
    print(f"A training loop that is heavy in Python: instructions in {STEPS} steps")
    if not shutil.which("valgrind"):
        print("  not measured: needs valgrind\n")
        return
    pairs = [(instructions(False, seed), instructions(True, seed)) for seed in range(PAIRS)]
    added = [ours / stock - 1 for stock, ours in pairs]
    row("a step under stock torchrun", spread([it / STEPS for it, _ in pairs], "million", 1e-6))
    row("added by the probe", spread(added, "%", 100, 3))
    verdict("under 0.2%", statistics.median(added) < 0.002)


if __name__ == "__main__":
    train(sys.argv[1]) if sys.argv[1:] else main()
