"""Everything that could explain why a transition's attempts ended."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

from ft_profiling.analysis import thresholds
from ft_profiling.analysis.blame import stacks
from ft_profiling.analysis.signatures import STALE_KEYS, blames_a_peer, category_of, gist, recognise
from ft_profiling.analysis.timeline.transitions import Transition, node_count, world_size
from ft_profiling.model.history import Attempt, Failure, NodeHistory, Observation
from ft_profiling.model.vocabulary import WORKER_FAILURES

# No rank dies of these because a peer did, and its victims can be seen to leave first.
NEVER_AN_EFFECT = ("SIGKILL", "SIGSEGV", "SIGBUS", "SIGILL", "SIGFPE")
_JOINING = ("init_process_group", "new_group")
_TIMEOUT = re.compile(r"(?i)timed out|timeout after|connect timeout")


class Evidence(NamedTuple):
    failure: Failure
    attempt: Attempt
    secondary: bool  # it blames a peer, or for another reason explains little by itself


def gather_evidence(transition: Transition) -> list[Evidence]:
    """Return the recorded failures, and those that follow from who came and went, by time."""
    found = [
        Evidence(failure, attempt, blames_a_peer(failure) or timed_out(failure))
        for attempt in transition.ended
        if attempt.failures
        for failure in _own_failures(attempt)
    ]
    left = [entry for entry in found if entry.failure.only_left]
    found = [entry for entry in found if not entry.failure.only_left]
    if any(entry.secondary for entry in found):
        left += _finished_nodes(transition)
    found += _killed_for_memory(transition)
    found += _lost_nodes(transition, found)
    found += _ended_nodes(transition, bool(found))
    found += _admission(transition)
    found += _early_exits(left, found)
    return sorted(found, key=_time_and_rank)


def on_stale_keys(text: str | None) -> bool:
    """Say whether an error is of the kind that addresses left in the store bring about."""
    return any(fragment in (text or "") for fragment in STALE_KEYS)


def timed_out(failure: Failure) -> bool:
    """Say whether a rank gave up waiting for its peers, in a collective or in joining them."""
    if failure.type not in WORKER_FAILURES:
        return False
    if (category := category_of(failure)) in ("collective_timeout", "user_code"):
        return category == "collective_timeout"
    joining = failure.traceback and stacks.torch_call(failure.traceback) in _JOINING
    # gloo says "timed out connecting" of an address that refused it at once.
    refused = on_stale_keys(failure.message)
    return bool(joining and not refused and _TIMEOUT.search(failure.message or ""))


def echoes_a_signal(failure: Failure) -> bool:
    by_name = (failure.message or "").startswith(("KeyboardInterrupt", "SignalException"))
    return by_name or failure.exit_code in (129, 130, 131, 143)


def culprits(root: Evidence, evidence: list[Evidence]) -> list[int]:
    """Return the root's rank, and those that failed in the same way."""
    own = () if root.secondary else (it for it in evidence if not it.secondary)
    alike = (it for it in own if same_error(it.failure, root.failure))
    return sorted({it.failure.rank for it in (root, *alike) if it.failure.rank is not None})


def same_error(one: Failure, other: Failure) -> bool:
    if one.message or other.message:
        return one.type == other.type and gist(one.message) == gist(other.message)
    # Without words, only ranks that were found dead together are known to have one fate.
    ends = [(it.type, it.signal, it.exit_code, it.at) for it in (one, other)]
    return ends[0] == ends[1] and one.type in ("signal", "exit")


def victims_of(root: Failure | None, evidence: list[Evidence]) -> list[int]:
    """Return the ranks that failed as a result: not those with their own error, or the root's."""
    ranks = {
        failure.rank
        for failure, _, secondary in evidence
        if failure.rank is not None and (secondary or not _fails_by_itself(failure, root))
    }
    return sorted(ranks - {root.rank if root else None})


def _fails_by_itself(failure: Failure, root: Failure | None) -> bool:
    if failure.proven_category or recognise(failure.message, failure.traceback):
        return True
    if failure.signal in NEVER_AN_EFFECT or (root is not None and same_error(failure, root)):
        return True
    # An error that we do not know is a peer's doing only if it came out of a collective.
    return failure.type == "exception" and not (
        echoes_a_signal(failure) or stacks.torch_call(failure.traceback)
    )


