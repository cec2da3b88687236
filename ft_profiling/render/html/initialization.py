"""A cycle's initialization in parts, each of which opens into its places."""

from collections.abc import Sequence
from typing import NamedTuple

from ft_profiling.model.quantities import duration
from ft_profiling.model.report import Cycle
from ft_profiling.render.places import part_in_words, place_in_words, seconds_by_place

_MOST_PARTS, _MOST_PLACES, _MOST_GROWN = 10, 8, 3
_GREW_S = 0.5


class Part(NamedTuple):
    name: str
    seconds: float
    places: Sequence[tuple[str, float]] = ()


def parts_of(cycle: Cycle) -> list[Part]:
    """The longest first."""
    known = [(name, spent) for name, spent in (cycle.initialization_s or {}).items() if spent]
    known.sort(key=lambda part: -part[1])
    parts = [Part(part_in_words(name), spent, _places(cycle, name)) for name, spent in known]
    if rest := parts[_MOST_PARTS:]:
        parts[_MOST_PARTS:] = [Part(f"{len(rest):,} more", sum(part.seconds for part in rest))]
    return parts


def _places(cycle: Cycle, part: str) -> list[tuple[str, float]]:
    places = [place for place in cycle.initialization_places if place.part == part]
    if not any(place.where for place in places):
        return []
    return [(place_in_words(place), place.seconds) for place in places[:_MOST_PLACES]]


def grown(cycle: Cycle, startup: Cycle) -> list[str]:
    if not (cycle.initialization_places and startup.initialization_places):
        return []
    first, now = seconds_by_place([startup]), seconds_by_place([cycle])
    more = sorted(
        ((spent - first.get(name, 0.0), name) for name, spent in now.items()), reverse=True
    )
    return [f"{name}, by {duration(by)}" for by, name in more[:_MOST_GROWN] if by >= _GREW_S]
