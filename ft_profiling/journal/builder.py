"""Records in, histories out. The live profiler and the readers of files all come through here."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from msgspec import UNSET, structs

from ft_profiling.journal import records
from ft_profiling.journal.facts import FACTS
from ft_profiling.journal.lifecycle import LIFECYCLE, describe_round
from ft_profiling.journal.redacting import redact_record
from ft_profiling.model.history import LauncherSpan, NodeHistory
from ft_profiling.model.vocabulary import ENDINGS

_DROPPED = "were dropped because a queue was full."


class HistoryBuilder:
    """The histories of one journal's participants, as far as its records have been added."""

    def __init__(self, header: records.Header) -> None:
        self.header = header
        # Records that name no node go to the first participant that had a lifecycle event.
        self.primary = NodeHistory(
            id=header.node,
            source=header.journal,
            started_at=header.started_at,
            last_seen=header.started_at,
            host=header.host,
            job_id=header.job_id,
            own_launch=header.launch,
            slurm_job=header.slurm_job,
            slurm_restarts=header.slurm_restarts or 0,
            job_name=header.job_name,
            user=header.user,
            slurm_array=header.slurm_array,
        )
        self._participants: dict[str, NodeHistory] = {}
        self._open_spans: dict[Any, LauncherSpan] = {}
        self.unreadable = 0

    def histories(self) -> list[NodeHistory]:
        nodes = list(self._participants.values()) or [self.primary]
        for node in nodes:
            for shared in ("started_at", "last_seen", "ended_at", "outcome", "agreed_launch"):
                setattr(node, shared, getattr(self.primary, shared))
        return nodes

    def participant(self, name: str | None) -> NodeHistory:
        name = self.header.node if name is None else name
        node = self._participants.get(name)
        if node is None:
            if self._participants:
                node = replace(self.primary, attempts=[], spans=[], resources={}, warnings=[])
            else:
                node = self.primary
            node.id = name
            self._participants[name] = node
        return node

    def add(self, added: Iterable[Any]) -> None:
        """None stands for a damaged line, and is counted, as is a record that makes no sense."""
        primary, redacted = self.primary, self.header.redacted
        for record in added:
            try:
                if not redacted:
                    redact_record(record)
                if fact := FACTS.get(kind := type(record)):
                    fact(primary if record.node is None else self.participant(record.node), record)
                elif event := LIFECYCLE.get(kind):
                    describe_round(event(self.participant(record.node), record), record)
                else:
                    self._note(record)
                if record.t > primary.last_seen:
                    primary.last_seen = record.t
            except (TypeError, ValueError, IndexError, OverflowError):
                self.unreadable += 1

    def _note(self, record: records.Record | None) -> None:
        """Take in a record about the journal as a whole."""
        node = self.primary
        match record:
            case records.SettingsRecord():
                given = {k: v for k, v in structs.asdict(record).items() if v is not UNSET}
                began = given.pop("process_started_at", node.started_at)
                node.started_at = min(node.started_at, began)
                node.settings.update((k, v) for k, v in given.items() if k != "t")
            case records.LaunchRecord():
                node.agreed_launch = record.id
            case records.SpanStarted():
                self._open_spans[record.id] = started = LauncherSpan(record.name, record.t)
                node.spans.append(started)
            case records.SpanEnded() if span := self._open_spans.pop(record.id, None):
                span.end = record.t
            case records.WarningRecord():
                node.warn(record.text)
            case records.DroppedRecord():  # each holds the count so far
                node.warnings[:] = [text for text in node.warnings if not text.endswith(_DROPPED)]
                node.warnings.append(f"{record.count} record(s) of {node.id} {_DROPPED}")
            case records.EndRecord():
                node.ended_at = max(record.t, node.started_at)
                node.outcome = record.outcome if record.outcome in ENDINGS else "unknown"
            case None:
                raise ValueError("a damaged line")
