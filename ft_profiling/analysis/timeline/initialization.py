"""A cycle's initialization, divided along its critical path into parts and places."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from ft_profiling.analysis.timeline.critical_path import follow_waits, total, visits_of, within
from ft_profiling.analysis.timeline.intervals import seconds
from ft_profiling.analysis.timeline.phases import Phase
from ft_profiling.model.history import Initialization
from ft_profiling.model.places import Visit
from ft_profiling.model.report import Place

_TIMED_PARTS = ("interpreter", "import_torch", "process_group", "checkpoint_load")
_SAMPLED_PARTS = ("imports", "compile", "data", "waiting", "script")
_LEAST_PLACE_S = 0.005


class CriticalPath:
    def __init__(
        self, slowest: Initialization, others: Iterable[Initialization], phase: Phase
    ) -> None:
        self.rank, self._slowest, self._phase = slowest.rank, slowest, phase
        peers = (visits_of(way, phase.end) for way in others if way is not slowest)
        path = follow_waits(visits_of(slowest, phase.end), peers)
        self._visits = _fitted(within(path, phase.start - phase.end, 0.0), phase)

    @property
    def parts(self) -> dict[str, float | None]:
        """A part that was looked for and never met took no time. The others were not seen."""
        sums = dict.fromkeys(
            (*self._slowest.names, *_SAMPLED_PARTS * bool(self._slowest.path)), 0.0
        )
        for visit in self._visits:
            sums[visit.part] = sums.get(visit.part, 0.0) + visit.seconds
        named = {name: seconds(spent) for name, spent in sums.items() if name != "other"}
        other = seconds(seconds(self._phase.end - self._phase.start) - sum(named.values()))
        return {**dict.fromkeys((*_TIMED_PARTS, *_SAMPLED_PARTS)), **named, "other": other}

    @property
    def places(self) -> list[Place]:
        """The largest first."""
        spent: dict[tuple[str, str | None], float] = defaultdict(float)
        for visit in self._visits if self._slowest.path else ():
            spent[visit.part, visit.where] += visit.seconds
        largest_first = sorted(spent, key=lambda key: -spent[key])
        found = (
            Place(part=key[0], where=key[1], seconds=seconds(spent[key])) for key in largest_first
        )
        return [place for place in found if place.seconds >= _LEAST_PLACE_S]

    @property
    def details(self) -> dict[str, Place]:
        """What each kind of advice could spare in all, under the place that has the most of it."""
        found: dict[str, list[Visit]] = defaultdict(list)
        for visit in sorted(self._visits, key=lambda visit: -visit.seconds):
            if visit.detail:
                found[visit.detail].append(visit)
        return {
            detail: Place(part=visits[0].part, where=visits[0].where, seconds=total(visits))
            for detail, visits in found.items()
        }


def _fitted(visits: list[Visit], phase: Phase) -> list[Visit]:
    """Samples are a little off, but never add up to more than the timed parts leave."""
    sampled = total(visit for visit in visits if visit.part in _SAMPLED_PARTS)
    room = phase.end - phase.start - (total(visits) - sampled)
    share = min(1.0, max(0.0, room) / (sampled or 1.0))
    return [
        replace(visit, seconds=visit.seconds * share) if visit.part in _SAMPLED_PARTS else visit
        for visit in visits
    ]


def laid_out(places: Sequence[Place], phase: Phase) -> Iterator[tuple[Place, float, float]]:
    """One after another, since the samples of several places may lie among one another."""
    start = phase.start
    for place in places:
        yield place, start, (start := min(phase.end, start + place.seconds))