def _early_exits(left: list[Evidence], others: list[Evidence]) -> list[Evidence]:
    """Blame a rank that left without an error, if every other failure only missed a peer."""
    if others and all(_is_of_no_rank(entry.failure) for entry in others):
        # Only the command failed, as a notebook's runner does once it has shut its kernel down.
        return [entry for entry in left if entry.failure.type == "exception"]
    if not left or not others or not all(entry.secondary for entry in others):
        return []
    first = min(left, key=lambda entry: (entry.secondary, _time_and_rank(entry)))
    missed_at = min(entry.failure.at for entry in others)
    if first.failure.at > missed_at:
        return []
    message = first.failure.message or "It left while its peers still needed it."
    return [first._replace(failure=replace(first.failure, message=message))]


def _finished_nodes(transition: Transition) -> list[Evidence]:
    """To its own launcher, a node whose ranks all leave too early has succeeded."""
    return [
        Evidence(
            Failure("exit", at, rank=it.first_to_leave, exit_code=0, only_left=True), it, False
        )
        for it in transition.ended
        if (at := it.first_left_at) is not None
    ]


def _is_of_no_rank(failure: Failure) -> bool:
    return failure.type == "exit" and not failure.message and failure.rank is None


def _ended_nodes(transition: Transition, others_tell: bool) -> list[Evidence]:
    """Take a node's outcome as evidence where its launcher recorded no failure."""
    found = []
    for attempt in transition.ended:
        node = attempt.node
        if node.ended_at is None or attempt.failures or attempt.replaced:
            continue
        if others_tell and "event_times" in node.unobserved:
            continue  # its outcome is only the launch's
        if node.outcome == "interrupted" and not attempt.following:
            failure = Failure("interrupted", min([*attempt.noticed, node.ended_at]), timed=False)
            found.append(Evidence(failure, attempt, False))
        elif node.outcome == "failed" and not attempt.noticed:
            found.append(Evidence(Failure("unknown", node.ended_at, timed=False), attempt, True))
    return found


def _time_and_rank(evidence: Evidence) -> tuple[float, int, int]:
    return evidence.failure.at, evidence.failure.order, evidence.failure.rank or 0


def _own_failures(attempt: Attempt) -> Sequence[Failure]:
    for stop in attempt.failures:
        if stop.type == "interrupted":
            return [failure for failure in attempt.failures if not _obeys(failure, stop)]
    if attempt.node.outcome == "interrupted" and not attempt.following:
        return [_as_interruption(failure) for failure in attempt.failures]
    return attempt.failures


def _as_interruption(failure: Failure) -> Failure:
    """On a node that was interrupted, a signal with no rank is the one that the launcher got."""
    of_the_launcher = failure.type == "signal" and failure.rank is None
    ours = of_the_launcher and failure.signal in ("SIGTERM", "SIGINT", "SIGHUP", "SIGQUIT")
    return replace(failure, type="interrupted") if ours else failure


def _obeys(failure: Failure, interruption: Failure) -> bool:
    """A worker that was told to stop may take its time, and leave with any code."""
    if failure is interruption or failure.at < interruption.at - thresholds.SAME_SIGNAL_S:
        return False
    same = failure.signal is not None and failure.signal == interruption.signal
    left = failure.type == "exit" and not failure.message and failure.at > interruption.at
    return same or left or echoes_a_signal(failure)


def silent_attempts(transition: Transition) -> list[Attempt]:
    """Return the attempts whose node's records stop there, with no sign that it finished."""
    unended = (attempt for attempt in transition.ended if attempt.node.ended_at is None)
    return [attempt for attempt in unended if attempt.finished_at is None and not attempt.replaced]


def went_on_unrecorded(transition: Transition) -> list[Attempt]:
    """Return the silent attempts if the next round's size shows that their nodes were in it."""
    silent, begun = silent_attempts(transition) if transition.restarted else [], transition.begun
    # The static back end restarts at full size whoever is there, so only a step is proof.
    if not silent or (begun and begun[0].node.static and not any(a.steps for a in begun)):
        return []
    before, after = {a.node for a in transition.ended}, {a.node for a in transition.running}
    shrunk_by = _shrunk_by(transition)
    if shrunk_by is None or before.isdisjoint(after):
        return []
    known_to_have_left = len(before - after - {attempt.node for attempt in silent})
    return silent if shrunk_by + len(after - before) <= known_to_have_left else []


def _shrunk_by(transition: Transition) -> int | None:
    """Return how many nodes fewer the next round had, or None if that is not known."""
    before, after = node_count(transition.ended), node_count(transition.begun)
    if before and after:
        return before - after
    before, after = world_size(transition.ended), transition.world_size
    return 0 if before and after and after >= before else None


