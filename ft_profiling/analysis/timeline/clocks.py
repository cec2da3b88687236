"""Corrects nodes' clocks, using the fact that all nodes leave a rendezvous at the same moment."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from operator import add
from statistics import median

from ft_profiling.analysis.timeline.transitions import counted_rounds
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.retiming import convert_times

TRUSTED_WITHIN_S = 2.0

_Ends = dict[str, float]  # when a round's rendezvous ended, by journal


def align_clocks(nodes: Sequence[NodeHistory]) -> None:
    if len({node.source for node in nodes}) < 2:
        return
    rounds = _round_ends(nodes)
    if all(max(ends.values()) - min(ends.values()) <= TRUSTED_WITHIN_S for ends in rounds):
        return
    offsets = _estimate_offsets(rounds)
    for source in _only_late(offsets, [*rounds, *_shared_moments(nodes)]):
        offsets[source] = 0.0
    if len(rounds) == 1 and (together := _only_late(offsets, [_first_arrivals(nodes)])):
        # That its start agrees too may be chance, so its failures are not ordered for certain.
        for node in nodes:
            node.clock_error = abs(offsets[node.source]) if node.source in together else 0.0
        offsets.update(dict.fromkeys(together, 0.0))
    if max(offsets.values()) - min(offsets.values()) <= TRUSTED_WITHIN_S:
        return
    for node in nodes:
        convert_times(node, partial(add, -offsets.get(node.source, 0.0)))
        node.clock_error = max(node.clock_error, TRUSTED_WITHIN_S)
    spread = max(offsets.values()) - min(offsets.values())
    nodes[0].warn(
        f"The nodes' clocks differ by up to {spread:.1f} s. They were aligned by the ends of "
        f"their rendezvous, so times on different nodes are uncertain by {TRUSTED_WITHIN_S:g} s."
    )


def _only_late(offsets: dict[str, float], moments: list[_Ends]) -> set[str]:
    """Return the journals that seem off, but agree with the others on a moment that all share.

    A node can leave a rendezvous late, as when it is stopped or a name is slow to resolve.
    """
    off = {source for source, offset in offsets.items() if abs(offset) > TRUSTED_WITHIN_S}
    found: set[str] = set()
    for moment in moments:
        if trusted := [at for source, at in moment.items() if source not in off]:
            true_time = median(trusted)
            doubted = off.intersection(moment)
            found.update(it for it in doubted if abs(moment[it] - true_time) <= TRUSTED_WITHIN_S)
    return found


def _shared_moments(nodes: Sequence[NodeHistory]) -> list[_Ends]:
    """Collectives make the first step such a moment, and the exit barrier a job's success."""
    moments: dict[object, _Ends] = defaultdict(dict)
    for node in nodes:
        for attempt in node.attempts:
            if attempt.first_step is not None and (
                attempt.round is not None or not attempt.ordinal
            ):
                moments[attempt.round][node.source] = attempt.first_step
        if node.outcome == "succeeded" and node.ended_at is not None:
            moments["end"][node.source] = node.ended_at
    return list(moments.values())


def _first_arrivals(nodes: Sequence[NodeHistory]) -> _Ends:
    arrivals = ((node.source, a.rendezvous_started) for node in nodes for a in node.attempts[:1])
    return {source: at for source, at in arrivals if at is not None}


def _round_ends(nodes: Sequence[NodeHistory]) -> list[_Ends]:
    rounds: dict[int, _Ends] = defaultdict(dict)
    # Without round numbers, nodes with equally many attempts are taken to have begun together.
    unnumbered = all(attempt.round is None for node in nodes for attempt in node.attempts[:1])
    together = unnumbered and len({sum(a.started for a in node.attempts) for node in nodes}) == 1
    nodes = sorted(nodes, key=_first_group_rank)
    counted = {a: number for number, met in enumerate(counted_rounds(nodes)) for a in met}
    for node in nodes:
        # The static back end waits for all nodes the first time only.
        static = (together and not counted) or node.static
        for attempt in node.attempts[:1] if static else node.attempts:
            number = 0 if static else counted.get(attempt, attempt.round)
            if number is not None and attempt.rendezvous_completed is not None:
                rounds[number][node.source] = attempt.rendezvous_completed
    return [rounds[number] for number in sorted(rounds)]


def _first_group_rank(node: NodeHistory) -> tuple[int, str]:
    return (node.attempts[0].group_rank or 0 if node.attempts else 0, node.id)


def _estimate_offsets(rounds: list[_Ends]) -> dict[str, float]:
    rough: dict[str, float] = {}
    readings: dict[str, list[float]] = defaultdict(list)
    for ends in rounds:
        known = [end - rough[source] for source, end in ends.items() if source in rough]
        true_end = median(known) if known else _majority_time(list(ends.values()))
        for source, end in ends.items():
            rough.setdefault(source, end - true_end)
            readings[source].append(end - true_end)
    return {source: median(values) for source, values in readings.items()}


def _majority_time(ends: list[float]) -> float:
    """Return the first node's time, or the median if most of the others disagree with it."""
    agreeing = sum(abs(end - ends[0]) <= TRUSTED_WITHIN_S for end in ends)
    return ends[0] if 2 * agreeing >= len(ends) else sorted(ends)[len(ends) // 2]
