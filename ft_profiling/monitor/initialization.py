"""A node's way to its first step, as one record of a bounded size."""

from array import array
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ft_profiling.analysis.timeline.critical_path import follow_waits, total, visits_of, within
from ft_profiling.journal.records import InitializationRecord
from ft_profiling.model.events import shorten
from ft_profiling.model.history import Initialization
from ft_profiling.model.places import Visit
from ft_profiling.model.redaction import redact
from ft_profiling.monitor.probed_process import ProbedProcess

_MOST_NAMED, _MOST_VISITS = 18, 32
_LONGEST_PLACE = 70
_TORCH = "import_torch"


def initialization_record(
    python: ProbedProcess, until: float, peers: Sequence[ProbedProcess] | None
) -> InitializationRecord:
    """It has the critical path through `peers` only if they are given."""
    record = InitializationRecord(until, python.rank, *python.parts(until))
    if peers is not None and (sampled := python.sampled(until)):
        others = (_visits(peer, peer.sampled(until), until) for peer in peers if peer is not python)
        record.path = _condensed(follow_waits(_visits(python, sampled, until), others))
    return record


def _visits(python: ProbedProcess, sampled: list[Visit], until: float) -> list[Visit]:
    names, times = python.parts(until)
    timed = Initialization(python.rank, None, tuple(map(redact, names)), array("d", times))
    visits = visits_of(timed, until)
    # What was sampled inside the import of torch is of that part's time.
    whole, inside = (total(v for v in own if v.part == _TORCH) for own in (visits, sampled))
    left = max(0.0, 1 - inside / (whole or 1.0))
    visits = [replace(v, seconds=v.seconds * left) if v.part == _TORCH else v for v in visits]
    return within([*visits, *sampled], float("-inf"), 0.0)


def _condensed(path: Iterable[Visit]) -> list[Visit]:
    """The small ones keep only their part."""
    largest_first = sorted(path, key=lambda visit: -visit.seconds)
    small: dict[tuple[str, str | None], Visit] = {}
    for visit in largest_first[_MOST_NAMED:]:
        known = small.get((visit.part, visit.detail), replace(visit, where=None, seconds=0.0))
        span = {"start": min(known.start, visit.start), "end": max(known.end, visit.end)}
        small[visit.part, visit.detail] = replace(
            known, seconds=known.seconds + visit.seconds, **span
        )
    kept = map(_rounded, [*largest_first[:_MOST_NAMED], *small.values()][:_MOST_VISITS])
    return sorted((visit for visit in kept if visit.seconds), key=lambda visit: visit.start)


def _rounded(visit: Visit) -> Visit:
    times = {name: round(getattr(visit, name), 4) for name in ("start", "end", "seconds")}
    return replace(visit, where=visit.where and shorten(visit.where, _LONGEST_PLACE), **times)
