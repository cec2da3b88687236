"""A hang that is known only from the ranks that timed out. They are its victims."""

from ft_profiling.analysis.blame.evidence import Evidence, ranks_that_gave_up
from ft_profiling.analysis.blame.hang_detection import open_stalls
from ft_profiling.analysis.blame.stall_suspects import behind_by_counts
from ft_profiling.analysis.blame.wait_graph import WaitGraph
from ft_profiling.analysis.signatures import STUCK_WATCHDOG, awaited_ranks, recognise
from ft_profiling.analysis.timeline.transitions import Transition, world_size
from ft_profiling.model.history import Failure
from ft_profiling.model.ranks import ranks_in_words
from ft_profiling.model.report import Cause, EvidenceItem


def hang_behind(
    timeout: Failure, transition: Transition, evidence: list[Evidence]
) -> tuple[Cause, float] | None:
    """Return the cause and when it began, or None if a rank's own error explains the wait."""
    gave_up = ranks_that_gave_up(evidence)
    # An error has no time of its own, so one on a rank that did not wait may have come first.
    if any(_raised_by_itself(it) and it.failure.rank not in {*gave_up, None} for it in evidence):
        return None
    began = min(entry.failure.began for entry in evidence)
    if link := _broken_link(timeout):
        seen = [EvidenceItem(source="log", text=text) for text in (link, _reason(gave_up, []))]
        return Cause(type="hang", category="network", message=link, evidence=seen), began
    suspects, certain = _suspects(transition, gave_up)
    reason = _reason(gave_up, suspects)
    if not certain and (named := _named_by_errors(evidence, gave_up)):
        suspects, reason = named
    nodes = {a.node.name for a in transition.ended if any(rank in a.ranks for rank in suspects)}
    cause = Cause(
        type="hang",
        rank=suspects[0] if len(suspects) == 1 else None,
        ranks=suspects,
        node=nodes.pop() if len(nodes) == 1 else None,
        certain=certain,
        category="collective_timeout",
        message=timeout.message,
        evidence=[EvidenceItem(source="log", text=reason)],
    )
    return cause, began


def _broken_link(timeout: Failure) -> str | None:
    signatures = ((seen.text, recognise(seen.text)) for seen in timeout.observations)
    return next((text for text, it in signatures if it and it.category == "network"), None)


def _named_by_errors(evidence: list[Evidence], gave_up: set[int]) -> tuple[list[int], str] | None:
    """Return the ranks that the errors themselves point to, and how."""
    failures = [entry.failure for entry in evidence]
    if awaited := {rank for it in failures for rank in awaited_ranks(it.traceback)} - gave_up:
        return sorted(awaited), f"the timeouts say that they waited for {ranks_in_words(awaited)}"
    stuck = {
        it.rank for it in failures if it.rank is not None and STUCK_WATCHDOG in f"{it.message}"
    }
    if stuck and len(stuck) <= max(1, len(gave_up - stuck)):
        return sorted(stuck), f"NCCL's watchdog was itself blocked on {ranks_in_words(stuck)}"
    return None


def _reason(gave_up: set[int], suspects: list[int]) -> str:
    who = ranks_in_words(gave_up) if gave_up else "a rank"
    return f"{who} timed out" + (f", and {ranks_in_words(suspects)} did not" if suspects else "")


def _raised_by_itself(entry: Evidence) -> bool:
    return entry.failure.type == "exception" and not entry.secondary


def _suspects(transition: Transition, gave_up: set[int]) -> tuple[list[int], bool]:
    """Return the ranks that the others waited for, and whether that is certain."""
    states = [state for _, stall in open_stalls(transition.ended) for state in stall.ranks]
    heard = gave_up | {state.rank for state in states}
    known = heard.union(*(attempt.ranks for attempt in transition.ended))
    size = world_size(transition.ended) or max(known, default=-1) + 1
    unheard = size - sum(rank < size for rank in heard)
    found = behind_by_counts(WaitGraph(states, size, gave_up))
    behind = [rank for finding in found for rank in finding.ranks]
    # If most did not wait, it is the few that did which went astray.
    if behind and 2 * len(behind) <= size:
        return behind, not unheard and 2 * len(behind) < size
    # A launcher stops all ranks at the first timeout, so many may be silent for that reason.
    if not behind and unheard <= len(gave_up):
        return sorted(set(range(size)) - heard), False
    return [], False
