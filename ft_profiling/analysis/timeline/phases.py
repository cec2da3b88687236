"""A cycle's phases, laid along the job's critical path."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from ft_profiling.analysis.timeline.intervals import Coverage, Interval, clamp, seconds, union
from ft_profiling.analysis.timeline.transitions import Transition
from ft_profiling.model.history import Attempt
from ft_profiling.model.vocabulary import LAUNCHER_SPANS, PHASES, PhaseName


class Phase(NamedTuple):
    name: PhaseName
    start: float
    end: float


class PhaseLayout:
    """Lays out phases so that each begins no earlier than the one before it ended."""

    def __init__(self, start: float, end: float) -> None:
        self.phases: list[Phase] = []
        self.missing: set[str] = set()  # events that should have been recorded
        self._cursor, self._end = start, end

    def add(self, name: PhaseName, start: float, end: float) -> None:
        start = clamp(start, self._cursor, self._end)
        self._cursor = clamp(end, start, self._end)
        self.phases.append(Phase(name, start, self._cursor))

    def add_teardown(self, transition: Transition, timed: bool) -> None:
        """Add detection and termination. `timed`: the cycle starts at the failure itself."""
        stops = union(self._stops(transition))
        if stops and not any(a.node.launcher.has_agents for a in transition.ended):
            stops = [(stops[0][0], stops[-1][1])]  # from the first death to the last, on any host
        for start, end in stops:
            if timed or start > self._cursor:
                self.add("detection", self._cursor, start)
            self.add("termination", start, end)
        if timed and not stops and (noticed := [at for a in transition.ended for at in a.noticed]):
            self.add("detection", self._cursor, min(noticed))

    def _stops(self, transition: Transition) -> Iterable[Interval]:
        # A node that noticed only after the others had restarted was not on their path.
        cutoff = transition.restarted_at if transition.restarted and transition.begun else self._end
        for attempt in transition.ended:
            following = attempt.following
            if not attempt.stops and following and following.started and not following.in_process:
                self.missing.add("FAILURE_DETECTED")
            yield from _obeying_a_signal(attempt)
            for stop in attempt.stops:
                if stop.detected is None:
                    self.missing.add("FAILURE_DETECTED")
                elif stop.terminated is None and not _ran_to_the_end(attempt):
                    self.missing.add("WORKER_TERMINATED")
                elif stop.detected <= cutoff:
                    end = attempt.node.until if stop.terminated is None else stop.terminated
                    yield stop.detected, clamp(end, stop.detected, cutoff)

    def add_relaunch(self, transition: Transition) -> None:
        """Where other nodes take the place of those that ended."""
        old, new = ({a.node for a in own} for own in (transition.ended, transition.begun))
        if new and old.isdisjoint(new):
            self.add("rescheduling", max(n.until for n in old), min(n.started_at for n in new))

    def add_start(self, attempts: Sequence[Attempt]) -> None:
        attempts = [attempt for attempt in attempts if not attempt.in_process]
        started = any(attempt.started for attempt in attempts)
        waiting = not started and any(a.rendezvous_completed is None for a in attempts)
        met = [a.rendezvous_completed for a in attempts if a.rendezvous_completed is not None]
        self._add_between(
            "rendezvous",
            [a.rendezvous_started for a in attempts if a.rendezvous_started is not None],
            [] if waiting else met,
            went_on=started and any(a.node.launcher.has_rendezvous for a in attempts),
        )
        if started:
            self._add_between(
                "worker_start",
                [a.start_started for a in attempts if a.start_started is not None],
                [a.start_completed for a in attempts if a.start_completed is not None],
                went_on=any(attempt.steps for attempt in attempts),
            )

    def _add_between(
        self, name: PhaseName, starts: list[float], ends: list[float], went_on: bool
    ) -> None:
        if starts and (ends or not went_on):
            self.add(name, min(starts), max(ends, default=self._end))
            return
        if not starts and (ends or went_on):
            self.missing.add(f"{name.upper()}_STARTED")
        if not ends and went_on:
            self.missing.add(f"{name.upper()}_COMPLETED")

    def add_initialization(self, attempts: Sequence[Attempt]) -> None:
        starts = [a.start_completed for a in attempts if a.start_completed is not None]
        if starts:
            self.add("initialization", max(starts), self._end)


def _obeying_a_signal(attempt: Attempt) -> Iterable[Interval]:
    """Workers that get the signal themselves begin to leave before their launcher notices."""
    signalled = (it.at for it in attempt.failures if it.type == "interrupted" and it.message)
    end = next(iter(attempt.noticed), attempt.finished_at)
    return [(at, end) for at in signalled if end and at < end and not attempt.node.unobserved]


def _ran_to_the_end(attempt: Attempt) -> bool:
    """Say whether a stop with no end was still under way when its node was last seen."""
    return attempt.following is None and "liveness" not in attempt.node.unobserved


def phase_seconds(phases: Iterable[Phase], total: float) -> dict[PhaseName, float | None]:
    sums: dict[PhaseName, float] = {}
    for name, start, end in phases:
        sums[name] = sums.get(name, 0.0) + end - start
    sums = {name: seconds(value) for name, value in sums.items()}
    sums["other"] = seconds(total - sum(sums.values()))
    return {name: sums.get(name) for name in PHASES}


def launcher_seconds(
    begun: Sequence[Attempt], phases: Iterable[Phase], start: float, end: float
) -> dict[str, float]:
    """The time before the first of a launch's agents was ready. Later ones keep a phase waiting."""
    if not begun or any(a.ordinal or "import_torch_s" not in a.node.settings for a in begun):
        return {}
    first = min(begun, key=lambda attempt: attempt.rendezvous_started or attempt.begun_at)
    since = clamp(min(attempt.node.started_at for attempt in begun), start, end)
    until = clamp(first.rendezvous_started or first.begun_at, since, end)
    whole = until - since - Coverage(phase[1:] for phase in phases).within(since, until)
    importing = min(first.node.settings["import_torch_s"] or 0.0, whole)
    spent = map(seconds, (importing, whole - importing))
    return {name: own for name, own in zip(LAUNCHER_SPANS, spent, strict=True) if own}
