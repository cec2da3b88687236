"""What to change, worked out from the job's own figures."""

from collections.abc import Callable

from ft_profiling.analysis.advice import checkpoints, failures, restarts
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
    restarts.slow_initialization,
    restarts.cpu_throttling,
    checkpoints.checkpoint_interval,
)


def advise(facts: JobFacts) -> list[Advice]:
    """Return what every rule suggests, the largest saving first."""
    found = {rule.__name__: suggestion for rule in _RULES if (suggestion := rule(facts))}
    advice = [
        Advice(id=name, saves_s=None if saves is None else seconds(saves), text=text)
        for name, (saves, text) in found.items()
    ]
    return sorted(advice, key=lambda item: (item.saves_s is None, -(item.saves_s or 0)))
