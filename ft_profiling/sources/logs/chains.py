"""Which launches in logs went on with the training of an earlier one."""

from collections.abc import Sequence
from dataclasses import dataclass

from ft_profiling.sources.logs.launches import LoggedLaunch
from ft_profiling.sources.logs.training import LoggedTraining

_RETRIED_WITHIN_S = 1800.0  # a launch that never trained has nothing else to be known by
_OVERLAP_S = 120.0  # that a launch may still write for, once the next has begun
_SEARCHED = 16  # jobs, the latest first


@dataclass(eq=False)
class _Chain:
    last: LoggedLaunch
    training: LoggedTraining | None = None  # the latest that has steps
    began: int = 0  # the lowest step that it can be resumed from


def link_by_steps(launches: Sequence[LoggedLaunch]) -> None:
    """`launches` are in order. Those that follow another already, as after a requeue, stay so."""
    chains: list[_Chain] = []
    followed = {launch.follows for launch in launches}
    for launch in launches:
        if launch.follows:
            chain = next((it for it in reversed(chains) if it.last is launch.follows), None)
        else:
            chain = _continued(
                launch, [it for it in chains[-_SEARCHED:] if it.last not in followed], chains
            )
        if chain:
            chains.remove(chain)
            launch.follows, chain.last = chain.last, launch
        chains.append(chain := chain or _Chain(launch))
        for training in (it for it in launch.trainings if it.steps):
            chain.began = min(chain.began, training.began) if chain.training else training.began
            chain.training = training


def _continued(launch: LoggedLaunch, free: list[_Chain], chains: list[_Chain]) -> _Chain | None:
    if not launch.trainings:
        return None
    over = [it for it in free if it.last.until <= launch.started_at + _OVERLAP_S]
    beside = [it for it in over if _share_a_file(it.last, launch)]
    resumed = [it for it in over if _resumes(launch.trainings[0], it)]
    if chain := next((it for it in reversed(resumed) if it in beside), None):
        # The launches in between never trained, and were tries at the same.
        for later in beside[beside.index(chain) + 1 :]:
            if later.training is None and later.last.follows is None:
                later.last.follows, chain.last = chain.last, later.last
                chains.remove(later)
        return chain
    if resumed:
        return resumed[-1]
    return next((it for it in beside[-1:] if it.training is None and _retries(launch, it)), None)


def _share_a_file(one: LoggedLaunch, other: LoggedLaunch) -> bool:
    return not {run.file for run in one.all_runs}.isdisjoint(run.file for run in other.all_runs)


def _resumes(training: LoggedTraining, chain: _Chain) -> bool:
    earlier = chain.training
    if earlier is None or earlier.finished or earlier.trainer.name != training.trainer.name:
        return False
    totals = {it.first.total for it in (earlier, training) if not it.counts_within_epochs} - {None}
    reached = max([earlier.steps[-1] + earlier.interval, *(it.step for it in earlier.saves)])
    return len(totals) < 2 and max(1, chain.began) <= training.began <= reached


def _retries(launch: LoggedLaunch, chain: _Chain) -> bool:
    """Say whether the launch trained soon after one that failed before its first step."""
    earlier = chain.last
    failed = any(run.reports_a_death or run.fatal_errors for run in earlier.runs)
    failed = failed or any(agent.node.outcome == "failed" for agent in earlier.agents)
    soon = launch.started_at - earlier.until < _RETRIED_WITHIN_S
    return failed and soon and any(training.steps for training in launch.trainings)
