"""Decides whether a hang ended a transition's attempts, however they were then stopped."""

from dataclasses import replace
from typing import NamedTuple

from ft_profiling.analysis import thresholds
from ft_profiling.analysis.blame import stacks
from ft_profiling.analysis.blame.evidence import (
    Evidence,
    echoes_a_signal,
    ranks_that_gave_up,
    silent_attempts,
    timed_out,
)
from ft_profiling.analysis.blame.hang_detection import (
    Stalls,
    began_at,
    judge_pause,
    open_stall,
    open_stalls,
    usual_step,
)
from ft_profiling.analysis.blame.logged_timeouts import hang_behind
from ft_profiling.analysis.blame.stall_suspects import Suspects, suspects_of
from ft_profiling.analysis.signatures import category_of, recognise
from ft_profiling.analysis.timeline.transitions import Transition
from ft_profiling.model.history import Failure, RankState
from ft_profiling.model.report import Cause, EvidenceItem
from ft_profiling.model.vocabulary import WORKER_FAILURES

_SENT_BY_OTHERS = ("SIGKILL", "SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")


class Hang(NamedTuple):
    cause: Cause
    began: float
    cut_short: bool = False  # something other than its own timeout ended it, or nothing has
    step: int | None = None
    phase: str | None = None


def find_hang(transition: Transition, evidence: list[Evidence], until: float) -> Hang | None:
    """`until` is the first sign that the attempts were ending, or else their last record."""
    stalls = open_stalls(transition.ended)
    states = {state.rank: state for _, stall in stalls for state in stall.ranks}
    if ending := _end_of_a_wait(evidence, stalls, states):
        if ending.waited_s is None or any(state.comms for state in states.values()):
            return _timed_out(transition, evidence, stalls, ending, states)
        found = hang_behind(ending, transition, evidence)
        return Hang(*found) if found else None
    return _cut_short(transition, evidence, stalls, until, states) if stalls else None


def _end_of_a_wait(
    evidence: list[Evidence], stalls: Stalls, states: dict[int, RankState]
) -> Failure | None:
    """Return the timeout or abort that came before any rank's own error."""
    reported = any(stall.reported for _, stall in stalls)
    for index, (failure, _, secondary) in enumerate(evidence):
        state = states.get(-1 if failure.rank is None else failure.rank)
        waited = reported or (state is not None and stacks.is_waiting(state))
        dumped = failure.type == "hang" and any(state.comms for state in states.values())
        if dumped or timed_out(failure) or (waited and aborted_without_words(failure)):
            margin = max(entry.attempt.node.clock_error for entry in evidence)
            explained = any(
                not later.secondary and later.failure.at < failure.at + margin
                for later in evidence[index + 1 :]
                if later.failure.signal != "SIGABRT" and later.failure.type in WORKER_FAILURES
            )
            return None if explained else failure
        if not secondary:
            return None
    return None


def aborted_without_words(failure: Failure) -> bool:
    """This is how NCCL's watchdog ends a rank that has waited too long."""
    aborted = failure.signal == "SIGABRT" or (failure.type, failure.exit_code) == ("exit", 134)
    return aborted and not recognise(failure.message, failure.traceback)


def _timed_out(
    transition: Transition,
    evidence: list[Evidence],
    stalls: Stalls,
    ending: Failure,
    states: dict[int, RankState],
) -> Hang | None:
    attempts, gave_up = transition.ended, ranks_that_gave_up(evidence)
    state = states.get(-1 if ending.rank is None else ending.rank)
    # torch also aborts a rank whose own watchdog is stuck.
    if ending.rank is not None and not (state and (state.comms or state.absence)):
        gave_up.add(ending.rank)
    suspects = suspects_of(stalls, gave_up)
    stepped = any(attempt.steps for attempt in attempts)
    began = began_at(attempts, stalls, suspects) if stepped else None
    if not stalls and (
        began is None
        or ending.at - began <= max(thresholds.SHORTEST_STALL_S, 3 * usual_step(attempts))
    ):
        return None
    who = "a rank" if ending.rank is None else f"rank {ending.rank}"
    how = "was aborted" if aborted_without_words(ending) else "gave up waiting"
    when = "" if ending.type == "hang" else f"; {who} {how}"
    cause = _as_cause(suspects, when, stepped or "steps" in attempts[0].node.unobserved)
    if ending.type != "hang":
        told = EvidenceItem(source="agent", text=f"{who} {how}")
        cause = replace(cause, evidence=[*cause.evidence, told])
    # Before the first step, the wait stays in the initialization that it is part of.
    began = min(it.failure.began for it in evidence) if began is None else began
    return Hang(cause, began, step=suspects.step, phase=suspects.phase)


