"""Records in, histories out. The live profiler and the readers of files all come through here."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from sys import intern
from typing import Any

from ft_profiling.history import NodeHistory, Span
from ft_profiling.journal import Record
from ft_profiling.journal.facts import FACTS
from ft_profiling.journal.fields import LATEST, moment, text, whole
from ft_profiling.journal.lifecycle import LIFECYCLE, describe_round

MALFORMED = (KeyError, TypeError, ValueError, AttributeError, IndexError, OverflowError)
_OUTCOMES = ("succeeded", "failed", "interrupted")
_DROPPED = "were dropped because a queue was full."
_TEXT_SETTINGS = ("backend", "endpoint", "run_id", "entrypoint")
_NUMBER_SETTINGS = (
    "min_nodes",
    "max_nodes",
    "max_restarts",
    "monitor_interval",
    "last_call_timeout",
)


class Fold:
    """The histories of one journal's participants, as far as its records have been added."""

    def __init__(self, header: Record) -> None:
        started_at = moment(header["started_at"])
        self._own_id: str = intern(header["node"])
        # Records that name no node go to the first participant that had a lifecycle event.
        self.primary = NodeHistory(
            id=self._own_id,
            source=intern(header["journal"]),
            started_at=started_at,
            last_seen=started_at,
            host=text(header.get("host")),
            job_id=text(header.get("job_id")),
            own_launch=intern(header["launch"]),
            slurm_job=text(header.get("slurm_job")),
            slurm_restarts=whole(header.get("slurm_restarts")) or 0,
        )
        self._participants: dict[str, NodeHistory] = {}
        self._open_spans: dict[Any, Span] = {}
        self.unreadable = 0

    def histories(self) -> list[NodeHistory]:
        nodes = list(self._participants.values()) or [self.primary]
        for node in nodes:
            for shared in ("started_at", "last_seen", "ended_at", "outcome", "agreed_launch"):
                setattr(node, shared, getattr(self.primary, shared))
        return nodes

    def participant(self, name: str | None) -> NodeHistory:
        name = self._own_id if name is None else name
        node = self._participants.get(name)
        if node is None:
            if self._participants:
                node = replace(self.primary, attempts=[], spans=[], resources={}, warnings=[])
            else:
                node = self.primary
            node.id = intern(name)
            self._participants[name] = node
        return node

    def add(self, records: Iterable[Record]) -> None:
        """Unknown kinds and fields are passed over; malformed records are counted."""
        primary, participant = self.primary, self.participant
        latest = primary.last_seen
        for record in records:
            try:
                kind, at = record["k"], record["t"]
                if not -LATEST < at < LATEST:
                    raise ValueError(at)
                if event := LIFECYCLE.get(kind):
                    attempt = event(participant(record.get("node")), at, record)
                    if len(record) > 2:
                        describe_round(attempt, record)
                elif fact := FACTS.get(kind):
                    fact(participant(record["node"]) if "node" in record else primary, at, record)
                elif note := _ABOUT_THE_JOURNAL.get(kind):
                    note(self, at, record)
                if at > latest:
                    latest = at
            except MALFORMED:
                self.unreadable += 1
        primary.last_seen = latest

    def _settings(self, at: float, record: Record) -> None:
        settings = self.primary.settings
        settings.update({name: text(record[name]) for name in _TEXT_SETTINGS if name in record})
        settings.update({name: moment(record[name]) for name in _NUMBER_SETTINGS if name in record})
        if "process_started_at" in record:
            began = moment(record["process_started_at"])
            self.primary.started_at = min(self.primary.started_at, began)

    def _launch(self, at: float, record: Record) -> None:
        self.primary.agreed_launch = intern(record["id"])

    def _span_started(self, at: float, record: Record) -> None:
        span = self._open_spans[record["id"]] = Span(intern(record["name"]), at)
        self.primary.spans.append(span)

    def _span_ended(self, at: float, record: Record) -> None:
        if span := self._open_spans.pop(record["id"], None):
            span.end = at

    def _warning(self, at: float, record: Record) -> None:
        self.primary.warn(intern(record["text"]))

    def _dropped(self, at: float, record: Record) -> None:
        """Each such record holds the count so far."""
        warnings = self.primary.warnings
        warnings[:] = [text for text in warnings if not text.endswith(_DROPPED)]
        warnings.append(f"{whole(record['count'])} record(s) of {self.primary.id} {_DROPPED}")

    def _end(self, at: float, record: Record) -> None:
        outcome = record["outcome"]
        self.primary.ended_at = max(at, self.primary.started_at)
        self.primary.outcome = outcome if outcome in _OUTCOMES else "unknown"


_ABOUT_THE_JOURNAL: dict[str, Callable[[Fold, float, Record], None]] = {
    "settings": Fold._settings,
    "launch": Fold._launch,
    "span_started": Fold._span_started,
    "span_ended": Fold._span_ended,
    "warning": Fold._warning,
    "dropped": Fold._dropped,
    "end": Fold._end,
}
