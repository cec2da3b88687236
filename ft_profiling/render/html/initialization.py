"""A cycle's initialization as bars, each of which opens into its places."""

from collections.abc import Iterator

from markupsafe import Markup

from ft_profiling.model.quantities import duration
from ft_profiling.model.report import Cycle
from ft_profiling.render.html.markup import aside, tag
from ft_profiling.render.places import part_in_words, place_in_words, seconds_by_place

_MOST_PARTS, _MOST_PLACES, _MOST_GROWN = 10, 8, 3
_GREW_S = 0.5


def picture(cycle: Cycle, startup: Cycle) -> Markup | None:
    known = [(name, spent) for name, spent in (cycle.initialization_s or {}).items() if spent]
    if not known:
        return None
    known.sort(key=lambda part: -part[1])
    if rest := known[_MOST_PARTS:]:
        known[_MOST_PARTS:] = [(f"{len(rest):,} more", sum(spent for _, spent in rest))]
    whole = sum(spent for _, spent in known)
    rank = "" if cycle.slowest_rank is None else f" of rank {cycle.slowest_rank}"
    rows = (_part(cycle, name, spent, whole) for name, spent in known)
    return tag(
        "div", tag("h4", f"Initialization{rank}"), rows, _growth(cycle, startup), class_="places"
    )


def _part(cycle: Cycle, name: str, spent: float, whole: float) -> Markup:
    places = [place for place in cycle.initialization_places if place.part == name]
    heading = _row(part_in_words(name), spent, whole)
    if not any(place.where for place in places):
        return tag("div", heading, class_="place")
    rows = (
        tag("div", _row(place_in_words(place), place.seconds, whole), class_="place")
        for place in places[:_MOST_PLACES]
    )
    return tag("details", tag("summary", heading, class_="place"), rows)


def _row(name: str, spent: float, whole: float) -> Iterator[Markup]:
    yield tag("span", name)
    painted = tag("span", class_="paint initialization", style=f"width:{spent / whole:.1%}")
    yield tag("span", painted, class_="bar", aria_hidden="true")
    yield tag("span", duration(spent))


def _growth(cycle: Cycle, startup: Cycle) -> Markup | None:
    if not (cycle.initialization_places and startup.initialization_places):
        return None
    first, now = seconds_by_place([startup]), seconds_by_place([cycle])
    more = sorted(
        ((spent - first.get(name, 0.0), name) for name, spent in now.items()), reverse=True
    )
    grown = [f"{name}, by {duration(by)}" for by, name in more[:_MOST_GROWN] if by >= _GREW_S]
    return aside(f"Grown since the first start: {'; '.join(grown)}.") if grown else None