def _cut_short(
    transition: Transition,
    evidence: list[Evidence],
    stalls: Stalls,
    until: float,
    states: dict[int, RankState],
) -> Hang | None:
    attempts = transition.ended
    suspects = suspects_of(stalls, ranks_that_gave_up(evidence))
    reported = any(stall.reported for _, stall in stalls)
    stepped = any(attempt.steps for attempt in attempts)
    began = began_at(attempts, stalls, suspects)
    began = min(stall.since for _, stall in stalls) if began is None else began
    first = [it.failure for it in evidence if not it.secondary]
    first = [it for it in first if it.at <= first[0].at + thresholds.AT_ONCE_S]
    if any(_is_its_own(it, states, reported, stepped) for it in first):
        return None
    if evidence and not first and not (suspects.states or reported):
        return None  # a peer that we do not see has failed, and was slow to go
    over = (
        bool(evidence) or any(a.stops for a in attempts) or not any(a.node.alive for a in attempts)
    )
    verdict = judge_pause(transition, stalls, suspects, until - began, over)
    if verdict == "no":
        return None
    cause = (None if over else _node_gone(transition)) or _as_cause(suspects, "", stepped)
    cause = replace(cause, certain=cause.certain and verdict == "hang")
    return Hang(cause, began, cut_short=True, step=suspects.step, phase=suspects.phase)


def _node_gone(transition: Transition) -> Cause | None:
    """The ranks of a job that still runs may be waiting for a node that is no longer there."""
    silent = (attempt for attempt in silent_attempts(transition) if not attempt.node.alive)
    gone = [attempt.node for attempt in silent if not open_stall(attempt)]
    if len(gone) != 1:
        return None
    return Cause(type="node_lost", node=gone[0].name, message="It is silent, and the others wait.")


def _is_its_own(
    failure: Failure, states: dict[int, RankState], reported: bool, stepped: bool
) -> bool:
    """Say whether a failure would have come without the stall."""
    if failure.type not in WORKER_FAILURES or echoes_a_signal(failure):
        return False
    state = states.get(-1 if failure.rank is None else failure.rank)
    if state is None or failure.only_left or recognise(failure.message, failure.traceback):
        return True
    killed = failure.signal in _SENT_BY_OTHERS or failure.exit_code == 137
    if not stacks.is_waiting(state):
        busy = state.phase is not None and not reported
        return not killed or busy or category_of(failure) == "out_of_memory"
    if failure.type == "exception":  # such as an alarm's, if it came out of the wait itself
        return stacks.place_of(state) not in stacks.places(failure.traceback)
    return not (killed or reported or (stepped and failure.type == "exit"))


def _as_cause(suspects: Suspects, when: str, stepped: bool) -> Cause:
    first = suspects.states[0] if suspects.states else None
    early = "" if stepped else ", before its first step"
    cause = Cause(
        type="hang",
        rank=suspects.ranks[0] if len(suspects.ranks) == 1 else None,
        ranks=suspects.ranks,
        node=suspects.node,
        certain=suspects.certain,
        category="user_code" if suspects.disagreement else "collective_timeout",
        message=f"{_doing(suspects)}{early}{when}.",
        traceback=first.stack if first else None,
        where=suspects.where,
        evidence=suspects.evidence or [EvidenceItem(source="agent", text="steps had stopped")],
    )
    if first is None or any(state.absence != "left" for state in suspects.states):
        return cause
    if first.error is None:
        message = "It left while its peers still needed it."
        return replace(cause, type="exit", category=None, certain=False, message=message)
    category = category_of(Failure("exception", 0.0, message=first.error))
    return replace(cause, type="exception", category=category, message=first.error)


def _doing(suspects: Suspects) -> str:
    first = suspects.states[0] if suspects.states else None
    at = f" at {suspects.where}" if suspects.where else ""
    if suspects.disagreement:
        return "The ranks called different collectives"
    if first and first.absence == "stopped":
        return "Its process was stopped"
    if suspects.phase == "checkpoint_save":
        return f"Still saving a checkpoint (checkpoint_save){at}"
    if first and stacks.waits_for_a_loader(first.stack):
        return f"Stuck{at}, waiting for a batch from its DataLoader's workers"
    if suspects.phase:
        return f"Still in {suspects.phase}{at}"
    if first and first.error:
        return f"Stuck{at}, handling {first.error.rstrip('.')}"
    if first and at:
        return f"Stuck{at}"
    if suspects.ranks and not at:
        return "The job stood still"
    return f"All ranks stood{at}" if at else "No step completed"
