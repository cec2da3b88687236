"""The failure that the others followed from."""

from dataclasses import dataclass, field, replace

from ft_profiling.analysis import hangs
from ft_profiling.analysis.evidence import Evidence, gather
from ft_profiling.analysis.progress import Progress, median_step
from ft_profiling.analysis.signatures import category_of, recognise
from ft_profiling.analysis.turns import Turn, world_size
from ft_profiling.history import Failure, RankState
from ft_profiling.report import Cause

_OF_WORKERS = ("exception", "signal", "exit", "unknown")
# No rank dies of these because a peer did, and its victims can be seen to leave first.
_NEVER_AN_EFFECT = ("SIGKILL", "SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE")
_DEATH_SEEN_LATE_S = 0.05
_SLOW_DEATH_S = 1.0
# What happens to an agent this long after the first sign of trouble did not cause it.
_TOO_LATE_S = 1.0
_SHORTEST_STALL_S = 2.0


@dataclass
class Verdict:
    cause: Cause
    at: float  # the earliest evidence
    timed: bool  # whether that is when it happened, and not only when it was noticed
    victims: list[int] = field(default_factory=list)
    failure: Failure | None = None


def judge(turn: Turn) -> Verdict | None:
    """None if nothing shows that the turn's attempts were cut short."""
    evidence = gather(turn)
    noticed = [
        moment
        for attempt in turn.ended
        for stop in attempt.stops
        if (moment := stop.terminated if stop.detected is None else stop.detected) is not None
    ]
    if not evidence:
        return _unexplained(turn, min(noticed)) if noticed else None
    first_sign = min([evidence[0].failure.at, *noticed])
    if verdict := _hang(turn, evidence):
        verdict.at = min(verdict.at, first_sign)
        return verdict
    candidates = _candidates(evidence, first_sign)
    if not candidates:
        return _unexplained(turn, first_sign)
    root = candidates[0]
    cause = _as_cause(root, certain=not root.secondary and _clearly_first(root, candidates[1:]))
    timed = root.failure.timed and root.failure.type != "membership_change"
    return Verdict(cause, first_sign, timed, _victims(root.failure, evidence), root.failure)


def _unexplained(turn: Turn, at: float) -> Verdict:
    elsewhere = any(stop.nodes_waiting for attempt in turn.ended for stop in attempt.stops)
    message = "Another node asked for a new rendezvous." if elsewhere else None
    return Verdict(Cause(type="unknown", message=message), at, timed=False)


def _candidates(evidence: list[Evidence], first_sign: float) -> list[Evidence]:
    """Those that could be the cause, the likeliest first."""
    in_time = [
        entry
        for entry in evidence
        if entry.failure.type in _OF_WORKERS
        or entry.failure.type == "node_lost"
        or entry.failure.at <= first_sign + _TOO_LATE_S + entry.attempt.node.clock_error
    ]
    primary = [entry for entry in in_time if not entry.secondary]
    primary.sort(key=_likely_time)
    return primary or sorted(in_time, key=lambda entry: entry.failure.type in _OF_WORKERS)


def _likely_time(entry: Evidence) -> float:
    failure = entry.failure
    if failure.type == "membership_change":
        # With clocks in doubt, a failure is likelier than a join in the same second.
        return failure.at + entry.attempt.node.clock_error
    if failure.signal not in _NEVER_AN_EFFECT:
        return failure.at
    return failure.at - (_SLOW_DEATH_S if failure.died_slowly else _DEATH_SEEN_LATE_S)


def _clearly_first(root: Evidence, rivals: list[Evidence]) -> bool:
    if root.failure.only_left or (root.failure.type == "unknown" and root.failure.rank is None):
        return False
    node = root.attempt.node
    for rival in rivals:
        other = rival.attempt.node
        if other is node or rival.failure.type == root.failure.type == "interrupted":
            continue
        if rival.failure.type == "membership_change" and not other.clock_error:
            continue
        doubt = 0.0 if other.source == node.source else max(node.clock_error, other.clock_error)
        if rival.failure.type == root.failure.type == "node_lost":
            doubt += _TOO_LATE_S
        if abs(rival.failure.at - root.failure.at) <= doubt:
            return False
    return True


