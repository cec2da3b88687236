"""torch.distributed.elastic.metrics, which has no labels: the kind and phase are in the name."""

import sys
from typing import Any

from ft_profiling.exporters.telemetry import Batch

_GROUP = "torchelastic"  # the agent's own, so whichever handler gets those metrics gets ours


def configured_stream() -> Any:
    """None unless the user has a handler. One who has, has imported the module, so we never do."""
    api = sys.modules.get("torch.distributed.elastic.metrics.api")
    stream = api.getStream(_GROUP) if api and hasattr(api, "getStream") else None
    return stream if api and stream and type(stream.handler) is not api.NullMetricHandler else None


class ElasticMetrics:
    def __init__(self, stem: object, warn: object) -> None:
        self._counted = 0

    def send(self, batch: Batch) -> None:
        stream = configured_stream()
        if stream is None:
            return
        for _, view in batch.cycles:
            cycle = view.cycle
            stream.add_value(f"ft.{cycle.kind}.duration.ms", round(cycle.length_s * 1000))
            for phase, seconds in cycle.phases_s.items():
                if seconds is not None:
                    stream.add_value(f"ft.{cycle.kind}.{phase}.duration.ms", round(seconds * 1000))
        if totals := batch.totals:
            while self._counted < totals.restarts:
                self._counted += 1
                stream.add_value("ft.restarts", 1)
            if totals.lost_s is not None:
                stream.add_value("ft.lost.ms", round(totals.lost_s * 1000))
            for share, spent in (totals.seconds or {}).items():
                stream.add_value(f"ft.time.{share}.ms", round(spent * 1000))
            if totals.goodput is not None:
                stream.add_value("ft.goodput", totals.goodput)

    def close(self) -> None:
        """The handler is the user's."""


open_backend = ElasticMetrics
