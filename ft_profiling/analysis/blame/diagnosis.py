"""Finds the failure that the others followed from."""

from dataclasses import dataclass, field, replace

from ft_profiling.analysis import thresholds
from ft_profiling.analysis.blame.causes import cause_of, with_plain_evidence
from ft_profiling.analysis.blame.evidence import (
    NEVER_AN_EFFECT,
    Evidence,
    gather_evidence,
    same_error,
    victims_of,
)
from ft_profiling.analysis.blame.hang_detection import open_stall
from ft_profiling.analysis.blame.hang_diagnosis import aborted_without_words, find_hang
from ft_profiling.analysis.blame.machine import with_machine_evidence
from ft_profiling.analysis.blame.scheduler import with_verdict
from ft_profiling.analysis.signatures import category_of
from ft_profiling.analysis.timeline.transitions import Transition
from ft_profiling.model.history import Failure
from ft_profiling.model.report import Cause
from ft_profiling.model.vocabulary import WORKER_FAILURES, Outcome

_OWN_CATEGORIES = ("user_code", "out_of_memory", "storage", "numerical", "hardware")
_SILENT_EXITS = (
    "several ranks left with no error that we could see, so any of them may have failed first. "
    "A script that catches an error should log it, or call sys.exit in its handler."
)


@dataclass
class Diagnosis:
    """Why a transition's attempts ended, when that first showed, and who failed as a result."""

    cause: Cause
    at: float  # the earliest evidence
    timed: bool  # whether that is when it happened, and not only when it was noticed
    victims: list[int] = field(default_factory=list)
    failure: Failure | None = None  # the one that the cause was taken from
    end: Cause | None = None  # what ended the launch, if that came after the cause
    unnoticed: bool = False  # no launcher has reacted: the job hangs on, or its records stop
    step: int | None = None  # the last that the rank at fault completed
    phase: str | None = None  # in which it hung

    def __post_init__(self) -> None:
        self.cause = with_plain_evidence(self.cause)


def diagnose(transition: Transition) -> Diagnosis | None:
    """Return None if nothing shows that the transition's attempts were cut short, or hang."""
    evidence = gather_evidence(transition)
    stops = (stop for attempt in transition.ended for stop in attempt.stops)
    moments = (stop.terminated if stop.detected is None else stop.detected for stop in stops)
    signs = [at for at in moments if at is not None] + [it.failure.at for it in evidence[:1]]
    last_record = max((a.node.until for a in transition.ended), default=0.0)
    until = min(signs, default=transition.restarted_at if transition.restarted else last_record)
    found = _first_failure(transition, evidence, until) if signs else None
    found = _by_the_scheduler(found, transition, until)
    if hang := find_hang(transition, evidence, until):
        victims = [rank for rank in victims_of(None, evidence) if rank not in hang.cause.ranks]
        end = found.cause if found and hang.cut_short else None
        found = Diagnosis(hang.cause, min(hang.began, until), True, victims, end=end)
        found.step, found.phase = hang.step, hang.phase
    if found:
        found.cause = with_machine_evidence(found.cause, found.failure, transition, found.at)
        reacted = any(a.stops or a.failures or a.node.ended_at for a in transition.ended)
        found.unnoticed = not reacted
        if not transition.restarted:
            found.end = _later_end(transition, evidence, found.cause) or found.end
    return found


def end_cause(last: Diagnosis | None, outcome: Outcome) -> Cause | None:
    """Return what ended a job that did not succeed, given the diagnosis of its last cycle."""
    if last is None or outcome in ("succeeded", "running"):
        return None
    if last.end is None and outcome == "unknown" and last.unnoticed and last.cause.type == "hang":
        return None  # its records only stop
    return last.end or last.cause


def _first_failure(
    transition: Transition, evidence: list[Evidence], first_sign: float
) -> Diagnosis:
    candidates = _candidates(evidence, first_sign, transition.clock_error)
    if not candidates:
        return _unexplained(transition, first_sign)
    root = candidates[0]
    if _may_hide_a_peers_error(root, transition):
        root = root._replace(failure=replace(root.failure, doubt=_SILENT_EXITS))
    certain = not root.secondary and _clearly_first(root, candidates[1:])
    certain = certain and not _may_have_waited(root)
    cause = cause_of(root, evidence, certain)
    if cause.type == "membership_change" and root.attempt in transition.ended:
        cause = replace(cause, node=None)  # the newcomer's journal is missing
    timed = root.failure.timed and root.failure.type != "membership_change"
    # A peer that gave up waiting says for how long the job had stood still.
    began = min(first_sign, *(entry.failure.began for entry in evidence))
    victims = [rank for rank in victims_of(root.failure, evidence) if rank not in cause.ranks]
    timed = timed or began < first_sign
    return Diagnosis(cause, began, timed, victims, root.failure, step=root.failure.step)