def _as_cause(root: Evidence, certain: bool) -> Cause:
    failure = root.failure
    unnamed_newcomer = failure.type == "membership_change" and "New nodes" in str(failure.message)
    return Cause(
        type=failure.type,
        rank=failure.rank,
        node=None if unnamed_newcomer else root.attempt.node.id,
        certain=certain,
        exit_code=failure.exit_code,
        signal=failure.signal,
        category=category_of(failure),
        message=failure.message or _about_the_oom_killer(failure),
        traceback=failure.traceback,
    )


def _about_the_oom_killer(failure: Failure) -> str | None:
    if failure.oom_killed is None:
        return None
    if failure.oom_killed:
        return "the cgroup counted an OOM kill"
    return "usually the OOM killer, but the cgroup counted no OOM kill"


def _victims(root: Failure | None, evidence: list[Evidence]) -> list[int]:
    """Ranks with an error of their own, or with the root's, did not fail as a result of it."""
    ranks = {
        failure.rank
        for failure, _, secondary in evidence
        if failure.rank is not None and (secondary or not _fails_by_itself(failure, root))
    }
    return sorted(ranks - {root.rank if root else None})


def _fails_by_itself(failure: Failure, root: Failure | None) -> bool:
    if failure.oom_killed or recognise(failure.message, failure.traceback):
        return True
    return root is not None and failure.message is not None and failure.message == root.message


def _hang(turn: Turn, evidence: list[Evidence]) -> Verdict | None:
    ending = _end_of_a_wait(turn, evidence)
    if ending is None:
        return None
    stalls = [(attempt, stall) for attempt in turn.ended if (stall := hangs.open_stall(attempt))]
    progress = Progress.of(turn.ended)
    if not stalls and not (progress and _paused(progress, ending.at)):
        return None
    victims = _victims(None, evidence)
    states = [state for _, stall in stalls for state in stall.ranks]
    gave_up = {
        entry.failure.rank for entry in evidence if entry.secondary or entry.failure is ending
    }
    behind = hangs.suspects(states, {rank for rank in gave_up if rank is not None})
    cause = Cause(
        type="hang", category="collective_timeout", message=_hang_message(behind, states, ending)
    )
    behind_ranks = {state.rank for state in behind}
    nodes = {
        attempt.node.id
        for attempt, stall in stalls
        if any(state.rank in behind_ranks for state in stall.ranks)
    }
    if len(nodes) == 1:
        all_seen = len({*victims, *(s.rank for s in states)}) >= (world_size(turn.ended) or 0)
        rank, stack = (behind[0].rank, behind[0].stack) if len(behind) == 1 else (None, None)
        cause = replace(cause, rank=rank, node=nodes.pop(), certain=all_seen, traceback=stack)
    last_steps = [state.last_step_at for state in behind if state.last_step_at is not None]
    lead_stopped = progress.last_at if progress and not behind else ending.at
    at = min(last_steps, default=lead_stopped)
    return Verdict(cause, at, True, [rank for rank in victims if rank != cause.rank], ending)


def _end_of_a_wait(turn: Turn, evidence: list[Evidence]) -> Failure | None:
    """The timeout or abort that came before any rank's own error."""
    reported = any((s := hangs.open_stall(attempt)) and s.reported for attempt in turn.ended)
    for index, (failure, attempt, secondary) in enumerate(evidence):
        category = category_of(failure)
        aborted = reported and failure.signal == "SIGABRT" and category == "crash"
        if failure.type in _OF_WORKERS and (
            category == "collective_timeout"
            or (aborted and not recognise(failure.message, failure.traceback))
        ):
            doubt = attempt.node.clock_error
            explained = any(
                not later.secondary and later.failure.at < failure.at + doubt
                for later in evidence[index + 1 :]
                if later.failure.signal != "SIGABRT" and later.failure.type in _OF_WORKERS
            )
            return None if explained else failure
        if not secondary:
            return None
    return None


def _paused(progress: Progress, until: float) -> bool:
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
