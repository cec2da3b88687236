"""Decides whether a hang caused a failure, and which rank hung."""

from dataclasses import replace

from ft_profiling.analysis.blame import hangs
from ft_profiling.analysis.blame.evidence import Evidence, victims_of
from ft_profiling.analysis.blame.timeouts import hang_behind
from ft_profiling.analysis.signatures import category_of, recognise
from ft_profiling.analysis.timeline.progress import StepProgress, median_step
from ft_profiling.analysis.timeline.transitions import Transition, world_size
from ft_profiling.model.history import Failure, RankState
from ft_profiling.model.report import Cause
from ft_profiling.model.vocabulary import WORKER_FAILURES

_SHORTEST_STALL_S = 2.0


def find_hang(transition: Transition, evidence: list[Evidence]) -> tuple[Cause, float] | None:
    """Return the cause and when it began, if the attempts ended because of a hang."""
    ending = _end_of_a_wait(transition, evidence)
    if ending is None:
        return None
    if ending.waited_s is not None:
        return hang_behind(ending, transition, evidence)
    stalls = [(a, stall) for a in transition.ended if (stall := hangs.open_stall(a))]
    progress = StepProgress.of(transition.ended)
    if not stalls and not (progress and _paused(progress, ending.at)):
        return None
    states = [state for _, stall in stalls for state in stall.ranks]
    gave_up = (it.failure.rank for it in evidence if it.secondary or it.failure is ending)
    behind = hangs.suspects(states, {rank for rank in gave_up if rank is not None})
    message = _hang_message(behind, states, ending)
    behind_ranks = {state.rank for state in behind}
    cause = Cause(
        type="hang", ranks=sorted(behind_ranks), category="collective_timeout", message=message
    )
    nodes = {a.node.id for a, stall in stalls if behind_ranks & {s.rank for s in stall.ranks}}
    if len(nodes) == 1:
        seen = {*victims_of(None, evidence), *(state.rank for state in states)}
        all_seen = len(seen) >= (world_size(transition.ended) or 0)
        rank, stack = (behind[0].rank, behind[0].stack) if len(behind) == 1 else (None, None)
        cause = replace(cause, rank=rank, node=nodes.pop(), certain=all_seen, traceback=stack)
    last_steps = [state.last_step_at for state in behind if state.last_step_at is not None]
    lead_stopped = progress.last_at if progress and not behind else ending.at
    return cause, min(last_steps, default=lead_stopped)


def _end_of_a_wait(transition: Transition, evidence: list[Evidence]) -> Failure | None:
    """The timeout or abort that came before any rank's own error."""
    reported = any((s := hangs.open_stall(attempt)) and s.reported for attempt in transition.ended)
    for index, (failure, attempt, secondary) in enumerate(evidence):
        category = category_of(failure)
        aborted = reported and failure.signal == "SIGABRT" and category == "crash"
        if failure.type in WORKER_FAILURES and (
            category == "collective_timeout"
            or (aborted and not recognise(failure.message, failure.traceback))
        ):
            margin = attempt.node.clock_error
            explained = any(
                not later.secondary and later.failure.at < failure.at + margin
                for later in evidence[index + 1 :]
                if later.failure.signal != "SIGABRT" and later.failure.type in WORKER_FAILURES
            )
            return None if explained else failure
        if not secondary:
            return None
    return None


def _paused(progress: StepProgress, until: float) -> bool:
    return until - progress.last_at > max(_SHORTEST_STALL_S, 3 * (median_step([progress]) or 0))


def _hang_message(behind: list[RankState], states: list[RankState], ending: Failure) -> str:
    phase = hangs.stall_name(behind or states)
    frame = hangs.innermost_frame(behind[0].stack) if behind else None
    if phase == "checkpoint_save":
        doing = "Still saving a checkpoint (checkpoint_save)"
    elif phase:
        doing = f"Still in {phase}"
    elif frame:
        doing = f"Stuck in {frame.rpartition(' in ')[2]}"
    else:
        doing = "No step completed"
    if behind and behind[0].last_step_at is None:
        doing += ", before its first step,"
    who = "a rank" if ending.rank is None else f"rank {ending.rank}"
    return f"{doing} when {who} gave up waiting."
