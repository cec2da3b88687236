"""A failure, put into the report's terms with the evidence for it."""

from collections.abc import Iterator
from dataclasses import replace

from ft_profiling.analysis import thresholds
from ft_profiling.analysis.blame import stacks
from ft_profiling.analysis.blame.evidence import Evidence, culprits
from ft_profiling.analysis.blame.hang_detection import open_stall
from ft_profiling.analysis.signatures import LOADER_DIED, category_of
from ft_profiling.model.history import Failure
from ft_profiling.model.ranks import ranks_in_words
from ft_profiling.model.report import Cause, EvidenceItem
from ft_profiling.model.vocabulary import WORKER_FAILURES, EvidenceSource

_SEEN = {
    "hang": "steps had stopped",
    "node_lost": "its records stop without an end",
    "membership_change": "the next rendezvous had a node that the last one had not",
    "interrupted": "the launcher ended as interrupted",
    "relaunch": "another launch continued the job",
    "rollback": "it went back to an earlier step, with no error in sight",
    "agent_error": "the agent itself raised",
}


def cause_of(root: Evidence, evidence: list[Evidence], certain: bool) -> Cause:
    failure = root.failure
    everywhere = failure.type == "interrupted" and _struck_others(root, evidence)
    return Cause(
        type=failure.type,
        rank=failure.rank,
        ranks=culprits(root, evidence),
        node=None if everywhere else root.attempt.node.name,
        certain=certain,
        exit_code=failure.exit_code,
        signal=failure.signal,
        category=category_of(failure),
        reason=failure.reason,
        message=failure.message or "; ".join(seen.text for seen in failure.observations) or None,
        traceback=failure.traceback,
        where=_place_of(failure),
        evidence=list(_evidence_for(root, evidence)),
    )


def with_plain_evidence(cause: Cause) -> Cause:
    """Give a cause that follows from the launcher's records alone the evidence that it has."""
    text = _SEEN.get(cause.type, "no record here shows a worker's failure")
    return replace(cause, evidence=cause.evidence or [EvidenceItem(source="agent", text=text)])


def _place_of(failure: Failure) -> str | None:
    """torch raises the death of a loader's worker wherever the rank happens to be."""
    its_own = failure.type in WORKER_FAILURES and LOADER_DIED not in (failure.message or "")
    return stacks.where(failure.traceback) if its_own else None


def _struck_others(root: Evidence, evidence: list[Evidence]) -> bool:
    """A scheduler signals all nodes, so the first to note it is not to blame."""
    node = root.attempt.node
    by = (
        root.failure.at
        + thresholds.ALL_SIGNALLED_S
        + max(entry.attempt.node.clock_error for entry in evidence)
    )
    signalled = (it for it in evidence if it.failure.type == "interrupted" and it.failure.at <= by)
    return any(it.attempt.node is not node and it.attempt.node.name for it in signalled)


def _evidence_for(root: Evidence, evidence: list[Evidence]) -> Iterator[EvidenceItem]:
    failure, logged = root.failure, bool(root.attempt.node.unobserved)
    source: EvidenceSource = "worker" if failure.type == "exception" else "agent"
    if failure.reason and failure.scheduler and failure.message:
        yield EvidenceItem(source=failure.scheduler, text=failure.message)
    elif seen := _what_was_seen(failure):
        yield EvidenceItem(source="log" if logged else source, text=seen)
    for observation in failure.observations:
        yield EvidenceItem(source=observation.source, text=observation.text)
    stall = open_stall(root.attempt)
    for state in stall.ranks if stall and stall.reported else ():
        if state.rank == failure.rank and (place := stacks.place_of(state)):
            yield EvidenceItem(source="stacks", text=f"in the stall before, it stood at {place}")
    others = (it.failure for it in evidence if it.secondary and it is not root)
    if missing := {it.rank for it in others if it.rank is not None}:
        text = f"the error of {ranks_in_words(missing)} only blames a peer"
        yield EvidenceItem(source="log" if logged else "worker", text=text)
    if root.secondary and failure.type in WORKER_FAILURES:
        text = "its own error blames a peer, of whose failure there is no record"
        yield EvidenceItem(source="log" if logged else "worker", text=text)


def _what_was_seen(failure: Failure) -> str | None:
    who = "a worker" if failure.rank is None else f"rank {failure.rank}"
    if failure.type == "exception":
        place = _place_of(failure)
        return f"{who} raised first" + (f", at {place}" if place else "")
    if failure.type == "signal" and failure.rank is None and failure.signal == "SIGKILL":
        return "a process died of SIGKILL"
    if failure.type == "signal":
        return f"{who} died of {failure.signal} before the launcher stopped it"
    if failure.type == "exit":
        return f"{who} exited before the launcher stopped it"
    if failure.type == "interrupted" and failure.signal:
        return f"the {'job' if failure.message else 'launcher'} got {failure.signal}"
    return _SEEN.get(failure.type)
