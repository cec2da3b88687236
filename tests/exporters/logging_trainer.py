"""Logs the job's metrics, and crashes once. Its argument is a state folder."""

import json
import math
import os
import sys
import time
from pathlib import Path

import torch
from torchmetrics import MeanMetric, MetricCollection

import ft_profiling
from ft_profiling.torchmetrics import FaultToleranceMetrics

state = Path(sys.argv[1])
touched = []
sys.addaudithook(lambda event, words: touched.append(str(words[0])) if event == "open" else None)
metrics = MetricCollection({"loss": MeanMetric(), "job": FaultToleranceMetrics()})


def compute():
    metrics.update(torch.tensor(1.0))
    return {name: float(value) for name, value in metrics.compute().items()}


first = latest = compute()
step = 0
while step < 5 or math.isnan(latest["goodput"]) or not latest["goodput"]:
    step += 1
    time.sleep(0.05)
    ft_profiling.step(step)
    latest = compute()
with (state / "logged").open("a") as log:
    print(json.dumps({"first": first, "latest": latest, "touched": touched}), file=log)
if not (state / "crashed").exists():
    (state / "crashed").touch()
    os._exit(1)
