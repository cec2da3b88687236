"""Logs the job's metrics through Lightning, and crashes once. Its argument is a state folder."""

import os
import sys
import time
from pathlib import Path

import lightning
import torch
from lightning.pytorch.loggers import CSVLogger

from ft_profiling.torchmetrics import FaultToleranceMetrics

state = Path(sys.argv[1])


class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(4, 1)
        self.job = FaultToleranceMetrics()
        self.restarts = FaultToleranceMetrics("restarts")

    def training_step(self, batch, index):
        if index == 10 and not (state / "crashed").exists():
            (state / "crashed").touch()
            os._exit(1)
        time.sleep(0.05)
        self.log_dict(self.job.compute())
        self.log("restarts_by_epoch", self.restarts, on_step=False, on_epoch=True)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.01)


trainer = lightning.Trainer(
    max_epochs=1,
    accelerator="cpu",
    logger=CSVLogger(state, version="last"),
    log_every_n_steps=1,
    enable_checkpointing=False,
)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(100, 4)))
