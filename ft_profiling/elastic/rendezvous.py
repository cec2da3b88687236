"""What we read from a rendezvous handler, and the one key that we put into its store."""

import contextlib
import threading
from typing import Any

from ft_profiling.elastic.tracker import Tracker

_AGREE_BY_EXIT_S = 0.5


def settings_from_parameters(parameters: Any) -> dict[str, Any]:
    return {
        "backend": str(parameters.backend),
        "endpoint": str(parameters.endpoint).rpartition("@")[2],  # without any password
        "run_id": str(parameters.run_id),
        "min_nodes": int(parameters.min_nodes),
        "max_nodes": int(parameters.max_nodes),
    }


def settings_from_handler(handler: Any) -> dict[str, Any]:
    """Only a dynamic handler has more than a name."""
    settings: dict[str, Any] = {"backend": str(handler.get_backend())}
    with contextlib.suppress(AttributeError):
        settings["max_nodes"] = int(getattr(handler, "_settings", handler).max_nodes)
        settings["last_call_timeout"] = handler._settings.timeout.last_call.total_seconds()
    return settings


def round_of(handler: Any) -> int | None:
    """The one number that all nodes share. Their restart counts differ."""
    try:
        return int(handler._state_holder.state.round)
    except AttributeError:
        return None


def agree_on_launch(tracker: Tracker, handler: Any, round_store: Any) -> None:
    """The first agent's id wins. The handler's own store outlasts a round, for late joiners."""
    recorder = tracker.recorder
    stores = [getattr(handler, "_store", None) or round_store]
    key = f"ft_profiling/{handler.get_run_id()}/launch"

    def agree() -> None:
        # Without an answer the analysis joins nodes by endpoint and time.
        with contextlib.suppress(Exception):
            agreed = stores.pop().compare_set(key, "", recorder.header["launch"])
            tracker.record("launch", id=bytes(agreed).decode())

    def start(at: float) -> None:
        thread = threading.Thread(target=agree, name="ft_profiling-launch", daemon=True)
        thread.start()
        recorder.finishers.append(lambda at: thread.join(_AGREE_BY_EXIT_S))

    tracker.later(start)
