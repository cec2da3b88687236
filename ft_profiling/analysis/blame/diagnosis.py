"""Finds the failure that the others followed from."""

from dataclasses import dataclass, field, replace

from ft_profiling.analysis.blame.evidence import (
    Evidence,
    culprits,
    gather_evidence,
    same_error,
    victims_of,
)
from ft_profiling.analysis.blame.hang_cause import find_hang
from ft_profiling.analysis.signatures import category_of
from ft_profiling.analysis.timeline.transitions import Transition
from ft_profiling.model.history import Failure
from ft_profiling.model.report import Cause
from ft_profiling.model.vocabulary import WORKER_FAILURES

# No rank dies of these because a peer did, and its victims can be seen to leave first.
_NEVER_AN_EFFECT = ("SIGKILL", "SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE")
_OWN_CATEGORIES = ("user_code", "out_of_memory", "storage", "numerical", "hardware")
_DEATH_SEEN_LATE_S = 0.05
_SLOW_DEATH_S = 1.0
# What happens to an agent this long after the first sign of trouble did not cause it.
_TOO_LATE_S = 1.0
# A rank that fails can take this long to leave, so a launcher's noticing does not order failures.
_SLOW_TO_LEAVE_S = 30.0


@dataclass
class Diagnosis:
    """Why a transition's attempts ended, when that first showed, and who failed as a result."""

    cause: Cause
    at: float  # the earliest evidence
    timed: bool  # whether that is when it happened, and not only when it was noticed
    victims: list[int] = field(default_factory=list)
    failure: Failure | None = None  # the one that the cause was taken from


def diagnose(transition: Transition) -> Diagnosis | None:
    """Return None if nothing shows that the transition's attempts were cut short."""
    evidence = gather_evidence(transition)
    stops = (stop for attempt in transition.ended for stop in attempt.stops)
    moments = (stop.terminated if stop.detected is None else stop.detected for stop in stops)
    noticed = [at for at in moments if at is not None]
    if not evidence:
        return _unexplained(transition, min(noticed)) if noticed else None
    first_sign = min([evidence[0].failure.at, *noticed])
    if hang := find_hang(transition, evidence):
        cause, began = hang
        victims = [rank for rank in victims_of(None, evidence) if rank not in cause.ranks]
        return Diagnosis(cause, min(began, first_sign), True, victims)
    candidates = _candidates(evidence, first_sign)
    if not candidates:
        return _unexplained(transition, first_sign)
    root = candidates[0]
    certain = not root.secondary and _clearly_first(root, candidates[1:])
    cause = _as_cause(root, culprits(root, evidence), certain)
    if cause.type == "membership_change" and root.attempt in transition.ended:
        cause = replace(cause, node=None)  # the newcomer's journal is missing
    timed = root.failure.timed and root.failure.type != "membership_change"
    # A peer that gave up waiting says for how long the job had stood still.
    began = min(first_sign, *(entry.failure.began for entry in evidence))
    victims = victims_of(root.failure, evidence)
    return Diagnosis(cause, began, timed or began < first_sign, victims, root.failure)


def _unexplained(transition: Transition, at: float) -> Diagnosis:
    elsewhere = any(stop.nodes_waiting for attempt in transition.ended for stop in attempt.stops)
    message = "Another node asked for a new rendezvous." if elsewhere else None
    return Diagnosis(Cause(type="unknown", message=message), at, timed=False)


def _candidates(evidence: list[Evidence], first_sign: float) -> list[Evidence]:
    """Return the evidence that could be the cause, the likeliest first."""
    in_time = [
        entry
        for entry in evidence
        if entry.failure.type in WORKER_FAILURES
        or entry.failure.type == "node_lost"
        or entry.failure.at <= first_sign + _TOO_LATE_S + entry.attempt.node.clock_error
    ]
    primary = [entry for entry in in_time if not entry.secondary]
    primary.sort(key=_likely_time)
    return primary or sorted(in_time, key=lambda entry: entry.failure.type in WORKER_FAILURES)


def _likely_time(entry: Evidence) -> float:
    failure = entry.failure
    if failure.type == "membership_change":
        # With clocks in doubt, a failure is likelier than a join in the same second.
        return failure.at + entry.attempt.node.clock_error
    if "event_times" in entry.attempt.node.unobserved and _plainly_its_own(failure):
        return failure.at - _DEATH_SEEN_LATE_S  # it was printed before any death was noticed
    if failure.signal not in _NEVER_AN_EFFECT:
        return failure.at
    return failure.at - (_SLOW_DEATH_S if failure.died_slowly else _DEATH_SEEN_LATE_S)


def _plainly_its_own(failure: Failure) -> bool:
    return failure.type == "exception" and category_of(failure) in _OWN_CATEGORIES


def _clearly_first(root: Evidence, rivals: list[Evidence]) -> bool:
    nameless = root.failure.type == "unknown" and root.failure.rank is None
    if nameless or root.failure.only_left or root.failure.doubt:
        return False
    node = root.attempt.node
    for rival in rivals:
        other = rival.attempt.node
        unordered = "event_times" in node.unobserved and _another_story(rival.failure, root.failure)
        # Of one node's errors, a log shows the order. Of an error and a death, it does not.
        if unordered and other is node and rival.failure.type != root.failure.type:
            return False
        if other is node or rival.failure.type == root.failure.type == "interrupted":
            continue
        if rival.failure.type == "membership_change" and not other.clock_error:
            continue
        margin = 0.0 if other.source == node.source else max(node.clock_error, other.clock_error)
        if rival.failure.type == root.failure.type == "node_lost":
            margin += _TOO_LATE_S
        if unordered:
            margin += _SLOW_TO_LEAVE_S
        if abs(rival.failure.at - root.failure.at) <= margin:
            return False
    return True


def _another_story(rival: Failure, root: Failure) -> bool:
    own = rival.type == "exception" or rival.signal in _NEVER_AN_EFFECT
    return own and root.type in WORKER_FAILURES and not same_error(rival, root)


def _as_cause(root: Evidence, ranks: list[int], certain: bool) -> Cause:
    failure = root.failure
    return Cause(
        type=failure.type,
        rank=failure.rank,
        ranks=ranks,
        node=root.attempt.node.name,
        certain=certain,
        exit_code=failure.exit_code,
        signal=failure.signal,
        category=category_of(failure),
        reason=failure.reason,
        message=failure.message or "; ".join(seen.text for seen in failure.observations) or None,
        traceback=failure.traceback,
    )
