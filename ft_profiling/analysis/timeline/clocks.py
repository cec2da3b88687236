"""Corrects nodes' clocks, using the fact that all nodes leave a rendezvous at the same moment."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from operator import add
from statistics import median

from ft_profiling.analysis.timeline.transitions import counted_rounds
from ft_profiling.model.history import NodeHistory

TRUSTED_WITHIN_S = 2.0

_Ends = dict[str, float]  # when a round's rendezvous ended, by journal


def align_clocks(nodes: Sequence[NodeHistory]) -> None:
    if len({node.source for node in nodes}) < 2:
        return
    rounds = _round_ends(nodes)
    if all(max(ends.values()) - min(ends.values()) <= TRUSTED_WITHIN_S for ends in rounds):
        return
    offsets = _estimate_offsets(rounds)
    for node in nodes:
        node.convert_times(partial(add, -offsets.get(node.source, 0.0)))
        node.clock_error = TRUSTED_WITHIN_S
    spread = max(offsets.values()) - min(offsets.values())
    nodes[0].warn(
        f"The nodes' clocks differ by up to {spread:.1f} s. They were aligned by the ends of "
        f"their rendezvous, so times on different nodes are uncertain by {TRUSTED_WITHIN_S:g} s."
    )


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
