"""Notices that steps have stopped, and where each rank stands meanwhile.

A job can end long before FT_PROFILING_HANG_S, and by then the rank that was stuck is being
killed. So we look quietly during every long pause, and speak only of a stall.
"""

import logging
import time
from collections.abc import Iterable, Sequence
from concurrent.futures import Future
from typing import NamedTuple

from ft_profiling.analysis.blame.hang_detection import is_save_or_evaluation
from ft_profiling.analysis.thresholds import BUSY_SHARE, LONGER_THAN_USUAL, SHORTEST_HANG_S
from ft_profiling.journal import records
from ft_profiling.journal.stalls import record_of
from ft_profiling.journal.writer import as_lines
from ft_profiling.model.history import RankState
from ft_profiling.monitor import rank_state
from ft_profiling.monitor.machine import MachineMonitor
from ft_profiling.monitor.open_pause import OpenPause
from ft_profiling.monitor.questions import StackQuestion
from ft_profiling.monitor.worker_process import WorkerProcess
from ft_profiling.recording.own_job import stall_of_the_job
from ft_profiling.recording.recording import Recording
from ft_profiling.render.stalls import stall_text, stall_text_of_a_node, work_text
from ft_profiling.system.sidecar import NoResult, result_of
from ft_profiling.worker import slot
from ft_profiling.worker.progress import Message

_PAUSE_S = 2.0
_LOOK_TAKES_S = 0.5
_LEAST_HANG_S = 60.0
_PEERS_RECORD_WITHIN_S = 2.0
_READ_PEERS_S = 10.0
_BYTES_PER_S = 350_000 / 86_400
_BURST_BYTES = {False: 60_000, True: 120_000}  # by whether the stall is reported
_MOST_PHASES = 100
_NO_PYTHON = "  (its Python has not started, or runs without the probe)"


class _Look(NamedTuple):
    question: StackQuestion
    steps: float  # the rank's count when it was asked
    asked_at: float
    cpu_s: float | None  # that it had used by then

    def was_busy(self) -> bool:
        used = self.question.python.busy_s
        least = BUSY_SHARE * (time.monotonic() - self.asked_at)
        return used is not None and self.cpu_s is not None and used - self.cpu_s >= least


class _Gathering(NamedTuple):
    text: Future[str]
    deadline: float
    own: list[RankState]
    idle_s: float
    level: int


