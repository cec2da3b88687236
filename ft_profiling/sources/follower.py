"""Follows journals as they grow, and keeps of each job only its open rounds and the summaries.

Whatever overturns a summary, such as a record that comes late, makes it begin again. So its jobs
are always those that one reading of all the journals would give.
"""

import gc
import heapq
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from ft_profiling.analysis.fold import FoldState, JobFold
from ft_profiling.analysis.forgetting import forget
from ft_profiling.analysis.timeline.jobs import group_jobs
from ft_profiling.journal import SUMMARIES_SUFFIX
from ft_profiling.journal.tail import JournalChanged, JournalTail, ReadSoFar
from ft_profiling.model.history import NodeHistory
from ft_profiling.sources.cache_file import read_cache, write_cache

STEP_BYTES = 16 << 20  # are read between two looks at what is settled
WORTH_SETTLING_BYTES = 1 << 20
_SMALLEST_BLOCK = 4096
_MOST_OPEN_BYTES = 100 << 20  # inside a job, where they take up to seven times that of its memory
# If what is read next overturns a summary, the next try leaves so many seconds open.
_LAGS_S = (0.0, 3600.0, 86_400.0, math.inf)


@dataclass
class _Summaries:
    state: FoldState
    journals: dict[str, ReadSoFar]  # by the file's name


class Follower:
    def __init__(self, in_the_job: bool = False) -> None:
        self._in_the_job = in_the_job
        self._tails: dict[Path, JournalTail] = {}
        self._by_source: dict[str, JournalTail] = {}
        self._states: dict[str, FoldState] = {}  # by the source of the job's first node
        self._open_bytes = 0
        self.unsaved_bytes, self.has_settled_more = 0, False
        self.nodes: list[NodeHistory] = []  # of the latest jobs, before they were grouped

    def jobs(
        self, paths: Sequence[Path], has_read: Callable[[int], object] = lambda size: None
    ) -> list[JobFold]:
        """Raises OSError, InputError, and MemoryError if it would take too much of a job's."""
        if self._tails.keys() - set(paths):
            self._tails, self._states = {}, {}
        new = [path for path in paths if path not in self._tails]
        self._tails |= {path: JournalTail(path) for path in new}
        for path in new:
            self._resume(path)
        for lag in (0.0,) * bool(self._states) + _LAGS_S:
            if (jobs := self._catch_up(lag, has_read)) is not None:
                return jobs
            self._tails, self._states = {path: JournalTail(path) for path in paths}, {}
            self._open_bytes = 0
        raise OSError("the journals keep changing")

    def save(self, job: JobFold) -> None:
        """Leave a file beside the job's first journal, from which another follower can go on."""
        tails = [self._by_source[node.source] for node in job.nodes]
        if state := self._states.get(job.nodes[0].source):
            summaries = _Summaries(state, {tail.path.name: tail.read for tail in tails})
            write_cache(tails[0].path.with_suffix(SUMMARIES_SUFFIX), summaries)
        self.unsaved_bytes, self.has_settled_more = 0, False

    def _resume(self, first: Path) -> None:
        if not (stored := read_cache(first.with_suffix(SUMMARIES_SUFFIX), _Summaries)):
            return
        tails = [JournalTail(first.parent / name, read) for name, read in stored.journals.items()]
        known = (self._tails.get(tail.path) for tail in tails)
        if all(tail and not tail.read.builders for tail in known):
            self._tails |= {tail.path: tail for tail in tails}
            self._states[tails[0].read.builders[0].primary.source] = stored.state

    def _catch_up(self, lag: float, has_read: Callable[[int], object]) -> list[JobFold] | None:
        """None if a summary does not hold."""
        while True:
            if self._in_the_job and self._open_bytes > _MOST_OPEN_BYTES:
                self._tails, self._by_source, self._states, self.nodes = {}, {}, {}, []
                raise MemoryError("too much of the job is open to follow it")
            try:
                horizon = self._read_on(has_read)
            except JournalChanged:
                return None
            jobs = self._jobs(horizon)
            if not self._settle_all(jobs, horizon if horizon == math.inf else horizon - lag):
                return None
            if horizon == math.inf:
                return jobs
            jobs, self.nodes = [], []
            gc.collect(0)  # those copies refer to each other, and a command pauses the collector

    def _settle_all(self, jobs: list[JobFold], horizon: float) -> bool:
        """False if a summary does not hold."""
        # A file of several nodes, or a copy of a journal, cannot be forgotten by node.
        plain = len(self.nodes) == len(self._by_source) == len(set(self._by_source.values()))
        resumed = sum(job.state.settled_at is not None for job in jobs)
        if resumed != len(self._states) or (resumed and not plain):
            return False
        if not all(job.holds() for job in jobs):
            return False
        for job in jobs if plain else ():
            self._settle(job, horizon)
        return True

    def _read_on(self, has_read: Callable[[int], object]) -> float:
        """Read the journals that are furthest behind. Returns the time up to which all are read."""
        tails = [tail for tail in self._tails.values() if tail.has_more or not tail.has_ended]
        size, read = max(_SMALLEST_BLOCK, STEP_BYTES // (4 * len(tails) + 1)), 0
        # Those that were read to their end, or not yet by us, come first: they may have grown.
        known = [tail.has_more and tail.has_been_read for tail in tails]
        behind = [(t.read_until if known[n] else -math.inf, n) for n, t in enumerate(tails)]
        heapq.heapify(behind)
        while behind and (read < STEP_BYTES or behind[0][0] == -math.inf):
            index = heapq.heappop(behind)[1]
            read += tails[index].read_on(size)
            if tails[index].has_more:
                heapq.heappush(behind, (tails[index].read_until, index))
        has_read(read)
        self._open_bytes, self.unsaved_bytes = self._open_bytes + read, self.unsaved_bytes + read
        return behind[0][0] if behind else math.inf

    def _jobs(self, horizon: float) -> list[JobFold]:
        """As they stood at `horizon`, when a node that writes later was alive."""
        self.nodes, self._by_source = [], {}
        for tail in self._tails.values():
            for node in tail.histories():
                if tail.has_more and node.ended_at is None:
                    node.alive, node.last_seen = True, max(node.last_seen, horizon)
                if node.records or not tail.has_more:
                    self.nodes.append(node)
                    self._by_source[node.source] = tail
        return [
            JobFold(job.id, job.launches, self._states.get(job.nodes[0].source) or FoldState())
            for job in group_jobs(self.nodes)
        ]

    def _settle(self, job: JobFold, horizon: float) -> None:
        read = {node.source: self._by_source[node.source].read for node in job.nodes}
        worth = self._in_the_job or sum(own.offset for own in read.values()) > WORTH_SETTLING_BYTES
        if worth and (state := job.settled(horizon)) is not job.state:
            forget(job, state, {source: own.builders[0].primary for source, own in read.items()})
            self._states[job.nodes[0].source] = state
            self._open_bytes, self.has_settled_more = 0, True
