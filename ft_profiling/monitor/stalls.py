"""Notices that steps have stopped, and where each rank stands meanwhile.

A collective can time out long before FT_PROFILING_HANG_S, and by then the agent is killing the
rank that was stuck. So we look quietly during every long pause, and speak only of a stall.
"""

import logging
import time
from collections.abc import Sequence
from concurrent.futures import Future
from typing import NamedTuple

from ft_profiling.analysis.blame import hangs
from ft_profiling.journal import records
from ft_profiling.model.history import RankState
from ft_profiling.monitor.questions import StackQuestion
from ft_profiling.monitor.worker_process import WorkerProcess
from ft_profiling.recording.peers import group_rank, identity_of, read_stalled_ranks
from ft_profiling.recording.recording import Recording
from ft_profiling.recording.step_log import TokenBucket
from ft_profiling.render.stalls import stall_line, stall_text
from ft_profiling.system.sidecar import result_of
from ft_profiling.worker.progress import Message

_PAUSE_S = 2.0
_LEAST_HANG_S = 60.0
_PEERS_RECORD_WITHIN_S = 2.0
_READ_PEERS_S = 10.0
_STACKS_LIMIT = 12_000


class Pause:
    def __init__(self, since: float, noticed_at: float) -> None:
        self.since, self.noticed_at = since, noticed_at
        self.looked_at = float("-inf")
        self.states: dict[int, RankState] = {}
        self.reporting = False
        self.reported_at: float | None = None
        self.logged = False


class _Gathering(NamedTuple):
    others: Future[list[RankState]]
    deadline: float
    own: list[RankState]
    idle_s: float


class StallDetector:
    """Lasts for the agent's lifetime."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._bucket = TokenBucket(5, 3600.0)
        self._initialization_s: float | None = None
        self._gathering: _Gathering | None = None
        self.begin_attempt(0.0)

    def begin_attempt(self, now: float) -> None:
        self._began_at = now
        self._pause: Pause | None = None
        self._questions: list[StackQuestion] = []
        self._overdue: list[StackQuestion] = []

    def tick(self, workers: Sequence[WorkerProcess], now: float) -> None:
        pythons = [python for worker in workers if worker.at_work and (python := worker.python)]
        steps = [at for python in pythons if (at := python.last_step_at)]
        self._collect(now)
        if not pythons or (not steps and any(m.python and m.python.source for m in workers)):
            return
        since = min(steps, default=self._began_at)
        if steps:
            first_step = max(python.first_step_at or 0.0 for python in pythons)
            self._initialization_s = first_step - self._began_at
        if self._pause and since > self._pause.noticed_at:
            self._resume(self._pause, since)
        hang_s = self._hang_s(stepped=bool(steps))
        if now - since < min(hang_s, max(_PAUSE_S, 3 * (self._recording.steps.median_step or 0))):
            return
        pause = self._pause = self._pause or Pause(since, now)
        if self._questions:
            return
        if pause.reporting:
            self._report(pause, now)
        stalled = now - since >= hang_s and not pause.reporting
        if stalled or now - pause.looked_at >= (_PAUSE_S if now - since < _LEAST_HANG_S else 10.0):
            pause.looked_at, pause.reporting = now, pause.reporting or stalled
            self._questions = [StackQuestion(python, now, insist=stalled) for python in pythons]

    def end_attempt(self, now: float) -> None:
        self._collect(now)
        if self._pause and self._pause.states:
            self._recording.write(_record(self._pause, now))

    def _hang_s(self, stepped: bool) -> float:
        step = self._recording.steps.median_step or 0.0
        hang_s = self._recording.settings.hang_s or max(_LEAST_HANG_S, 10 * step)
        if stepped:
            return hang_s
        # Only an earlier attempt can say how long the way to the first step should be.
        usual = self._initialization_s
        return float("inf") if usual is None else 2 * usual + hang_s

    def _resume(self, pause: Pause, at: float) -> None:
        if pause.reported_at is not None:
            self._recording.say(f"Steps resumed after {at - pause.since:.0f} s.")
        self._overdue += self._questions
        self._pause, self._questions = None, []

    def _collect(self, now: float) -> None:
        self._overdue = [asked for asked in self._overdue[-100:] if not asked.question.answer()]
        for asked in list(self._questions):
            if (answer := asked.answer(now)) is None:
                continue
            self._questions.remove(asked)
            if "error" in answer:
                self._overdue.append(asked)
            if self._pause and not asked.python.raised and not asked.python.leaving_at:
                known = self._pause.states.get(asked.python.rank)
                if not (known and self._pause.reporting and "error" in answer):
                    self._pause.states[asked.python.rank] = _state(asked, answer)

    def _report(self, pause: Pause, now: float) -> None:
        if pause.reported_at is None:
            pause.reported_at = now
            if self._bucket.has_room(now):
                self._bucket.spend(now)
                self._recording.write(_record(pause, now))
        node = self._recording.node
        alone = (node.attempts[-1].node_count or 1) == 1
        gathers = not alone and group_rank(node) == 0
        if pause.logged or (gathers and now - pause.reported_at < _PEERS_RECORD_WITHIN_S):
            return
        pause.logged = True
        states, idle_s = list(pause.states.values()), now - pause.since
        if gathers:
            deadline = time.monotonic() + _READ_PEERS_S
            directory = self._recording.settings.directory
            reading = self._recording.executor.submit(
                read_stalled_ranks, identity_of(node), directory, deadline
            )
            self._gathering = _Gathering(reading, deadline, states, idle_s)
        elif alone or not all(map(hangs.is_waiting, states)):
            self._recording.say(stall_text(states, idle_s), logging.WARNING)
        else:
            self._recording.say(stall_line(states, idle_s), logging.WARNING)

    def log_gathered(self) -> None:
        """With the other nodes' ranks once they are read, or without them when time is up."""
        if self._gathering is None:
            return
        reading, deadline, states, idle_s = self._gathering
        if reading.done() or time.monotonic() > deadline:
            self._gathering = None
            others = result_of(reading) or []
            self._recording.say(stall_text(states + others, idle_s), logging.WARNING)


def _state(asked: StackQuestion, answer: Message) -> RankState:
    python, threads = asked.python, answer.get("threads")
    stack = threads[0]["stack"] if threads else f"  ({answer.get('error', 'no Python frame')})"
    counts = answer.get("collectives"), answer.get("waiting")
    return RankState(python.rank, python.last_step_at, python.phase, *counts, stack)


def _record(pause: Pause, now: float) -> records.StallRecord:
    """In a large job nearly all ranks only wait, and of those the innermost frames are enough."""
    reported = pause.reported_at is not None
    kept = {}
    for rank, state in pause.states.items():
        frames = (8 if reported else 1) if hangs.is_waiting(state) else 40
        kept[rank] = "\n".join((state.stack or "").split("\n")[-frames:])
    stacks = list(dict.fromkeys(kept.values()))
    ranks = [
        records.StalledRank(
            rank=rank,
            last_step_at=state.last_step_at,
            phase=state.phase,
            collectives=state.collectives,
            waiting=state.waiting,
            stack=stacks.index(kept[rank]),
        )
        for rank, state in sorted(pause.states.items())
    ]
    each = _STACKS_LIMIT // max(1, len(stacks))
    return records.StallRecord(now, pause.since, reported, ranks, [it[-each:] for it in stacks])
