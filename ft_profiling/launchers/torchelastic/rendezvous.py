"""What we read from a rendezvous handler, and the one key that we put into its store."""

import contextlib
import time
from concurrent.futures import Future
from typing import Any

from ft_profiling.journal.records import LaunchRecord, SettingsRecord
from ft_profiling.recording.recorder import Recorder
from ft_profiling.recording.recording import Observer, Recording
from ft_profiling.system.sidecar import Executor, result_of

_AGREE_BY_EXIT_S = 0.5


def settings_from_parameters(at: float, parameters: Any) -> SettingsRecord:
    return SettingsRecord(
        at,
        backend=str(parameters.backend),
        endpoint=str(parameters.endpoint).rpartition("@")[2],  # without any password
        run_id=str(parameters.run_id),
        min_nodes=int(parameters.min_nodes),
        max_nodes=int(parameters.max_nodes),
    )


def settings_from_handler(at: float, handler: Any) -> SettingsRecord:
    """Only a dynamic handler has more than a name."""
    settings = SettingsRecord(at, backend=str(handler.get_backend()))
    with contextlib.suppress(AttributeError):
        settings.max_nodes = int(getattr(handler, "_settings", handler).max_nodes)
        settings.last_call_timeout = handler._settings.timeout.last_call.total_seconds()
    with contextlib.suppress(AttributeError):
        settings.shares_store = bool(handler.use_agent_store)
    return settings


def round_of(handler: Any) -> int | None:
    """The one number that all nodes share. Their restart counts differ."""
    with contextlib.suppress(AttributeError):
        return int(handler._state_holder.state.round)
    with contextlib.suppress(AttributeError, TypeError):
        return int(handler.round())  # NVRx's
    return None


class LaunchAgreement(Observer):
    """The first agent's id wins. Without one, the analysis joins nodes by endpoint and time."""

    _agreeing: Future[None]

    def __init__(self, recorder: Recorder, handler: Any, round_store: Any) -> None:
        self._recorder = recorder
        # The handler's own store outlasts a round, for late joiners.
        self._stores = [getattr(handler, "_store", None) or round_store]
        self._key = f"ft_profiling/{handler.get_run_id()}/launch"

    def begin(self, recording: Recording, at: float) -> None:
        self._agreeing = Executor().submit(self._agree, recording.node.own_launch)
        recording.observe(self)

    def _agree(self, proposal: str) -> None:
        agreed = self._stores.pop().compare_set(self._key, "", proposal)
        self._recorder.record(LaunchRecord(self._recorder.now(), bytes(agreed).decode()))

    def finish(self, at: float) -> None:
        result_of(self._agreeing, time.monotonic() + _AGREE_BY_EXIT_S)
