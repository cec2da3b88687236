"""The ranks that others wait for, and that wait for nobody.

NCCL only queues an operation, so a host runs ahead of its device, and a rank has many that are
unfinished. A rank holds the job up if its host has stopped asking, or its device stopped doing.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import NamedTuple

from ft_profiling.analysis.blame.stacks import group_by_likeness, place_of, torch_call
from ft_profiling.analysis.blame.wait_graph import Wait, WaitGraph
from ft_profiling.model.collectives import Operation
from ft_profiling.model.history import RankState
from ft_profiling.model.quantities import counted
from ft_profiling.model.ranks import ranks_in_words
from ft_profiling.model.vocabulary import EvidenceSource

# The root of one of these can finish before the others begin.
_ROOTED = ("broadcast", "reduce", "gather", "scatter", "coalesced")
_FEW = 2


class Finding(NamedTuple):
    ranks: Iterable[int]
    sure: bool
    text: str
    source: EvidenceSource = "flight_recorder"
    disagreement: bool = False  # the program asked its ranks for different things
    waiters: Collection[int] = ()  # whom the text names as waiting for them


def find_blocking_ranks(graph: WaitGraph) -> list[Finding]:
    """Return the findings, the most telling first. One without ranks says why there are none."""
    if found := list(_mismatches(graph)):
        return found
    found = [*_idle(graph), *_overtaken(graph), *_not_started(graph)]
    found += _unresponsive(graph, alone=not found)
    named = {rank for finding in found for rank in finding.ranks}
    found += _last_to_finish(graph, named)
    found += _host_behind(graph, {rank for finding in found for rank in finding.ranks})
    fallbacks: tuple[Callable[[WaitGraph], Iterable[Finding]], ...] = (
        _without_records,
        _all_inside,
        _out_of_step,
        _deadlock,
        _odd_stack,
    )
    for fallback in fallbacks:
        found = found or list(fallback(graph))
    return found


def _mismatches(graph: WaitGraph) -> Iterator[Finding]:
    for wait in graph.waits:
        sides: dict[tuple[str, str | None], list[int]] = defaultdict(list)
        for rank, operation in wait.waiting.items():
            if operation.kind:
                sides[operation.kind, operation.size].append(rank)
        if len(sides) < 2:
            continue
        *others, most = sorted(sides.values(), key=len)
        odd = [rank for ranks in others for rank in ranks] if len(others[-1]) < len(most) else []
        calls = "; ".join(
            f"{ranks_in_words(ranks)} called {kind}"
            + (f" on {size}" if size else "")
            + _at(graph, ranks)
            for (kind, size), ranks in sorted(sides.items(), key=lambda side: len(side[1]))[:4]
        )
        text = f"ranks disagree about {graph.describe(wait.operation._replace(kind=None))}: {calls}"
        sure = len(most) > len(odd) + len(wait.absent) + len(wait.unseen)
        yield Finding(odd, sure, text, disagreement=True)
        return


def _at(graph: WaitGraph, ranks: list[int]) -> str:
    state = graph.states[ranks[0]]
    saving = " as it saved a checkpoint" if state.phase == "checkpoint_save" else ""
    place = place_of(state)
    return saving + (f" at {place.removesuffix(' in <module>')}" if place else "")


def _is_idle(graph: WaitGraph, state: RankState) -> bool:
    if state.rank in graph.waiting or state.absence in ("stopped", "silent"):
        return False
    return bool(state.comms or state.stack or state.phase or state.absence)


def _idle(graph: WaitGraph) -> Iterator[Finding]:
    idle = {rank for rank, state in graph.states.items() if _is_idle(graph, state)}
    # Without Flight Recorder, a rank that stands where a waiting one does is waiting too.
    for group in group_by_likeness(it for it in graph.states.values() if it.stack and not it.comms):
        if any(state.rank in graph.waiting for state in group):
            idle -= {state.rank for state in group}
    if lone := _lone_caller(graph, idle):
        yield lone
        return
    dumped = any(comms.from_dump for comms in graph.comms.values())
    idle = idle & graph.comms.keys() if dumped else idle
    outnumbered = len(idle) <= len(graph.states) - len(idle) + len(graph.unheard) + 1
    needed: set[int] = set()
    for wait, ranks in _waits_for(graph, idle):
        needed.update(ranks)
        yield _waited(graph, wait, ranks, outnumbered)
    for peer, waiters in _by_stacks_peer(graph, idle).items():
        needed.add(peer)
        yield _waited_blindly(graph, waiters, [peer], outnumbered)
    if (blind := _blind_waiters(graph)) and (rest := idle - needed):
        yield _waited_blindly(graph, blind, rest, len(idle) == 1)


def _lone_caller(graph: WaitGraph, idle: set[int]) -> Finding | None:
    """One rank is in a collective, and nothing shows the many others to be stuck."""
    if len(graph.waiting) != 1 or len(idle) < 2:
        return None
    states = [graph.states[rank] for rank in idle]
    done = all(state.absence == "left" for state in states)
    if not done and (len(idle) < 3 or any(state.stack for state in states)):
        return None
    [rank] = graph.waiting
    if rank not in graph.pending:
        return None
    text = f"rank {rank} alone called {graph.describe(graph.pending[rank][0])}"
    return Finding([rank], False, text, disagreement=True)


def _waits_for(graph: WaitGraph, ranks: set[int]) -> Iterator[tuple[Wait, list[int]]]:
    """Yield waits that together name each of these ranks that is waited for, the widest first."""
    left = set(ranks)

    def directness(wait: Wait) -> int:
        return sum(graph.is_first(rank, operation) for rank, operation in wait.waiting.items())

    needing = [it for it in graph.waits if not left.isdisjoint([*it.absent, *it.unseen])]
    for wait in sorted(needing, key=directness, reverse=True):
        if missed := [rank for rank in (*wait.absent, *wait.unseen) if rank in left]:
            left.difference_update(missed)
            yield wait, missed


def _waited(
    graph: WaitGraph, wait: Wait, ranks: list[int], sure: bool, remark: str = ""
) -> Finding:
    what = graph.describe(wait.operation)
    text = f"{ranks_in_words(wait.waiting)} waited in {what} for {ranks_in_words(ranks)}{remark}"
    return Finding(ranks, sure, text, waiters=wait.waiting)


def _by_stacks_peer(graph: WaitGraph, ranks: set[int]) -> dict[int, list[int]]:
    waiters = defaultdict(list)
    for state in graph.states.values():
        if state.waits_for is not None and state.waits_for in ranks:
            waiters[state.waits_for].append(state.rank)
    return waiters


def _blind_waiters(graph: WaitGraph) -> set[int]:
    """Return the ranks that wait, with nothing to show for whom."""
    told = {state.rank for state in graph.states.values() if state.waits_for is not None}
    open_ended = {rank for wait in graph.waits if wait.open_ended for rank in wait.waiting}
    return (graph.waiting - graph.pending.keys() - told) | open_ended


def _waited_blindly(
    graph: WaitGraph, waiters: Collection[int], ranks: Iterable[int], sure: bool, remark: str = ""
) -> Finding:
    states = [graph.states[rank] for rank in waiters if rank in graph.states]
    calls = Counter(state.call or torch_call(state.stack) for state in states)
    places = {place_of(state) for state in states}
    what = ""
    if named := [call for call, _ in calls.most_common(3) if call]:
        what = f" in {' or '.join(named)}"
    elif len(places) == 1 and None not in places:
        what = f" at {places.pop()}"
    text = f"{ranks_in_words(waiters)} waited{what} for {ranks_in_words(ranks)}{remark}"
    return Finding(ranks, sure, text, "stacks", waiters=waiters)


def _unresponsive(graph: WaitGraph, alone: bool) -> Iterator[Finding]:
    states = [it for it in graph.states.values() if it.rank not in graph.waiting]
    stopped = {state.rank for state in states if state.absence == "stopped"}
    silent = {state.rank for state in states if state.absence == "silent" and graph.waiting}
    for ranks, why in ((stopped, "stopped"), (silent, "no answer")):
        sure = ranks is stopped or (alone and len(stopped | silent) == 1)
        told: set[int] = set()
        for wait, missed in _waits_for(graph, ranks):
            told.update(missed)
            yield _waited(graph, wait, missed, sure, f" ({why})")
        if (rest := ranks - told) and graph.waiting:
            yield _waited_blindly(graph, graph.waiting, rest, sure, f" ({why})")
        elif rest and len(rest) < len(graph.states):
            yield Finding(rest, sure, f"{ranks_in_words(rest)}: {why}", "stacks")


def _passed_by_peers(graph: WaitGraph) -> dict[int, list[Operation]]:
    """Return each rank's unfinished collectives that a peer could only finish with its help."""
    front: dict[str, int] = {}
    for wait in graph.waits:
        group = wait.operation.group
        if wait.finished and not group.startswith("gloo"):
            furthest = max(graph.last_finished(rank, group) for rank in wait.finished)
            front[group] = max(furthest, front.get(group, 0))
    passed = {
        rank: [
            it
            for it in operations
            if not it.p2p and it.sequence <= front.get(it.group, -1) and it.kind not in _ROOTED
        ]
        for rank, operations in (graph.pending.items() if front else ())
    }
    return {rank: operations for rank, operations in passed.items() if operations}


