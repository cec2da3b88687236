"""What each node was doing when, for the formats that draw a timeline."""

from collections.abc import Iterable
from typing import NamedTuple

from ft_profiling.analysis.account import Account
from ft_profiling.analysis.cycles import Downtime
from ft_profiling.analysis.intervals import clamp
from ft_profiling.analysis.phases import Phase, PhaseLayout
from ft_profiling.analysis.transitions import Transition
from ft_profiling.history import Attempt


class Lanes(NamedTuple):
    """One cycle and the run that followed it, with each node's attempts by its id."""

    downtime: Downtime
    run_until: float
    ended: dict[str, Attempt]
    begun: dict[str, Attempt]
    running: dict[str, Attempt]

    @classmethod
    def of(cls, account: Account, index: int) -> "Lanes":
        downtime, job = account.downtimes[index], account.report.job
        following = account.downtimes[index + 1 : index + 2]
        until = following[0].start if following else job.started_at + job.wall_s
        transition = downtime.transition
        return cls(
            downtime,
            until,
            _by_node(transition.ended),
            _by_node(transition.begun),
            _by_node(transition.running),
        )

    @property
    def nodes(self) -> list[str]:
        return sorted({*self.ended, *self.begun, *self.running})

    def job_phases(self) -> list[Phase]:
        return _lasting(self.downtime.phases)

    def job_run(self) -> list[Phase]:
        if (
            self.downtime.ended_by not in ("step", "worker_start")
            or self.run_until <= self.downtime.end
        ):
            return []
        return [Phase(_doing(self.downtime.ended_by == "step"), self.downtime.end, self.run_until)]

    def phases(self, node: str) -> list[Phase]:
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

    def run(self, node: str) -> list[Phase]:
        attempt = self.running.get(node)
        if attempt is None or not self.job_run():
            return []
        start = self._back_at(self.begun.get(node))
        end = min(self.run_until, attempt.finished_at or attempt.node.until)
        return [Phase(_doing(attempt.steps is not None), start, end)] if start < end else []

    def _back_at(self, begun: Attempt | None) -> float:
        if begun is None:
            return self.downtime.end
        stepped = begun.first_step
        return clamp(
            begun.node.until if stepped is None else stepped, self.downtime.start, self.downtime.end
        )


def _by_node(attempts: Iterable[Attempt]) -> dict[str, Attempt]:
    return {attempt.node.id: attempt for attempt in attempts}


def _lasting(phases: Iterable[Phase]) -> list[Phase]:
    """In a log one line can stand for both ends of a phase, which then was not timed at all."""
    return [phase for phase in phases if phase.end > phase.start]


def _doing(steps: bool) -> str:
    """Without steps we know only that there were workers."""
    return "training" if steps else "running"