def _was_full(node: NodeHistory) -> bool:
    memory = node.memory
    if memory is None or node.alive or not memory.killed_whole:
        return False
    return memory.used_bytes >= thresholds.NEARLY_FULL * memory.limit_bytes


def _killed_for_memory(transition: Transition) -> list[Evidence]:
    """With memory.oom.group the kernel kills the agent too, so nobody is left to say so."""
    found = []
    for attempt in silent_attempts(transition):
        if (memory := attempt.node.memory) and _was_full(attempt.node):
            text = (
                f"its container held {memory.used_bytes >> 20:,} of {memory.limit_bytes >> 20:,} "
                "MiB when it fell silent, and memory.oom.group has an OOM kill take it whole"
            )
            failure = Failure("signal", attempt.node.last_seen, signal="SIGKILL")
            failure.observations = (Observation(text, "out_of_memory", "cgroup"),)
            failure.doubt = "the OOM kill is inferred from the memory in use just before."
            found.append(Evidence(failure, attempt, False))
    return found


def _lost_nodes(transition: Transition, failures: list[Evidence]) -> list[Evidence]:
    silent = [attempt for attempt in silent_attempts(transition) if not _was_full(attempt.node)]
    if not silent or went_on_unrecorded(transition):
        return []
    steps = [attempt.last_step for attempt in transition.ended if attempt.last_step is not None]
    own_errors = [entry.failure.at for entry in failures if not entry.secondary]
    first_error = float("inf") if transition.restarted else min(own_errors, default=float("inf"))
    lost = []
    for attempt in _gone(silent, transition):
        last_seen = attempt.node.last_seen
        # The others' steps were not possible without its workers.
        at = max([last_seen, *steps])
        failure = Failure("node_lost", at, message=_how_it_vanished(attempt))
        # A scheduler kills the other nodes as soon as one has failed for good.
        killed_for_it = first_error < last_seen + thresholds.PULSE_GAP_S
        # Without a next round to miss, only its journal may have stopped.
        outlived = (
            bool(own_errors) or not transition.restarted
        ) and at - last_seen > thresholds.OUTLIVED_S
        lost.append(Evidence(failure, attempt, killed_for_it or outlived))
    return lost


def _how_it_vanished(attempt: Attempt) -> str:
    if "liveness" in attempt.node.unobserved:
        return f"Its {attempt.node.source_kind} stops, and it missed the next rendezvous."
    which = "" if attempt.group_rank is None else f" (node rank {attempt.group_rank})"
    return f"The node{which} fell silent and left no end record."


def _gone(silent: list[Attempt], transition: Transition) -> list[Attempt]:
    """Return the silent attempts whose node was lost. One that wrote later was only slow."""
    if transition.restarted:
        restarted_at = transition.restarted_at
        return [attempt for attempt in silent if attempt.node.last_seen < restarted_at]
    noticed = [attempt.node for attempt in transition.ended if attempt.stops or attempt.failures]
    return [
        attempt
        for attempt in silent
        if not attempt.node.alive
        and any(
            node.until
            > attempt.node.last_seen + (thresholds.SILENT_S if node.ended_at is None else 0)
            for node in noticed
        )
    ]


def _admission(transition: Transition) -> list[Evidence]:
    """Find a node that joined. Nodes also wait after a failure, so it takes a newcomer as proof."""
    if not transition.restarted or not transition.ended:
        return []
    known = {attempt.node for attempt in transition.ended}
    newcomers = [attempt for attempt in transition.begun if attempt.node not in known]
    before, after = world_size(transition.ended), transition.world_size
    if not newcomers and not (before and after and after > before):
        return []
    asked_at = min(
        (attempt.rendezvous_started or attempt.begun_at for attempt in newcomers), default=None
    )
    decisions = [
        (stop.detected, attempt)
        for attempt in transition.ended
        for stop in attempt.stops[:1]
        if stop.detected is not None and (stop.nodes_waiting or not attempt.failures)
    ]
    if not decisions:
        return []
    at, decider = min(decisions, key=lambda decision: decision[0])
    who = f"Node {newcomers[0].node.id}" if len(newcomers) == 1 else "New nodes"
    size = f"; the world size went from {before} to {after}" if before and after else ""
    failure = Failure("membership_change", at, message=f"{who} joined{size}.")
    came_later = asked_at is not None and asked_at > at + transition.clock_error
    return [Evidence(failure, newcomers[0] if newcomers else decider, came_later)]


def ranks_that_gave_up(evidence: list[Evidence]) -> set[int]:
    return {it.failure.rank for it in evidence if it.secondary and it.failure.rank is not None}
