"""A launcher's calls, turned into records. A bad value costs a warning and that value only."""

import operator
from collections.abc import Callable
from typing import Any

from ft_profiling.journal import records
from ft_profiling.model.events import NAME_LIMIT, ProfilingEvent, shorten, signal_name
from ft_profiling.recording.recording import Recording
from ft_profiling.settings import identifier

_EVENTS = {event.value: records.KINDS[event.value] for event in ProfilingEvent}
_BETWEEN_ATTEMPTS = (records.WorkerTerminated, records.RendezvousCompleted)
_OF_THE_EVENT = ("node_id", "group_rank", "round", "world_size")
_OF_THE_FAILURE = ("failed_rank", "failed_at", "exit_code", "signal", "message", "traceback")
_FIELDS = {"node_id": "node", "failed_rank": "rank", "failed_at": "at"}  # where named otherwise


def event(
    recording: Recording, at: float, which: Any, failure: tuple[Any, ...], *about: Any
) -> None:
    """`failure` is empty if the call gave no details of one."""
    name = getattr(which, "_value_", which)  # NVRx's own enumeration has the same values
    if not isinstance(name, str) or name not in _EVENTS:
        recording.warn(f"{shorten(repr(which), NAME_LIMIT)} is not a ProfilingEvent; ignored.")
        return
    kind, fields = _EVENTS[name], _usable(recording, _OF_THE_EVENT, about)
    recording.steps.flush()
    if kind is records.FailureDetected and failure:
        facts = _usable(recording, _OF_THE_FAILURE, failure)
        recording.write(records.FailureRecord(at, type="unknown", node=fields.get("node"), **facts))
    recording.write(kind(at, **fields))
    if kind in _BETWEEN_ATTEMPTS and recording.is_primary(fields.get("node")):
        recording.steps.restart(None, "script", leads=not fields.get("group_rank"))


def step(recording: Recording, at: float, number: Any) -> None:
    if (checked := _checked(recording, "step", number)) is not None:
        recording.steps.add(checked, at)
        recording.steps.flush(everything=False)


def span_started(recording: Recording, at: float, span_id: int, name: Any) -> None:
    label = _checked(recording, "span name", name) or "unnamed"
    recording.write(records.SpanStarted(at, span_id, label))


def span_ended(recording: Recording, at: float, span_id: int) -> None:
    recording.write(records.SpanEnded(at, span_id))


def _usable(
    recording: Recording, names: tuple[str, ...], values: tuple[Any, ...]
) -> dict[str, Any]:
    return {
        _FIELDS.get(name, name): checked
        for name, value in zip(names, values, strict=True)
        if value is not None and (checked := _checked(recording, name, value)) is not None
    }


def _checked(recording: Recording, name: str, value: Any) -> Any:
    try:
        convert: Callable[[Any], Any] = _CONVERTERS.get(name, _whole)
        return convert(value)
    except Exception:
        recording.warn(f"This {type(value).__name__} cannot be used as {name}; it was left out.")
        return None


def _whole(value: Any) -> int:
    number = int(value if isinstance(value, str) else operator.index(value))
    if abs(number) >= records.LARGEST:
        raise ValueError(number)
    return number


def _moment(value: Any) -> float:
    if not abs(value) < records.LATEST:
        raise ValueError(value)
    return float(value)


def _signal(value: Any) -> str:
    if not isinstance(value, str) or value.lstrip("-").isdecimal():
        return signal_name(abs(_whole(value)))
    return "SIG" + shorten(value, NAME_LIMIT).upper().removeprefix("SIG")


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "node_id": identifier,
    "span name": identifier,
    "failed_at": _moment,
    "signal": _signal,
    "message": str,
    "traceback": str,
}
