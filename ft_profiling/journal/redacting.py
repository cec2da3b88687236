"""Which parts of a record hold a job's own text, and so perhaps its secrets."""

from typing import Any

from msgspec import Struct

from ft_profiling.journal import records
from ft_profiling.model.redaction import redact

_FREE_TEXT: dict[type, tuple[str, ...]] = {
    records.FailureRecord: ("message", "traceback", "printed"),
    records.StallRecord: ("stacks", "ranks"),
    records.StalledRank: ("error", "where", "phase"),
    records.InitializationRecord: ("names",),
    records.SaveRecord: ("path", "spare", "gone", "vacated", "parts", "weights"),
    records.LoadRecord: ("path", "predecessor"),
    records.LastToExitRecord: ("where",),
    records.SideWorkRecord: ("name",),
    records.SpanStarted: ("name",),
    records.MachineRecord: ("text",),
    records.WarningRecord: ("text",),
}


def redact_record(record: Struct | None) -> None:
    for name in _FREE_TEXT.get(type(record), ()):
        setattr(record, name, _redacted(getattr(record, name)))


def _redacted(value: Any) -> Any:
    if isinstance(value, str):
        return redact(value)
    if isinstance(value, list):
        return list(map(_redacted, value))
    redact_record(value)
    return value
