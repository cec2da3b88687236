"""Records in, histories out. The live profiler and the readers of files all come through here."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from msgspec import UNSET, structs

from ft_profiling.journal import records
from ft_profiling.journal.facts import FACTS
from ft_profiling.journal.lifecycle import LIFECYCLE, describe_round
from ft_profiling.journal.redacting import redact_record
from ft_profiling.model.history import LauncherSpan, NodeHistory
from ft_profiling.model.quantities import counted
from ft_profiling.model.vocabulary import ENDINGS

_SHARED = ("started_at", "last_seen", "ended_at", "outcome", "agreed_launch", "alive", "settings")


@dataclass
class HistoryBuilder:
    """The histories of one journal's participants, as far as its records have been added."""

    header: records.Header
    primary: NodeHistory  # the first that had a lifecycle event; records that name none go to it
    named: bool = False
    others: dict[str, NodeHistory] = field(default_factory=dict)
    unreadable: int = 0
    dropped: str | None = None  # the warning

    @classmethod
    def of(cls, header: records.Header) -> "HistoryBuilder":
        primary = NodeHistory(
            id=header.node,
            source=header.journal,
            started_at=header.started_at,
            last_seen=header.started_at,
            host=header.host,
            job_id=header.job_id,
            own_launch=header.launch,
            scheduler_job=header.slurm_job,
            requeues=header.slurm_restarts or 0,
            job_name=header.job_name,
            user=header.user,
            array_task=header.slurm_array,
            pod=header.pod,
        )
        return cls(header, primary)

    def copy(self) -> "HistoryBuilder":
        others = {name: node.copy() for name, node in self.others.items()}
        return replace(self, primary=self.primary.copy(), others=others)

    def histories(self) -> list[NodeHistory]:
        for node in self.others.values():
            for shared in _SHARED:
                setattr(node, shared, getattr(self.primary, shared))
        return [self.primary, *self.others.values()]

    def participant(self, name: str | None) -> NodeHistory:
        name, primary = self.header.node if name is None else name, self.primary
        if not self.named:
            self.named, primary.id = True, name
        if name != primary.id and name not in self.others:
            own: dict[str, Any] = {"attempts": [], "spans": [], "resources": {}, "warnings": []}
            self.others[name] = replace(primary, id=name, **own)
        return self.others.get(name, primary)

    def add(self, added: Sequence[Any]) -> None:
        """None stands for a damaged line, and is counted, as is a record that makes no sense."""
        self.primary.records += len(added)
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
                node.spans.append(LauncherSpan(record.name, record.t, id=record.id))
            case records.SpanEnded():
                unended = (s for s in reversed(node.spans) if s.end is None and s.id == record.id)
                if span := next(unended, None):
                    span.end = record.t
            case records.WarningRecord():
                node.warn(record.text)
            case records.DroppedRecord():  # each holds the count so far
                said = self.dropped
                lost = counted(record.count, "record") if record.count else "Records"
                self.dropped = f"{lost} of {node.id} had to be dropped because a queue was full."
                node.warnings[:] = [*(text for text in node.warnings if text != said), self.dropped]
            case records.EndRecord():
                node.ended_at = max(record.t, node.started_at)
                node.outcome = record.outcome if record.outcome in ENDINGS else "unknown"
            case None:
                raise ValueError("a damaged line")
