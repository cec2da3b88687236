"""The job's restarts, time lost and goodput, for training code to log."""

import functools
import math
from typing import Any

import torch

from ft_profiling.worker.totals import NAMES, Subscription

try:
    from torchmetrics import Metric
except ImportError as error:
    raise ImportError(
        "FaultToleranceMetrics needs torchmetrics: pip install torchmetrics"
    ) from error

__all__ = ["FaultToleranceMetrics"]

# Kept out of the metric, which is copied and pickled into other processes and later attempts.
_subscription = functools.cache(Subscription)


class FaultToleranceMetrics(Metric):
    """Computes a dictionary of `restarts`, `lost_s` and `goodput`, or only the one named.

    The values come from this node's agent. What is not known is NaN, as is everything outside a
    profiled job. The metric has no state and runs no collective, so any one rank may use it.
    """

    is_differentiable = False
    full_state_update = False

    def __init__(self, name: str | None = None, **options: Any) -> None:
        if name is not None and name not in NAMES:
            raise ValueError(f"name must be one of {', '.join(NAMES)}, not {name!r}")
        super().__init__(**{**options, "sync_on_compute": False, "compute_with_cache": False})
        self._name = name
        _subscription()

    @property
    def update_called(self) -> bool:
        """There is nothing to update, so `compute` need not warn that it came first."""
        return True

    def update(self, *args: Any, **kwargs: Any) -> None:
        """Takes and ignores whatever a MetricCollection passes to its members."""

    def compute(self) -> dict[str, torch.Tensor] | torch.Tensor:
        values = {
            name: torch.tensor(
                math.nan if value is None else value, dtype=torch.float32, device="cpu"
            )
            for name, value in _subscription().latest().items()
        }
        return values if self._name is None else values[self._name]
