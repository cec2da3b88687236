"""The demo's training script: plain DDP with checkpoints, which knows nothing of the profiler."""

import os
import signal
import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist

STEPS = 90
CHECKPOINT_EVERY = 20
STEP_S = 0.1  # stands in for a large model's work


def fail_once(state: Path, rank: int, step: int) -> None:
    marker = state / f"failed-at-{step}"
    if (rank, step) not in ((1, 27), (0, 65)) or marker.exists():
        return
    marker.touch()
    if rank == 1:
        raise FloatingPointError(f"loss is NaN at step {step} (staged by the demo)")
    os.kill(os.getpid(), signal.SIGKILL)


def train(state: Path) -> None:
    dist.init_process_group("gloo")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(512, 512))
    optimizer = torch.optim.Adam(model.parameters())
    checkpoint, done = state / "checkpoint.pt", 0
    if checkpoint.exists():
        weights, moments, done = torch.load(checkpoint, weights_only=True)
        model.load_state_dict(weights)
        optimizer.load_state_dict(moments)
    for step in range(done + 1, STEPS + 1):
        fail_once(state, dist.get_rank(), step)
        time.sleep(STEP_S)
        optimizer.zero_grad()
        model(torch.randn(32, 512)).square().mean().backward()
        optimizer.step()
        if step % CHECKPOINT_EVERY == 0 and dist.get_rank() == 0:
            torch.save((model.state_dict(), optimizer.state_dict(), step), state / "new.pt")
            (state / "new.pt").replace(checkpoint)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    train(Path(sys.argv[1]))
    os._exit(0)  # gloo's teardown aborts now and then, which would be one failure more
