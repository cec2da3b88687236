"""The places of an initialization, in words."""

from collections import Counter
from collections.abc import Iterable, Sequence

from ft_profiling.model.quantities import duration
from ft_profiling.model.report import Cycle, Place
from ft_profiling.render.words import plain

_WORTH_SAYING, _UNNAMED_WORTH_SAYING = 0.005, 0.05
_DOING = {
    "imports": "importing",
    "compile": "compiling",
    "data": "data",
    "waiting": "waiting for peers",
    "script": "the script",
    "import_torch": "importing torch",
    "interpreter": "starting Python",
    "process_group": "joining the process group",
    "checkpoint_load": "loading the checkpoint",
    "launcher_start": "starting the launcher",
    "launcher_import_torch": "the launcher importing torch",
    "quorum": "joining the quorum",
    "transfer": "receiving the weights",
}


def part_in_words(part: str) -> str:
    return _DOING.get(part, part)


def place_in_words(place: Place) -> str:
    if place.where is None:
        return "other imports" if place.part == "imports" else part_in_words(place.part)
    if place.part == "script":
        return place.where
    return f"{part_in_words(place.part)} {'at ' * (place.part != 'imports')}{place.where}"


def largest_places(cycles: Sequence[Cycle], most: int) -> list[str]:
    """Each with its time. What has no name is told of only if it is much."""
    spent = Counter(seconds_by_place(cycles))
    for cycle in cycles:
        spent.update({part_in_words(name): own for name, own in cycle.launcher_s.items()})
    places = dict(spent.most_common())
    whole = sum(places.values())
    if places.get("other", 0.0) > (1 - _UNNAMED_WORTH_SAYING) * whole:
        return []
    return [
        f"{plain(name)} {duration(own)}"
        for name, own in places.items()
        if own >= whole * (_UNNAMED_WORTH_SAYING if name == "other" else _WORTH_SAYING) > 0
    ][:most]


def seconds_by_place(cycles: Iterable[Cycle]) -> dict[str, float]:
    """The largest first. An initialization that was not sampled has only its parts."""
    spent: Counter[str] = Counter()
    for cycle in cycles:
        parts = {name: s for name, s in (cycle.initialization_s or {}).items() if s}
        if cycle.initialization_places:
            parts = {"other": parts.get("other", 0.0)}
        spent.update({part_in_words(name): seconds for name, seconds in parts.items()})
        for place in cycle.initialization_places:
            spent.update({place_in_words(place): place.seconds})
    return dict(spent.most_common())
