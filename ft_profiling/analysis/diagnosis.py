"""What was found of a transition: its cause, when that showed, and who failed as a result."""

from dataclasses import dataclass, field

from ft_profiling.analysis.evidence import Evidence
from ft_profiling.analysis.signatures import recognise
from ft_profiling.history import Failure
from ft_profiling.report import Cause


@dataclass
class Diagnosis:
    cause: Cause
    at: float  # the earliest evidence
    timed: bool  # whether that is when it happened, and not only when it was noticed
    victims: list[int] = field(default_factory=list)
    failure: Failure | None = None


def victims_of(root: Failure | None, evidence: list[Evidence]) -> list[int]:
    """Ranks with an error of their own, or with the root's, did not fail as a result of it."""
    ranks = {
        failure.rank
        for failure, _, secondary in evidence
        if failure.rank is not None and (secondary or not _fails_by_itself(failure, root))
    }
    return sorted(ranks - {root.rank if root else None})


def _fails_by_itself(failure: Failure, root: Failure | None) -> bool:
    if failure.proven_category or recognise(failure.message, failure.traceback):
        return True
    return root is not None and failure.message is not None and failure.message == root.message