def _may_hide_a_peers_error(root: Evidence, transition: Transition) -> bool:
    """A script that catches its error and only prints it exits in the same way as its victims.

    gloo may also abort in one that is on its way out.
    """
    first = root.failure
    exited = first.type == "exit" and not first.traceback
    aborted = first.signal == "SIGABRT" and not first.message
    if not (exited or aborted) or root.attempt.node.unobserved:
        return False
    return any(
        0 <= first.at - other.at < thresholds.SLOW_TO_LEAVE_S
        if other.only_left
        else exited and other.message == first.message
        for attempt in transition.ended
        for other in attempt.failures
        if other.type == "exit" and other.rank != first.rank
    )


def _may_have_waited(root: Evidence) -> bool:
    """An abort after a pause may be NCCL's watchdog, unless the rank was seen not to wait."""
    failure, attempt = root.failure, root.attempt
    if not aborted_without_words(failure) or failure.message or attempt.node.unobserved:
        return False
    if stall := open_stall(attempt):
        state = next((state for state in stall.ranks if state.rank == failure.rank), None)
        return state is None or state.comms is None
    return failure.at - (attempt.last_step or attempt.begun_at) >= thresholds.SHORTEST_TIMEOUT_S


def _by_the_scheduler(
    found: Diagnosis | None, transition: Transition, until: float
) -> Diagnosis | None:
    cause = with_verdict(found.cause if found else None, transition)
    if cause is None or found is None:
        return Diagnosis(cause, until, timed=False) if cause else None
    return replace(found, cause=cause)


def _later_end(transition: Transition, evidence: list[Evidence], first: Cause) -> Cause | None:
    """Return the signal or the agent's error that kept a failed job from restarting."""
    if first.type in ("interrupted", "agent_error", "node_lost"):
        return None
    ends = [it for it in evidence if it.failure.type in ("interrupted", "agent_error")]
    struck = {entry.attempt for entry in ends}
    # Once a node has used up its restarts, the scheduler and the rendezvous end the others.
    gave_up = [
        attempt.node.ended_at
        for attempt in transition.ended
        if attempt not in struck and attempt.node.outcome == "failed" and attempt.node.ended_at
    ]
    if not ends or any(at < ends[0].failure.at + thresholds.RENDEZVOUS_CLOSES_S for at in gave_up):
        return None
    last = min(ends, key=lambda entry: entry.failure.type != "interrupted")
    return with_verdict(cause_of(last, evidence, certain=True), transition)


def _unexplained(transition: Transition, at: float) -> Diagnosis:
    elsewhere = any(stop.nodes_waiting for attempt in transition.ended for stop in attempt.stops)
    message = "Another node asked for a new rendezvous." if elsewhere else None
    return Diagnosis(Cause(type="unknown", message=message), at, timed=False)


def _candidates(evidence: list[Evidence], first_sign: float, clock_error: float) -> list[Evidence]:
    """Return the evidence that could be the cause, the likeliest first."""
    in_time = [
        entry
        for entry in evidence
        if entry.failure.type in WORKER_FAILURES
        or entry.failure.type == "node_lost"
        or entry.failure.at <= first_sign + thresholds.TOO_LATE_S + clock_error
    ]
    primary = [entry for entry in in_time if not entry.secondary]
    primary.sort(key=lambda entry: _likely_time(entry, clock_error))
    return primary or sorted(in_time, key=lambda entry: entry.failure.type in WORKER_FAILURES)


def _likely_time(entry: Evidence, clock_error: float) -> float:
    failure = entry.failure
    if failure.type == "membership_change":
        # With clocks in doubt, a failure is likelier than a join in the same second.
        return failure.at + clock_error
    if "event_times" in entry.attempt.node.unobserved and _plainly_its_own(failure):
        # It was printed before any death was noticed.
        return failure.at - thresholds.DEATH_SEEN_LATE_S
    if failure.signal not in NEVER_AN_EFFECT:
        return failure.at
    return failure.at - (
        thresholds.SLOW_DEATH_S if failure.died_slowly else thresholds.DEATH_SEEN_LATE_S
    )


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
        if rival.failure.type == "membership_change" and not (
            node.clock_error or other.clock_error
        ):
            continue
        margin = 0.0 if other.source == node.source else max(node.clock_error, other.clock_error)
        if rival.failure.type == root.failure.type == "node_lost":
            margin += thresholds.TOO_LATE_S
        if unordered:
            margin += thresholds.SLOW_TO_LEAVE_S
        if abs(rival.failure.at - root.failure.at) <= margin:
            return False
    return True


def _another_story(rival: Failure, root: Failure) -> bool:
    own = rival.type == "exception" or rival.signal in NEVER_AN_EFFECT
    return own and root.type in WORKER_FAILURES and not same_error(rival, root)
