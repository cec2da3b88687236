"""torchft's replica groups. A step is a commit, under LocalSGD and DiLoCo too.

What is not committed shows as a longer step, and the local steps before a healing as part of it.
"""

from __future__ import annotations

import os
from time import monotonic
from typing import Any

from ft_profiling.worker import attachment, optimizers, phases
from ft_profiling.worker.trainers.hooks import after, count_step


def _created(manager: Any, *more: Any, lighthouse_addr: str | None = None, **named: Any) -> None:
    if progress := attachment.enlisted or attachment.enlist():
        optimizers.leave_to_a_trainer(True)
        lighthouse = lighthouse_addr or os.environ.get("TORCHFT_LIGHTHOUSE", "")
        name = getattr(manager, "_replica_id", None) or ""
        progress.note({"lighthouse": str(lighthouse), "replica": str(name)})


def _voted(manager: Any, *more: Any, **named: Any) -> None:
    if not getattr(manager, "_commit_failures", 0):
        count_step(manager.current_step(), by_an_engine=True)


def _as_a_part(name: str) -> Any:
    """Of initialization. These run on a thread of torchft's, where no phase counts."""

    def wrap(function: Any) -> Any:
        def timed(*args: Any, **kwargs: Any) -> Any:
            progress = attachment.progress
            part = progress and phases.begin_part(progress, name, monotonic())
            try:
                return function(*args, **kwargs)
            finally:
                if progress and part:
                    progress.note({"part": part, "end": monotonic()})

        return timed

    return wrap


WRAPPED = {
    "torchft.manager": {
        "Manager.__init__": after(_created),
        "Manager._async_quorum": _as_a_part("quorum"),
        "Manager.should_commit": after(_voted),
    },
    "torchft.checkpointing.http_transport": {
        "HTTPTransport.recv_checkpoint": _as_a_part("transfer")
    },
    "torchft.checkpointing.pg_transport": {"PGTransport.recv_checkpoint": _as_a_part("transfer")},
}
