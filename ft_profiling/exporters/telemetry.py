"""What is sent, in terms that no back end owns. docs/exporters.md lists the names."""

import hashlib
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import NamedTuple, get_args

from ft_profiling.analysis.node_cycles import NodeCycle
from ft_profiling.analysis.timeline.initialization import laid_out
from ft_profiling.analysis.timeline.phases import Phase
from ft_profiling.model.news import News
from ft_profiling.model.report import Cause, Report
from ft_profiling.model.vocabulary import Share, SlowdownKind

Attributes = dict[str, str | int | float | bool]

_MOST_PLACES = 8
_RAISED = re.compile(r"([\w.]+): (.+)", re.DOTALL)


class JournalCycle(NamedTuple):
    """One node's view of a cycle, and the journal that holds it."""

    journal: str
    view: NodeCycle


class Totals(NamedTuple):
    """`restarts` are those that this sender counts, so that all senders' add up to the job's."""

    restarts: int
    goodput: float | None
    at: float
    final: bool = False
    lost_s: float | None = None
    seconds: Mapping[Share, float] | None = None  # the shares of the wall time
    slowdowns: Mapping[SlowdownKind, float] | None = None
    failures_in_a_row: int | None = None
    stall_s: float | None = None  # for how long the job has been stalled; 0 while it is not

    @classmethod
    def of(cls, report: Report | None, restarts: int, at: float, final: bool) -> "Totals":
        goodput = report.goodput if report else None
        ratio, shares = (goodput.ratio, goodput.seconds) if goodput else (None, None)
        kinds = dict.fromkeys(get_args(SlowdownKind), 0.0)
        for slowdown in report.slowdowns if report else ():
            kinds[slowdown.kind] += 0.0 if slowdown.at_most else slowdown.seconds
        return cls(
            restarts,
            ratio,
            at,
            final,
            report.job.lost_s if report else None,
            shares,
            kinds if goodput else None,
        )


@dataclass(frozen=True)
class Batch:
    job_id: str
    sender: str  # unique to the agent, or to the exported job
    node_id: str | None
    cycles: Sequence[JournalCycle]
    totals: Totals | None
    failures: Mapping[str, int] = field(default_factory=dict)  # this sender's so far, by category
    news: News | None = None  # only from the job's leader


class SpanError(NamedTuple):
    type: str
    message: str
    traceback: str | None


@dataclass(frozen=True)
class Span:
    name: str
    trace_id: int
    id: int
    start: float
    end: float
    attributes: Attributes
    events: Sequence[tuple[str, float]] = ()
    error: SpanError | None = None
    children: Sequence["Span"] = ()
    places: Sequence["Span"] = ()  # more children, for a back end that draws a trace


def cycle_span(exported: JournalCycle) -> Span:
    journal, view = exported
    cycle, shared = view.cycle, _shared_attributes(view)
    trace_id = derive_id(16, view.launch, view.round)
    span_id = derive_id(8, journal, view.node_id, cycle.index)
    # A repeated phase is numbered from the last, since a requeue puts earlier ones before it.
    names = [phase.name for phase in view.phases]
    children = [
        Span(
            f"ft.{phase.name}",
            trace_id,
            derive_id(8, span_id, phase.name, names[place:].count(phase.name)),
            phase.start,
            phase.end,
            {**shared, **_phase_attributes(view, phase)},
        )
        for place, phase in enumerate(view.phases)
    ]
    children = [
        replace(child, places=list(_places(child, view, phase)))
        for child, phase in zip(children, view.phases, strict=True)
    ]
    return Span(
        "ft.cycle",
        trace_id,
        span_id,
        cycle.started_at,
        cycle.started_at + cycle.length_s,
        {**shared, **_cycle_attributes(view)},
        [(f"ft.{event.value}", at) for event, at in view.events],
        _error(cycle.cause) if cycle.cause and cycle.cause.is_failure else None,
        children,
    )


def _places(parent: Span, view: NodeCycle, phase: Phase) -> Iterator[Span]:
    places = view.cycle.initialization_places if phase.name == "initialization" else []
    for index, (place, start, end) in enumerate(laid_out(places[:_MOST_PLACES], phase)):
        own = observed({"part": place.part, "where": place.where}, "ft.place.")
        attributes, span_id = _shared_attributes(view) | own, derive_id(8, parent.id, index)
        yield Span("ft.place", parent.trace_id, span_id, start, end, attributes)


def derive_id(size: int, *parts: object) -> int:
    digest = hashlib.sha256(ascii(parts).encode()).digest()
    return int.from_bytes(digest[:size], "big") or 1


def observed(values: Mapping[str, str | int | float | None], prefix: str = "") -> Attributes:
    """No back end has a null, so what was not observed is left out."""
    return {
        prefix + _encodable(name): _encodable(value) if isinstance(value, str) else value
        for name, value in values.items()
        if value is not None
    }


def _encodable(text: str) -> str:
    """One lone surrogate would cost protobuf the whole batch."""
    return text.encode(errors="backslashreplace").decode()


def _shared_attributes(view: NodeCycle) -> Attributes:
    own = {"job.id": view.job_id, "node.id": view.node_id, "cycle.kind": view.cycle.kind}
    attributes = observed(own, "ft.")
    if cause := view.cycle.cause:
        fields = ("type", "rank", "category", "node", "certain")
        attributes |= observed({name: getattr(cause, name) for name in fields}, "ft.cause.")
    return attributes


def _cycle_attributes(view: NodeCycle) -> Attributes:
    attributes = observed({"ft.cycle.round": view.cycle.round})
    for reading in view.cycle.resources:
        attributes |= observed({**asdict(reading), "node": None}, "ft.resources.")
    return attributes


def _phase_attributes(view: NodeCycle, phase: Phase) -> Attributes:
    parts = view.cycle.initialization_s if phase.name == "initialization" else None
    return observed(parts or {}, "ft.initialization_s.")


def _error(cause: Cause) -> SpanError:
    kind, message = cause.signal or cause.type, cause.message
    if cause.type == "exception" and (raised := _RAISED.fullmatch(message or "")):
        kind, message = raised.groups()
    if not message:
        message = kind if cause.exit_code is None else f"exit code {cause.exit_code}"
    traceback = _encodable(cause.traceback) if cause.traceback else None
    return SpanError(_encodable(kind), _encodable(message), traceback)
