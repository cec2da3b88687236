"""Corrects nodes' clocks, using the fact that all nodes leave a rendezvous at the same moment.

A node's clock is judged by the round in which it joined, so that no later round changes an
earlier one's times.
"""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import partial
from itertools import zip_longest
from operator import add
from statistics import median

from ft_profiling.analysis.thresholds import CLOCKS_DIFFER_S
from ft_profiling.analysis.timeline.transitions import counted_rounds
from ft_profiling.model.history import Attempt, NodeHistory
from ft_profiling.model.quantities import duration
from ft_profiling.model.retiming import convert_times

_BySource = dict[str, float]


def with_aligned_clocks(nodes: list[NodeHistory]) -> list[NodeHistory]:
    """Return the nodes of a launch, with a corrected copy in place of each whose clock is off."""
    if len({node.source for node in nodes}) < 2:
        return nodes
    offsets = {node.source: node.clock_offset for node in nodes if node.folded}
    doubts: _BySource = {}
    rounds = _rounds(nodes)
    for met, following in zip_longest(rounds, rounds[1:], fillvalue=list[Attempt]()):
        off = _newcomers_that_seem_off(met, offsets)
        for source in _only_late(off, offsets, _shared_moments(met, following)):
            del off[source]
        # That its start agrees too may be chance, so its failures are not ordered for certain.
        arrivals = [_moments(met, "rendezvous_started")] if len(rounds) == 1 else []
        doubts |= {source: abs(off.pop(source)) for source in _only_late(off, offsets, arrivals)}
        offsets |= off
    usable = _began_together(nodes)
    nodes = [_corrected(n, offsets.get(n.source, 0.0), doubts.get(n.source), usable) for n in nodes]
    if usable and (spread := max(0.0, *offsets.values(), 0.0) - min(0.0, *offsets.values(), 0.0)):
        nodes[0] = nodes[0].copy()
        nodes[0].warn(
            f"The nodes' clocks differ by up to {duration(spread)}. They were aligned by the ends "
            f"of their rendezvous, so times on different nodes are uncertain by "
            f"{duration(CLOCKS_DIFFER_S)}."
        )
    return nodes


def _corrected(node: NodeHistory, offset: float, doubt: float | None, usable: bool) -> NodeHistory:
    if not offset:
        return node.copy(clock_error=doubt) if doubt and usable else node
    node = node.copy(clock_offset=offset)
    if usable:
        convert_times(node, partial(add, -offset), shared=True)
        node.clock_error = CLOCKS_DIFFER_S
    return node


def _newcomers_that_seem_off(met: list[Attempt], offsets: _BySource) -> _BySource:
    """The other newcomers are entered in `offsets` as true."""
    ends = _moments(met, "rendezvous_completed")
    known = [end - offsets[source] for source, end in ends.items() if source in offsets]
    true_end = median(known) if known else _majority_time(list(ends.values()))
    readings = {source: end - true_end for source, end in ends.items() if source not in offsets}
    offsets.update(dict.fromkeys(readings, 0.0))
    return {source: lead for source, lead in readings.items() if abs(lead) > CLOCKS_DIFFER_S}


def _only_late(off: _BySource, offsets: _BySource, moments: Iterable[_BySource]) -> set[str]:
    """Return the journals that seem off, but agree with the others on a moment that all share.

    A node can leave a rendezvous late, as when it is stopped or a name is slow to resolve.
    """
    found: set[str] = set()
    for moment in moments if off else ():
        if trusted := [
            at - offsets[s] for s, at in moment.items() if s in offsets and s not in off
        ]:
            true_time, doubted = median(trusted), off.keys() & moment.keys()
            found.update(s for s in doubted if abs(moment[s] - true_time) <= CLOCKS_DIFFER_S)
    return found


def _shared_moments(met: list[Attempt], following: list[Attempt]) -> Iterable[_BySource]:
    """Collectives make the first step such a moment, and the exit barrier a job's success."""
    yield _moments(met, "first_step")
    yield _moments(following, "rendezvous_completed")
    done = (a.node for a in met if a.node.outcome == "succeeded" and not a.following)
    yield {node.source: node.until for node in done}


def _moments(attempts: list[Attempt], name: str) -> _BySource:
    return {a.node.source: at for a in attempts if (at := getattr(a, name)) is not None}


def _rounds(nodes: Sequence[NodeHistory]) -> list[list[Attempt]]:
    """Without rounds only the first rendezvous is of all nodes, and not of their replacements."""
    met = [a for node in nodes for a in node.attempts if a.rendezvous_completed is not None]
    counted = {a: number for number, own in enumerate(counted_rounds(nodes)) for a in own}
    rounds: dict[int, dict[object, Attempt]] = defaultdict(dict)
    for attempt in met:
        number = None if attempt.node.static else counted.get(attempt, attempt.round)
        if number is not None:
            rounds[number][attempt.node] = attempt
        elif not attempt.ordinal:
            place = attempt.node if attempt.group_rank is None else attempt.group_rank
            rounds[0].setdefault(place, attempt)
    return [sorted(rounds[number].values(), key=_place_in_round) for number in sorted(rounds)]


def _place_in_round(attempt: Attempt) -> tuple[int, str]:
    return attempt.group_rank or 0, attempt.node.id


def _began_together(nodes: Sequence[NodeHistory]) -> bool:
    """Where nothing else shows it, nodes with equally many attempts are taken to have."""
    if any(node.static or (node.attempts and node.attempts[0].round is not None) for node in nodes):
        return True
    counts = {n.folded + sum(a.started for a in n.attempts[bool(n.folded) :]) for n in nodes}
    return len(counts) == 1


def _majority_time(ends: list[float]) -> float:
    """Return the first node's time, or the median if most of the others disagree with it."""
    agreeing = sum(abs(end - ends[0]) <= CLOCKS_DIFFER_S for end in ends)
    return ends[0] if 2 * agreeing >= len(ends) else sorted(ends)[len(ends) // 2]