def _overtaken(graph: WaitGraph) -> Iterator[Finding]:
    """After a device's error its rank's record stands still, while the others' go on for a bit."""
    for rank, passed in sorted(_passed_by_peers(graph).items()):
        known = passed[0].kind is not None
        if len(passed) > (1 if known else 2):
            later = counted(len(passed) - 1, "later one") if known else "several later ones"
            text = (
                f"rank {rank} never finished {graph.describe(passed[0])}, nor {later}, "
                "though its peers did: its device failed, and the others waited for it"
            )
            yield Finding([rank], known, text)


def _last_to_finish(graph: WaitGraph, named: set[int]) -> Iterator[Finding]:
    for rank, (operation, *_) in sorted(_passed_by_peers(graph).items()):
        peers = [it for it in graph.members(operation.group) or () if it != rank]
        if rank in named or operation.kind is None or not named.isdisjoint(peers):
            continue
        seen = (peer for peer in peers if peer in graph.comms)
        if all(graph.last_finished(peer, operation.group) >= operation.sequence for peer in seen):
            text = f"rank {rank} alone did not finish {graph.describe(operation)}"
            yield Finding([rank], False, text)


def _not_started(graph: WaitGraph) -> Iterator[Finding]:
    """A device that has finished all earlier operations and begun no other is stuck in a kernel."""
    busy = {rank for rank, ops in graph.pending.items() if any(it.started for it in ops)}
    stuck = graph.pending.keys() - busy - _passed_by_peers(graph).keys()
    # If most show no start, only some groups are timed.
    for rank in sorted(stuck) if busy and len(stuck) <= len(busy) else ():
        what = graph.describe(graph.pending[rank][0])
        yield Finding([rank], True, f"rank {rank} queued {what}, but its device never began it")


