"""The script behind the journals in this folder: plain DDP on CPUs, with one staged fault.

It knows nothing of ft_profiling. Sleeps stand in for a large model and a large data set.
"""

import argparse
import json
import os
import signal
import time
from pathlib import Path

import torch
import torch.distributed as dist

STEP_S, SAVE_EVERY = 0.25, 100
CHECKPOINTS = Path("checkpoints")


class Samples(torch.utils.data.Dataset):
    def __init__(self, fault, steps):
        self.fault, self.rank = fault, dist.get_rank()
        self.lines = ['{"tokens": [1, 2, 3, 4]}'] * steps
        if fault == "corrupt_sample" and self.rank == 1:
            self.lines[460] = '{"tokens": [1, 2 3, 4]}'
        if fault == "slow_start":
            time.sleep(20)

    def __getitem__(self, index):
        if self.rank == 1 and self.fault == "stuck_read" and index == 240:
            time.sleep(3600)
        if self.rank == 1 and self.fault == "slow_read" and index >= 150:
            time.sleep(0.1)
        return torch.tensor(json.loads(self.lines[index])["tokens"], dtype=torch.float32)


def fail_once(fault, step):
    marker = Path(f"failed-at-{step}")
    if dist.get_rank() != 1 or marker.exists():
        return
    if (fault, step) in (("bad_gpu", 131), ("slow_start", 111), ("slow_start", 221)):
        marker.touch()
        os.kill(os.getpid(), signal.SIGSEGV)
    if (fault, step) == ("bad_gpu", 351):
        raise RuntimeError("CUDA error: uncorrectable ECC error encountered")


def train(fault, steps):
    dist.init_process_group("gloo")
    samples = Samples(fault, steps)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(4, 4))
    optimizer, done = torch.optim.Adam(model.parameters()), 0
    if saved := sorted(CHECKPOINTS.glob("step-*.pt")):
        weights, moments, done = torch.load(saved[-1], weights_only=True)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    loader = torch.utils.data.DataLoader(samples, sampler=range(done, steps))
    for step, batch in enumerate(loader, done + 1):
        fail_once(fault, step)
        time.sleep(STEP_S)
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()
        if step % SAVE_EVERY == 0 and dist.get_rank() == 0:
            CHECKPOINTS.mkdir(exist_ok=True)
            state = model.state_dict(), optimizer.state_dict(), step
            torch.save(state, CHECKPOINTS / f"step-{step}.pt")
    dist.destroy_process_group()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    faults = ("corrupt_sample", "bad_gpu", "stuck_read", "slow_read", "slow_start")
    parser.add_argument("--fault", choices=faults)
    parser.add_argument("--steps", type=int, default=500)
    train(**vars(parser.parse_args()))
