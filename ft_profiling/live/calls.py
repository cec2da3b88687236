"""A launcher's calls, turned into records. A bad value costs a warning and that value only."""

import operator
import re
from collections.abc import Callable
from typing import Any, TypeVar

from ft_profiling.events import (
    MESSAGE_LIMIT,
    NAME_LIMIT,
    TRACEBACK_LIMIT,
    ProfilingEvent,
    shorten,
    signal_name,
)
from ft_profiling.journal import Record, fields
from ft_profiling.live.recorder import Recorder

Value = TypeVar("Value")

_EVENTS = {event.value for event in ProfilingEvent}
_BETWEEN_ATTEMPTS = ("worker_terminated", "rendezvous_completed")
_EXCEPTION = re.compile(r"[\w.]+(Error|Exception|Interrupt)\b")


def event(
    recorder: Recorder,
    at: float,
    which: Any,
    node: Any,
    group_rank: Any,
    details: tuple[Any, ...],
    round: Any,
    world_size: Any,
) -> None:
    if recorder.hooked:
        return  # the agent's hooks record the same events
    kind = getattr(which, "_value_", which)  # NVRx's own enumeration has the same values
    if not isinstance(kind, str) or kind not in _EVENTS:
        recorder.warn(f"{shorten(repr(which), NAME_LIMIT)} is not a ProfilingEvent; ignored.")
        return
    name = None if node is None else _checked(recorder, "node_id", _name, node)
    about = {"node": name} if name else {}
    record: Record = {"t": at, "k": kind, **about}
    for key, value in (("group_rank", group_rank), ("round", round), ("world_size", world_size)):
        if value is not None:
            record[key] = _checked(recorder, key, _whole, value)
    recorder.write_steps(everything=True)
    if kind == "failure_detected" and any(detail is not None for detail in details):
        recorder.write({**_failure(recorder, at, *details), **about})
    recorder.write(record)
    if kind in _BETWEEN_ATTEMPTS and _about_primary(recorder, record):
        recorder.steps.restart(None, "script", leads=not record.get("group_rank"))


def _about_primary(recorder: Recorder, record: Record) -> bool:
    return record.get("node", recorder.header["node"]) == recorder.fold.primary.id


def _failure(recorder: Recorder, at: float, *details: Any) -> Record:
    checks: tuple[tuple[str, Callable[[Any], Any]], ...] = (
        ("failed_rank", _whole),
        ("failed_at", fields.moment),
        ("exit_code", _whole),
        ("signal", _signal),
        ("message", str),
        ("traceback", str),
    )
    rank, failed_at, exit_code, signal, message, traceback = (
        None if value is None else _checked(recorder, name, convert, value)
        for (name, convert), value in zip(checks, details, strict=True)
    )
    return failure_record(
        at,
        rank=rank,
        at=failed_at,
        exit_code=exit_code,
        signal=signal,
        message=message,
        traceback=traceback,
    )


def failure_record(noticed_at: float, **facts: Any) -> Record:
    """A negative exit code is a signal. Without a `type`, the facts decide it."""
    exit_code = facts.get("exit_code")
    if exit_code is not None and exit_code < 0:
        facts.update(exit_code=None, signal=facts.get("signal") or signal_name(-exit_code))
    for name, limit in (("message", MESSAGE_LIMIT), ("traceback", TRACEBACK_LIMIT)):
        facts[name] = shorten(facts.get(name) or "", limit) or None
    facts.setdefault("type", _failure_type(facts))
    known = {name: value for name, value in facts.items() if value is not None}
    return {"t": noticed_at, "k": "failure", **known}


def _failure_type(facts: Record) -> str:
    if facts.get("signal"):
        return "signal"
    if facts["traceback"] or _EXCEPTION.match(facts["message"] or ""):
        return "exception"
    if facts.get("exit_code") is not None:
        return "exit"
    return "exception" if facts["message"] else "unknown"


def step(recorder: Recorder, at: float, number: Any) -> None:
    checked = _checked(recorder, "step", _whole, number)
    if checked is not None and not recorder.hooked:
        recorder.steps.add(checked, at)
        recorder.write_steps(everything=False)


def span_started(recorder: Recorder, at: float, span_id: int, name: Any) -> None:
    label = _checked(recorder, "span name", _name, name) or "unnamed"
    recorder.write({"t": at, "k": "span_started", "id": span_id, "name": label})


def span_ended(recorder: Recorder, at: float, span_id: int) -> None:
    recorder.write({"t": at, "k": "span_ended", "id": span_id})


def _checked(
    recorder: Recorder, name: str, convert: Callable[[Any], Value], value: Any
) -> Value | None:
    try:
        return convert(value)
    except Exception:
        recorder.warn(f"This {type(value).__name__} cannot be used as {name}; it was left out.")
        return None


def _whole(value: Any) -> int:
    return fields.required_whole(int(value) if isinstance(value, str) else operator.index(value))


def _name(value: Any) -> str:
    return shorten(str(value), NAME_LIMIT)


def _signal(value: Any) -> str:
    if not isinstance(value, str) or value.lstrip("-").isdecimal():
        return signal_name(abs(_whole(value)))
    return "SIG" + _name(value).upper().removeprefix("SIG")