def _host_behind(graph: WaitGraph, named: set[int]) -> Iterator[Finding]:
    """A host that stopped asking, where another ran on whose device had got no further.

    The first and the last rank also stop to log a loss, which follows a collective.
    """
    queues: dict[tuple[tuple[str | None, int], ...], list[int]] = defaultdict(list)
    for rank, operations in graph.pending.items():
        if rank not in named and graph.comms[rank].from_dump:
            queues[tuple((it.kind, it.sequence) for it in operations)].append(rank)
    behind = [
        (rank, twins)
        for queue, ranks in queues.items()
        if len(ranks) <= _FEW and (twins := _ran_further(queue, queues))
        for rank in ranks
    ]
    loggers = (0, max(graph.states, default=0))
    behind = [
        (rank, twins)
        for rank, twins in behind
        if rank not in loggers or all(it.p2p for it in graph.pending[rank])
    ]
    for rank, twins in behind if len(behind) <= _FEW else ():
        text = f"rank {rank} stopped queuing operations earlier than {ranks_in_words(twins)}"
        yield Finding([rank], False, text)


def _ran_further(
    queue: tuple[tuple[str | None, int], ...],
    queues: dict[tuple[tuple[str | None, int], ...], list[int]],
) -> list[int]:
    return [
        rank
        for other, ranks in queues.items()
        if queue[-1] != other[-1] and queue[-1] in other and set(queue) < set(other)
        for rank in ranks
    ]


