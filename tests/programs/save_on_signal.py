"""Saves and exits with $EXIT on SIGUSR1 or SIGTERM, and resumes from that save.

It takes the options of trainer.py. Only with $TORCH does it save where a later launch is known to
load; otherwise it needs no torch, and starts at once.
"""

import os
import signal
import sys
import time

from trainer import Trainer, options

import ft_profiling

trainer, asked = Trainer(options()), []
path = trainer.given.state / "checkpoint.pt"
step = 0
if "TORCH" in os.environ:
    import torch

    step = torch.load(path)["step"] if path.exists() else 0
elif trainer.checkpoint.exists():
    step = int(trainer.checkpoint.read_text())


def note(number, frame):
    trainer.tell("signal")
    asked.append(number)


for number in (signal.SIGUSR1, signal.SIGTERM):
    signal.signal(number, note)
    assert signal.signal(number, note) is signal.getsignal(number) is note
trainer.tell("started")
while trainer.goes_on(step):
    step += 1
    trainer.misbehave(step)
    trainer.compute()
    ft_profiling.step(step)
    trainer.tell("step", step=step)
    if asked and "TORCH" in os.environ:
        time.sleep(trainer.given.save_s)
        torch.save({"step": step}, path)
    elif asked and trainer.rank == 0:
        trainer.save(step)
    if asked and "EXIT" in os.environ:
        sys.exit(int(os.environ["EXIT"]))
    asked.clear()
trainer.save(step)
