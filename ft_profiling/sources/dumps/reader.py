"""The reader of dumps. They add to the attempt in which they were taken, or stand as a job."""

import time
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from statistics import median_low

from ft_profiling.analysis.blame.hang_detection import open_stall
from ft_profiling.analysis.thresholds import CLOCKS_DIFFER_S
from ft_profiling.model.errors import InputError
from ft_profiling.model.history import Attempt, Failure, NodeHistory, RankState, Stall
from ft_profiling.model.ranks import ranks_in_words
from ft_profiling.sources.dumps.files import is_dump, rank_in, read_dump
from ft_profiling.sources.dumps.schema import comm_state, stack_of
from ft_profiling.sources.files import InputFile
from ft_profiling.sources.reader import Collected, Reader

_USUAL_TIMEOUT_S = 600.0
_NO_TIMES = (
    "Flight Recorder's dumps show who waited for whom, but no steps and no launcher. "
    "So the time lost is not known; give the profile folder or the job's log with them."
)


@dataclass
class RankDump:
    state: RankState
    latest: float | None  # when its last operation was queued
    timeout_s: float | None
    written_at: float


class DumpReader(Reader):
    def __init__(self) -> None:
        self._dumps: dict[int, list[RankDump]] = defaultdict(list)
        self._unusable: list[InputError] = []

    def recognises(self, beginning: bytes) -> bool:
        return is_dump(beginning)

    def read(self, file: InputFile, collected: Collected) -> None:
        try:
            dump = read_dump(file)
        except InputError as error:  # a rank that is killed as it dumps leaves half a file
            self._unusable.append(error)
            return
        rank = rank_in(file.path.name) if file.path else None
        if file.path is None or rank is None:
            raise InputError(f"{file.name}: a dump's name must end in its rank, as torch names it")
        pending, last = dump.unfinished, dump.entries[-1] if dump.entries else None
        state = RankState(rank, comms=comm_state([dump], from_file=True), placed=False)
        state.stack = stack_of(pending[0]) if pending else None
        latest = last.time_created_ns / 1e9 if last and 0 < last.time_created_ns < 1e20 else None
        timeout_s = last.timeout_ms / 1e3 if last and last.timeout_ms else None
        self._dumps[rank].append(RankDump(state, latest, timeout_s, file.path.stat().st_mtime))

    def finish(self, collected: Collected) -> None:
        if self._unusable and not self._dumps:
            raise self._unusable[0]
        for error in self._unusable:
            collected.warn(f"Skipped {error}.")
        if not self._dumps:
            return
        dumps, at = _of_one_hang(self._dumps, collected)
        states = [dump.state for dump in dumps]
        if attempts := _attempts_at(at, collected.nodes):
            _add_to(attempts, states, at)
        else:
            collected.nodes.append(_as_a_job(states, at))
            if len(collected.nodes) > 1:
                collected.warn("The dumps are from a time at which none of these jobs ran.")


def _of_one_hang(
    by_rank: dict[int, list[RankDump]], collected: Collected
) -> tuple[list[RankDump], float]:
    """Return each rank's dump of the latest hang, and when that began.

    Each hang overwrites the files, except those of the ranks that could not dump.
    """
    dumps = [max(own, key=lambda it: (it.latest or 0, it.written_at)) for own in by_rank.values()]
    if any(len(own) > 1 for own in by_rank.values()):
        collected.warn("Some ranks have several dumps, of which the latest was read.")
    times = [dump.latest for dump in dumps if dump.latest]
    if not times:
        return dumps, max(dump.written_at for dump in dumps)
    at = median_low(times)
    stale = {
        dump.state.rank
        for dump in dumps
        if dump.latest and abs(dump.latest - at) > max(dump.timeout_s or 0, _USUAL_TIMEOUT_S)
    }
    if stale:
        collected.warn(f"The dump of {ranks_in_words(stale)} is of another time, and was left out.")
    return [dump for dump in dumps if dump.state.rank not in stale], at


def _attempts_at(at: float, nodes: list[NodeHistory]) -> list[Attempt]:
    """Return the attempts that ran then, of a journal if there is one."""
    running = [
        attempt
        for node in nodes
        for attempt in node.attempts
        if attempt.started and attempt.begun_at - CLOCKS_DIFFER_S <= at <= _end_of(attempt)
    ]
    found = list({attempt.node: attempt for attempt in running}.values())
    found = [attempt for attempt in found if not attempt.node.unobserved] or found
    # A log's times have no zone, and may begin only with its failure.
    if not found and len({node.launch for node in nodes}) == 1 and nodes[0].unobserved:
        found = [node.attempts[-1] for node in nodes if node.attempts]
    return found


def _end_of(attempt: Attempt) -> float:
    return min([attempt.node.until, *attempt.noticed]) + CLOCKS_DIFFER_S


def _add_to(attempts: list[Attempt], states: Iterable[RankState], at: float) -> None:
    unplaced = {state.rank: state for state in states}
    for attempt in attempts:
        stall = open_stall(attempt)
        own = {state.rank: state for state in (stall.ranks if stall else ())}
        for rank in {*own, *_ranks_of(attempt)} & unplaced.keys():
            dumped = replace(unplaced.pop(rank), placed=True)
            own[rank] = _joined(own[rank], dumped) if rank in own else dumped
        if attempt is attempts[-1]:
            own.update(unplaced)
        if stall:
            stall.ranks = list(own.values())
        elif own:
            seen_at = max(at, attempt.last_step or at)
            attempt.stalls += (Stall(attempt.last_step or at, seen_at, False, list(own.values())),)


def _joined(seen: RankState, dumped: RankState) -> RankState:
    """What the agent read of gloo is whole. Of NCCL it has only the counters."""
    known = seen.comms and seen.comms.pending and seen.comms.pending[0].kind
    return seen if known else replace(seen, comms=dumped.comms)


def _ranks_of(attempt: Attempt) -> Iterator[int]:
    """torchrun numbers the ranks node by node."""
    yield from attempt.ranks
    size, nodes, index = attempt.world_size, attempt.node_count, attempt.group_rank
    if size and nodes and index is not None and size % nodes == 0:
        yield from range(index * size // nodes, (index + 1) * size // nodes)


def _as_a_job(states: list[RankState], at: float) -> NodeHistory:
    name = time.strftime("dumps-%Y%m%d-%H%M%S", time.gmtime(at))
    node = NodeHistory("unknown", name, at, at, own_launch=name, source_kind="dump")
    node.unobserved = dict.fromkeys(
        (
            "liveness",
            "event_times",
            "worker_starts",
            "launcher_start",
            "rounds",
            "host",
            "placement",
        )
    )
    node.unobserved["steps"] = _NO_TIMES
    attempt = node.begin_attempt()
    groups = {id(it): it for state in states if state.comms for it in state.comms.groups.values()}
    highest = [max(group.members) for group in groups.values() if group.members]
    attempt.start_unseen, attempt.world_size = (
        True,
        1 + max([*highest, *(it.rank for it in states)]),
    )
    if any(state.comms and state.comms.pending for state in states):
        attempt.stalls = (Stall(at, at, False, states),)
        attempt.failures = (Failure("hang", at, timed=False),)
        node.ended_at = at
    return node