def _without_records(graph: WaitGraph) -> Iterator[Finding]:
    """A rank that died, or whose host is stuck for good, leaves no dump."""
    clear = [wait for wait in graph.waits if wait.is_clear and wait.unseen]
    clear = [wait for wait in clear if not wait.operation.p2p] or clear
    unseen = {rank for wait in clear for rank in wait.unseen} - graph.waiting
    few = max(_FEW if len(graph.states) > _FEW else 1, len(graph.states) // 8)
    remark = ", of which there is no record"
    if unseen:
        wait = max(clear, key=lambda wait: len(wait.waiting))
        found = _waited(graph, wait, wait.unseen, False, remark)
        yield found._replace(ranks=unseen if len(unseen) <= few else [])
    elif graph.unheard and graph.waiting and not graph.pending:
        found = _waited_blindly(graph, graph.waiting, graph.unheard, False, remark)
        yield found if len(graph.unheard) <= few and graph.states else found._replace(ranks=[])


def _all_inside(graph: WaitGraph) -> Iterator[Finding]:
    if clear := [wait for wait in graph.waits if wait.is_clear and not wait.unseen]:
        wait = min(clear, key=lambda wait: (wait.operation.p2p, len(wait.waiting)))
        ranks = {*wait.waiting, *([] if wait.operation.peer is None else [wait.operation.peer])}
        yield Finding(
            [],
            False,
            f"{ranks_in_words(ranks)} all entered {graph.describe(wait.operation)} and none "
            "finished it, which points to one of their devices or to a link between them",
        )


def _out_of_step(graph: WaitGraph) -> Iterator[Finding]:
    """Under gloo a rank's extra collective can finish on what its peers sent for their next."""
    if len(graph.waits) != 2 or len({state.step for state in graph.states.values()}) != 1:
        return
    behind, ahead = sorted(graph.waits, key=lambda wait: wait.operation.sequence)
    call = behind.operation
    alike = (call.group, call.kind, call.size) == (
        ahead.operation.group,
        ahead.operation.kind,
        ahead.operation.size,
    )
    if alike and call.kind and call.group.startswith("gloo") and behind.finished:
        text = (
            f"{ranks_in_words(ahead.waiting)} probably made a collective that "
            f"{ranks_in_words(behind.waiting)} did not: in the same step and call, their numbers "
            f"are #{ahead.operation.sequence} and #{call.sequence}"
        )
        yield Finding(list(ahead.waiting), False, text, disagreement=True)


def _deadlock(graph: WaitGraph) -> Iterator[Finding]:
    """Every rank waits for another. The one that the fewest agree with is likeliest at fault."""
    firsts = [
        wait
        for wait in graph.waits
        if wait.absent
        and any(graph.is_first(rank, it) or not it.kind for rank, it in wait.waiting.items())
    ]
    if not firsts:
        return
    collectives = sorted((wait for wait in firsts if not wait.operation.p2p), key=_agreement)
    sends_only = {rank for rank, ops in graph.pending.items() if all(it.p2p for it in ops)}
    if 0 < len(late := sends_only & {r for wait in collectives for r in wait.absent}) <= _FEW:
        for wait, ranks in _waits_for(graph, late):
            yield _waited(graph, wait, ranks, False)
        return
    waits = collectives or firsts
    first, *others = waits
    ordered = all(wait.operation.kind for wait in firsts) and not _blind_waiters(graph)
    in_groups = ordered and len(collectives) == len(firsts) > 1
    alone = in_groups and _agreement(first) < _agreement(others[0])
    told = "; ".join(_waited(graph, wait, wait.absent, False).text for wait in waits[:2])
    text = ("ranks disagree about the group: " if in_groups else "all ranks waited: ") + told
    yield Finding(first.waiting if alone else [], False, text, disagreement=in_groups)


def _agreement(wait: Wait) -> float:
    return len(wait.waiting) / (len(wait.waiting) + len(wait.absent))


def _odd_stack(graph: WaitGraph) -> Iterator[Finding]:
    groups = group_by_likeness(state for state in graph.states.values() if state.stack)
    if len(groups) == 2 and len(groups[0]) == 1 < len(groups[1]):
        [odd], others = groups
        if odd.rank not in graph.waiting:
            alike = ranks_in_words(state.rank for state in others)
            yield Finding(
                [odd.rank], False, f"rank {odd.rank} alone differs from {alike}", "stacks"
            )
