"""What each node was doing when, for the formats that draw a timeline."""

from collections.abc import Iterable

from ft_profiling.analysis.job import JobAnalysis
from ft_profiling.analysis.timeline.intervals import clamp
from ft_profiling.analysis.timeline.phases import PhaseLayout
from ft_profiling.analysis.timeline.transitions import Transition
from ft_profiling.model.history import Attempt

Bar = tuple[str, float, float]  # what was going on, from when and until when
MOST_PAUSES = 200


class Lanes:
    """One cycle and the run that followed it, with each node's attempts by its id."""

    def __init__(self, analysis: JobAnalysis, index: int) -> None:
        self.downtime = downtime = analysis.downtimes[index]
        self._run_until = downtime.until
        run = analysis.breakdown.run_after.get(analysis.rounds[index])
        self._pauses = run.training.pauses if run else []
        self.ended = _by_node(downtime.transition.ended)
        self.begun = _by_node(downtime.transition.begun)
        self._running = _by_node(downtime.transition.running)

    @property
    def nodes(self) -> list[str]:
        return sorted({*self.ended, *self.begun, *self._running})

    def job_phases(self) -> list[Bar]:
        return _lasting(self.downtime.phases)

    def job_run(self) -> list[Bar]:
        ended_by = self.downtime.ended_by
        run = (_doing(ended_by == "step"), self.downtime.end, self._run_until)
        return _lasting([run]) if ended_by in ("step", "worker_start") else []

    def pauses(self, most: int = MOST_PAUSES) -> list[Bar]:
        """The job's longest pauses, in order of time."""
        longest = sorted(self._pauses, key=lambda pause: -pause.slowdown.seconds)[:most]
        bars = (
            ("stalled" if pause.slowdown.kind == "stall" else pause.slowdown.kind, since, until)
            for pause in longest
            for since, until in pause.intervals
        )
        return sorted(bars, key=lambda bar: bar[1])

    def phases(self, node: str) -> list[Bar]:
        """The cycle as this node went through it, by the same rules as the job's phases."""
        downtime, ended, begun = self.downtime, self.ended.get(node), self.begun.get(node)
        layout = PhaseLayout(downtime.start, self._back_at(begun))
        if ended and downtime.diagnosis:
            layout.add_teardown(Transition([ended], restarted=False), downtime.diagnosis.timed)
        if begun:
            layout.add_start([begun])
            if downtime.phases and downtime.phases[-1].name == "initialization":
                layout.add_initialization([begun])
        return _lasting(layout.phases)

    def run(self, node: str) -> list[Bar]:
        attempt = self._running.get(node)
        if attempt is None or not (self.downtime.transition.replica or self.job_run()):
            return []
        start = self._back_at(self.begun.get(node))
        if self.downtime.transition.size:  # each replica comes and goes by itself
            start = max(self.downtime.trains_from, attempt.first_step or self._run_until)
        end = min(self._run_until, attempt.finished_at or attempt.node.until)
        return _lasting([(_doing(attempt.steps is not None), start, end)])

    def _back_at(self, begun: Attempt | None) -> float:
        if begun is None:
            return self.downtime.end
        stepped = begun.node.until if begun.first_step is None else begun.first_step
        return clamp(stepped, self.downtime.start, self.downtime.end)


def with_pauses(run: list[Bar], pauses: list[Bar]) -> list[Bar]:
    """Return the run, followed by as much of the pauses as lies in its training."""
    return run + _lasting(
        (name, max(start, since), min(end, until))
        for doing, start, end in run
        if doing == "training"
        for name, since, until in pauses
    )


def _by_node(attempts: Iterable[Attempt]) -> dict[str, Attempt]:
    return {attempt.node.id: attempt for attempt in attempts}


def _lasting(bars: Iterable[Bar]) -> list[Bar]:
    """Drop bars of no length: in a log, one line can stand for both ends of a phase."""
    return [(name, start, end) for name, start, end in bars if end > start]


def _doing(steps: bool) -> str:
    """Name the time between cycles. Without steps we know only that there were workers."""
    return "training" if steps else "running"
