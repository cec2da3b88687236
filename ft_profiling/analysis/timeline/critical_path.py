"""Gives a rank's waits on the way to its first step to whatever it was waiting for."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise

from msgspec.structs import replace

from ft_profiling.model.history import Initialization
from ft_profiling.model.places import Visit

# Ranks never arrive quite together, so joining the group keeps what little one is late.
_WORTH_FOLLOWING_S = {"waiting": 0.1, "process_group": 1.0}


def visits_of(way: Initialization, end: float) -> list[Visit]:
    """Those that were timed and those that were sampled, counted from `end`."""
    if way.path:
        shift = way.until - end
        return [replace(v, start=v.start + shift, end=v.end + shift) for v in way.path]
    return [Visit(name, None, a - end, b - end, b - a) for name, a, b in timed_parts(way)]


def timed_parts(way: Initialization) -> Iterator[tuple[str, float, float]]:
    """Of nested parts the innermost gets the time."""
    parts = zip(way.names, way.times[::2], way.times[1::2], strict=True)
    upcoming = sorted(parts, key=lambda part: (part[1], -part[2]))[::-1]
    around: list[tuple[str, float, float]] = []
    for start, end in pairwise(sorted(set(way.times))):
        while upcoming and upcoming[-1][1] <= start:
            around.append(upcoming.pop())
        while around and around[-1][2] <= start:
            around.pop()
        if around:
            yield around[-1][0], start, end


def follow_waits(own: Sequence[Visit], peers: Iterable[Sequence[Visit]]) -> list[Visit]:
    """A wait goes to the peer that worked longest during it. What none explains stays a wait."""
    waits = [v for v in own if v.seconds >= _WORTH_FOLLOWING_S.get(v.part, float("inf"))]
    blockers: dict[Visit, list[Visit]] = {wait: [] for wait in waits}
    for peer in peers if waits else ():
        work = [visit for visit in peer if visit.part not in _WORTH_FOLLOWING_S]
        for wait in waits:
            blockers[wait] = max(blockers[wait], within(work, wait.start, wait.end), key=total)
    path = [visit for visit in own if visit not in blockers]
    for wait, work in blockers.items():
        if total(work) < _WORTH_FOLLOWING_S[wait.part]:
            work = []
        share = min(1.0, wait.seconds / (total(work) or 1.0))
        path += (replace(visit, seconds=visit.seconds * share) for visit in work)
        rest = max(0.0, wait.seconds - total(work))
        path.append(replace(wait, start=wait.end - rest if work else wait.start, seconds=rest))
    return sorted(path, key=lambda visit: visit.start)


def within(visits: Iterable[Visit], start: float, end: float) -> list[Visit]:
    found = []
    for visit in visits:
        since, until = max(start, visit.start), min(end, visit.end)
        if since < until:
            seconds = visit.seconds * (until - since) / (visit.end - visit.start)
            found.append(replace(visit, start=since, end=until, seconds=seconds))
    return found


def total(visits: Iterable[Visit]) -> float:
    return sum(visit.seconds for visit in visits)