class StallDetector:
    """Lasts for the agent's lifetime."""

    def __init__(self, recording: Recording, machine: MachineMonitor) -> None:
        self._recording, self._machine = recording, machine
        self._spent_until = float("-inf")  # the journal's allowance for stalls
        self._initialization_s: float | None = None
        self._longest: dict[str, float] = {}  # of the pauses that held each phase, and passed
        self._catching_up = [0.0, 0.0]  # the two longest others, where the host may run ahead
        self._gathering: _Gathering | None = None
        self.begin_attempt(0.0)

    def begin_attempt(self, now: float) -> None:
        self._began_at = now
        self._pause: OpenPause | None = None
        self._looks: list[_Look] = []
        self._overdue: list[StackQuestion] = []
        self._recording.in_pulse.pop("stall", None)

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
        long_after = self._recording.steps.long_after if steps else None
        if now - since < min(self._hang_s(), long_after or _PAUSE_S):
            return
        pause = self._pause = self._pause or OpenPause(since, now, stepped=bool(steps))
        pause.phases.update(python.phase for python in pythons if python.phase)
        if self._looks:
            return
        if pause.at_work and pause.reported_at is None:
            pause.reporting = False
            if now - since >= self._hang_s() and not pause.mentioned:
                self._mention(pause, now)
        if pause.reporting:
            self._report(pause, now)
        stalled = not (pause.reporting or pause.at_work) and self._is_a_stall(pause, now)
        if stalled or now - pause.looked_at >= (_PAUSE_S if now - since < _LEAST_HANG_S else 10.0):
            pause.looked_at, pause.reporting = now, pause.reporting or stalled
            self._look(pause, workers, now)

    def catch_up(self, workers: Sequence[WorkerProcess]) -> None:
        """A pause may have passed since the last tick, just before the workers ended."""
        steps = [at for it in workers if it.python and (at := it.python.last_step_at)]
        if self._pause and steps and min(steps) > self._pause.noticed_at:
            self._resume(self._pause, min(steps))

    def finish(self, workers: Sequence[WorkerProcess], now: float) -> None:
        """Workers that succeed may have worked for long since the last step that we saw."""
        self.catch_up(workers)
        if (pause := self._pause) and pause.stepped and pause.worked_until:
            self.end_attempt(workers, now)

    def end_attempt(self, workers: Sequence[WorkerProcess], now: float) -> None:
        self._collect(now)
        self.catch_up(workers)
        self._recording.in_pulse.pop("stall", None)
        if self._pause and self._pause.states:
            self._recording.write(record_of(self._pause.stall(now)))
        self._pause, self._looks = None, []

    def end_in_process(self, noticed_at: float | None, began: float) -> None:
        """Only the looks before the ranks noticed show what had held them up."""
        looks = self._pause.looks if self._pause and noticed_at else ()
        if before := [look for look in looks if look.seen_at + _LOOK_TAKES_S < (noticed_at or 0.0)]:
            self._recording.write(record_of(before[-1]))
        self.begin_attempt(began)

    def _hang_s(self) -> float:
        step = self._recording.steps.median_step or 0.0
        return self._recording.settings.hang_s or max(_LEAST_HANG_S, 10 * step)

    def _is_a_stall(self, pause: OpenPause, now: float) -> bool:
        if not pause.stepped:
            usual_start = now - pause.since < 2 * (self._initialization_s or 0) + self._hang_s()
            return not usual_start and pause.idle_s(now) >= max(self._hang_s(), SHORTEST_HANG_S)
        usual = max((self._longest.get(phase, 0.0) for phase in pause.phases), default=0.0)
        usual = max(usual, min(self._catching_up))
        return pause.idle_s(now) >= max(self._hang_s(), LONGER_THAN_USUAL * usual)

    def _look(self, pause: OpenPause, workers: Iterable[WorkerProcess], now: float) -> None:
        for worker in workers:
            if python := worker.python:
                question = StackQuestion(python, now, self._recording.executor, "standing")
                used = time.monotonic(), python.busy_s
                self._looks.append(_Look(question, python.cells[slot.STEPS], *used))
            elif not pause.stepped and worker.died_at is None:
                pause.see(RankState(worker.rank, stack=_NO_PYTHON, absence="silent"))

    def _resume(self, pause: OpenPause, at: float) -> None:
        if pause.reported_at is not None:
            self._recording.say(f"Steps resumed after {at - pause.since:.0f} s.")
        elif pause.stepped and pause.steady and not any(map(is_save_or_evaluation, pause.phases)):
            self._write(record_of(pause.steady))
        for phase in pause.phases if pause.stepped and len(self._longest) < _MOST_PHASES else ():
            self._longest[phase] = max(at - pause.since, self._longest.get(phase, 0.0))
        if pause.stepped and not pause.phases and self._recording.steps.on_accelerator:
            self._catching_up = sorted([*self._catching_up, at - pause.since])[-2:]
        self._overdue += (look.question for look in self._looks)
        self._pause, self._looks = None, []
        self._recording.in_pulse.pop("stall", None)

    def _write(self, record: records.StallRecord) -> None:
        """Write a stall that may pass, if the journal has room for one more."""
        now = self._recording.clock.now()
        if (self._spent_until - now) * _BYTES_PER_S < _BURST_BYTES[record.reported]:
            self._spent_until = max(self._spent_until, now) + len(as_lines([record])) / _BYTES_PER_S
            self._recording.steps.flush()  # they show whether it has passed
            self._recording.write(record)

    def _collect(self, now: float) -> None:
        self._overdue = [asked for asked in self._overdue[-100:] if not asked.question.answer()]
        pause, answered = self._pause, False
        for look in list(self._looks):
            if (answer := look.question.answer(now)) is not None:
                self._looks.remove(look)
                self._overdue += [look.question] if "absence" in answer else []
                if pause and answer.get("steps", look.steps) == look.steps:
                    answered = True
                    _take(pause, look, answer)
        if pause and answered and not self._looks:
            pause.end_look()
            stall = pause.stall(pause.looked_at)
            # There `status` finds it, and so does a report if this agent is killed.
            if stall.reported or now - pause.since >= _PAUSE_S:
                self._recording.in_pulse["stall"] = record_of(stall)

    def _mention(self, pause: OpenPause, now: float) -> None:
        """Other nodes' ranks may be waiting for these, so the leader looks at them all."""
        pause.mentioned, node = True, self._recording.node
        if not pause.stepped or (node.attempts[-1].node_count or 1) == 1:
            if not node.group_rank:
                self._recording.say(work_text([*pause.states.values()], now - pause.since))
        elif node.group_rank == 0:
            self._gather(pause, now, logging.INFO)

    def _gather(self, pause: OpenPause, now: float, level: int) -> None:
        states, idle_s = list(pause.states.values()), now - pause.since
        job = (
            self._recording.job.leader(),
            states,
            idle_s,
            self._recording.node.attempts[-1].world_size,
        )
        reading = self._recording.executor.submit(stall_of_the_job, *job)
        self._gathering = _Gathering(
            reading, time.monotonic() + _READ_PEERS_S, states, idle_s, level
        )

    def _report(self, pause: OpenPause, now: float) -> None:
        if pause.reported_at is None:
            pause.reported_at = now
            self._recording.in_pulse["stall"] = record = record_of(pause.stall(now))
            self._write(record)
            self._machine.inspect(pause.since - _LEAST_HANG_S, now)
        node = self._recording.node
        alone = (node.attempts[-1].node_count or 1) == 1
        gathers = not alone and node.group_rank == 0
        if pause.logged or (gathers and now - pause.reported_at < _PEERS_RECORD_WITHIN_S):
            return
        pause.logged = True
        states, idle_s = list(pause.states.values()), now - pause.since
        size = node.attempts[-1].world_size
        if gathers:
            self._gather(pause, now, logging.WARNING)
        elif alone:
            self._recording.say(stall_text(states, idle_s, size), logging.WARNING)
        else:
            said = stall_text_of_a_node(states, idle_s, "Group rank 0 logs the suspect.")
            self._recording.say(said, logging.WARNING)

    def log_gathered(self) -> None:
        """With the other nodes' ranks once they are read, or without them when time is up."""
        if self._gathering is None:
            return
        reading, deadline, states, idle_s, level = self._gathering
        if reading.done() or time.monotonic() > deadline:
            self._gathering, text = None, result_of(reading)
            why = "failed" if text is NoResult.FAILED else "took too long"
            unread = f"The suspect is not known, because reading the other nodes' ranks {why}."
            said = text or f"{stall_text_of_a_node(states, idle_s, '')}\n{unread}"
            if text or level == logging.WARNING:
                self._recording.say(said, level)


def _take(pause: OpenPause, look: _Look, answer: Message) -> None:
    """What a rank does as it dies or gives up says less than where it stood until then."""
    python, absence = look.question.python, answer.get("absence")
    known = pause.states.get(python.rank)
    if known and (absence == "left" or python.raised or (absence == "stopped" and known.waiting)):
        return
    if answer.get("unknown"):
        pause.states.pop(python.rank, None)  # for all that we know, it is not standing still
    elif known and absence == "silent" == known.absence and "threads" not in answer:
        return
    state = rank_state.state_of(python, answer)
    if not (known and known.waiting and state.waiting and state.error):
        operations = rank_state.operations_in(answer) if "recorders" in answer else None
        pause.see(
            state, operations, *rank_state.signs_of_work(python, state, answer, look.was_busy())
        )
