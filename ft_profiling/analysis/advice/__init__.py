"""What to change, worked out from the job's own figures."""

from collections.abc import Callable

from ft_profiling.analysis.advice import (
    checkpoints,
    failures,
    initialization,
    restarts,
    saving,
    slow_steps,
)
from ft_profiling.analysis.advice.facts import JobFacts, Suggestion
from ft_profiling.analysis.timeline.intervals import seconds
from ft_profiling.model.report import Advice

# A rule's name is the id of its advice.
_RULES: tuple[Callable[[JobFacts], Suggestion], ...] = (
    failures.repeated_failure,
    failures.stale_store_keys,
    failures.bad_node,
    failures.no_restarts_allowed,
    restarts.slow_termination,
    restarts.slow_detection,
    restarts.last_call_timeout,
    *initialization.RULES,
    restarts.cpu_throttling,
    checkpoints.damaged_checkpoint,
    checkpoints.diverged_checkpoint,
    checkpoints.failed_saves,
    checkpoints.checkpoint_not_loaded,
    saving.checkpoint_interval,
    saving.slow_checkpoints,
    *slow_steps.RULES,
)


def advise(facts: JobFacts) -> list[Advice]:
    """Return what every rule suggests, the largest saving first."""
    found = {rule.__name__: suggestion for rule in _RULES if (suggestion := rule(facts))}
    advice = [
        Advice(id=name, saves_s=_at_most(saves, _spent_on(name, facts)), text=text)
        for name, (saves, text) in found.items()
    ]
    return sorted(advice, key=lambda item: (item.saves_s is None, -(item.saves_s or 0)))


def _at_most(saves: float | None, spent: float) -> float | None:
    return None if saves is None else seconds(min(saves, spent))


def _spent_on(rule: str, facts: JobFacts) -> float:
    """No advice saves more than the job spent on what it mends."""
    report = facts.report
    shares = report.goodput.seconds if report.goodput else {}
    if rule in ("checkpoint_interval", "slow_checkpoints"):
        return shares["checkpoint"] + shares["redone"]
    if rule in (it.__name__ for it in slow_steps.RULES):
        return shares["slow"]
    if rule == "last_call_timeout":
        return sum(cycle.phases_s["rendezvous"] or 0 for cycle in report.cycles)
    return report.job.lost_s
