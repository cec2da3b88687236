"""One journal of a host under `exec`: the events, worked out from what its processes do.

Nobody tells us of a start or a stop, so each is recorded once it has become plain, with the time
at which it happened. There is no rendezvous.
"""

import math
import os
import signal
from collections.abc import Container, Mapping
from dataclasses import replace
from operator import itemgetter
from pathlib import Path

from ft_profiling.journal import records
from ft_profiling.launchers.command.descendants import (
    Descendant,
    Descendants,
    Task,
    any_failed,
    ranks_among,
)
from ft_profiling.launchers.command.layout import layout_of, shared_launch
from ft_profiling.model.events import signal_name
from ft_profiling.model.vocabulary import Ending
from ft_profiling.monitor.recoveries import AWAIT_RANKS_S
from ft_profiling.monitor.supervisor import Supervisor
from ft_profiling.monitor.worker_process import WorkerProcess
from ft_profiling.recording.recorder import Recorder
from ft_profiling.worker.signal_calls import ASK_TO_STOP

_ASKS_TO_END = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGQUIT)
_HOW_LAUNCHERS_STOP = (*_ASKS_TO_END, signal.SIGKILL)
_OBEYED_WITHIN_S = 60.0
_SAME_SIGNAL_S = 1.0
_RANKS_COME_WITHIN_S = 1.0

Ranks = Mapping[int, Descendant]


class CommandProfile:
    def __init__(
        self,
        recorder: Recorder,
        descendants: Descendants,
        scratch: Path,
        program: int,
        since: float,
    ) -> None:
        """`program` counts the command's programs so far."""
        self.recorder, self._descendants = recorder, descendants
        self._supervisor = Supervisor(recorder, scratch)
        self._launch = shared_launch(os.environ, program)
        self._interrupted_at: float | None = None
        self.another_failed = False  # of the command's programs, which explains its exit code
        recorder.record(records.SettingsRecord(since, launcher="exec", process_started_at=since))
        if self._launch:
            hosts = layout_of({}, os.environ).node_count or 2
            recorder.record(records.SettingsRecord(since, max_nodes=hosts))
            recorder.record(records.LaunchRecord(since, self._launch))
        self.begin_attempt(since)

    def begin_attempt(self, at: float) -> None:
        self._began, self.described = at, False
        self._workers: dict[Descendant, WorkerProcess] = {}
        self._ever_shown: dict[Descendant, WorkerProcess] = {}
        self._survivors: list[Descendant] = []  # of those that stepped, at the stop
        self.stopping_at: float | None = None
        self._failed = False
        self.next_began = math.inf
        group_rank = layout_of({}, os.environ).group_rank if self._launch else None
        self.recorder.record(records.WorkerStartStarted(at, group_rank=group_rank))
        self._supervisor.started([], at)

    def follow(self, ranks: Ranks) -> None:
        """Called whenever something may have changed."""
        self._show(ranks)
        if self.stopping_at is None:
            if self._all_have_started(ranks):
                self._describe(ranks)
            if (sent := self._last_signal((signal.SIGTERM,))) is not None:
                self._interrupt(*sent)  # now, since a SIGKILL to all of us may follow
            if (at := self._first_sign_of_the_end(ranks)) is not None:
                self.stop(ranks, at)
        if self.stopping_at is not None and self._interrupted_at is None:
            for process, worker in self._workers.items():
                if process.failed and not _was_stopped(process, self.stopping_at):
                    self._supervisor.also_failed(worker)

    def _show(self, ranks: Ranks) -> None:
        shown = {}
        for rank, process in ranks.items():
            worker = self._ever_shown.get(process)
            if worker is None or (worker.rank != rank and not process.stepped):
                worker = self._descendants.as_worker(process, rank)
            elif worker.rank != rank:
                worker = replace(worker, rank=rank)  # what was read of its slot stays read
            worker.died_at, shown[process] = process.died_at, worker
        if list(shown.values()) != list(self._workers.values()):
            self._supervisor.workers_are(list(shown.values()))
        self._workers = shown
        kept = {process: self._ever_shown[process] for process in self._survivors}
        self._ever_shown = kept | shown

    def recover(self, pool: list[Descendant], now: float) -> list[Descendant]:
        """Go on if ranks have returned to training after a death. Returns those that they lost."""
        if self.stopping_at is None or self._interrupted_at is not None:
            return []
        since = self.stopping_at
        returns = {
            process: process.python.return_after(since, process.joined_at)
            for process in self._survivors
        }
        if not (back := [found.stepped_at for found in returns.values() if found]):
            return []
        awaited = any(not (found or process.died_at) for process, found in returns.items())
        if awaited and now - min(back) < AWAIT_RANKS_S:
            return []
        lost = [process for process in pool if process.died_at and process.died_at < min(back)]
        ranks = ranks_among([process for process in pool if process not in lost])
        returned = [
            (self._ever_shown[process], found) for process, found in returns.items() if found
        ]
        self._supervisor.recovered(returned, layout_of(ranks, os.environ).world_size)
        self._began, self.stopping_at, self._failed = min(back), None, False
        return lost

    def _all_have_started(self, ranks: Ranks) -> bool:
        begun = (process for process in ranks.values() if process.joined or process.stepped)
        if (ready := next(begun, None)) is None:
            return False
        expected = ready.local_size or ready.world_size or 1
        stepping_s = (ready.python.last_step_at or 0.0) - (ready.python.first_step_at or 0.0)
        return len(ranks) >= expected or (ready.stepped and stepping_s > _RANKS_COME_WITHIN_S)

    def _describe(self, ranks: Ranks) -> None:
        if self.described:
            return
        self.described, layout = True, layout_of(ranks, os.environ)
        starts = (process.started_at for process in (ranks.values() or self._tasks()))
        at = max(filter(None, starts), default=self._began)
        settings = records.SettingsRecord(at, max_nodes=layout.node_count or 1)
        # Port 0 is nobody's meeting place.
        settings.endpoint = layout.endpoint or (":0" if layout.node_count == 1 else None)
        entrypoints = (process.entrypoint for process in ranks.values())
        settings.entrypoint = next(filter(None, entrypoints), None)
        self.recorder.record(settings)
        self.recorder.record(
            records.WorkerStartCompleted(
                max(at, self._began),
                world_size=layout.world_size,
                node_count=layout.node_count,
                group_rank=layout.group_rank,
            )
        )

    def _tasks(self) -> list[Task]:
        tasks = self._descendants.tasks.values()
        return [task for task in tasks if task.ended_at is None or task.ended_at >= self._began]

    def _ended_tasks(self) -> list[Task]:
        return [task for task in self._tasks() if task.ended_at and self._is_ours(task.ended_at)]

    def _signals(self, numbers: Container[int]) -> list[tuple[int, float]]:
        sent = (item for task in self._tasks() for item in task.signals.items())
        return [(number, at) for number, at in sent if number in numbers and self._is_ours(at)]

    def _is_ours(self, at: float) -> bool:
        """On a busy host we may hear at once of this attempt, and of what befell the next."""
        return self._began <= at < self.next_began

    def _last_signal(self, numbers: tuple[int, ...]) -> tuple[int, float] | None:
        return min(self._signals(numbers), key=itemgetter(1), default=None)

    def _interrupt(self, number: int, at: float) -> None:
        if self._interrupted_at is None:
            self._interrupted_at = at
            name = signal_name(number)
            self.recorder.record(records.FailureRecord(at, type="interrupted", at=at, signal=name))

    def _first_sign_of_the_end(self, ranks: Ranks) -> float | None:
        """A helper may fail and harm nothing, so one that never trained counts with its task."""
        asked = self._last_signal(_ASKS_TO_END)
        deaths = [
            process.died_at
            for process in ranks.values()
            if process.trains
            and process.died_at
            and (process.failed or (asked and _obeyed(asked[1], process.died_at)))
        ]
        excused = self.another_failed and all(_left_well(process) for process in ranks.values())
        ends = [
            task.ended_at
            for task in self._ended_tasks()
            if task.ended_at and ((task.exit_code and not excused) or self._interrupted_at)
        ]
        return min([*deaths, *ends], default=None)

    def stop(self, ranks: Ranks, at: float) -> None:
        """`at` is when the first worker, or else the first task, was gone."""
        self._describe(ranks)
        codes = [ended.exit_code for own in (self._ended_tasks(), ranks.values()) for ended in own]
        fatal = tuple(-code for code in codes if code and code < 0)
        sent = self._last_signal(_ASKS_TO_END + fatal)
        if sent and _obeyed(sent[1], at):
            self._interrupt(*sent)
        if self._interrupted_at is not None:
            self.stopping_at = max(self._began, min(self._interrupted_at, at))
        else:
            deaths = (process.died_at or at for process in ranks.values() if process.failed)
            self.stopping_at = min([at, *deaths])
            self._failed = True
            self._record_unexplained(ranks, at)
        self._survivors = [
            process for process in self._workers if process.stepped and not process.failed
        ]
        self._supervisor.stopping(at=self.stopping_at)

    def _record_unexplained(self, ranks: Ranks, at: float) -> None:
        """What the supervisor cannot see: a death without an exit code, and a failed command."""
        vanished = {rank: process for rank, process in ranks.items() if process.vanished}
        for rank, process in vanished.items():
            message = "It died without an exception. Only its launcher saw its exit code."
            self.recorder.record(
                records.FailureRecord(
                    at, type="exit", at=process.died_at, rank=rank, message=message
                )
            )
        failed = [task for task in self._ended_tasks() if task.exit_code]
        if failed and not vanished and not any_failed(ranks.values()):
            task = min(failed, key=lambda task: task.ended_at or at)
            self.recorder.record(
                records.FailureRecord(
                    at, type="unknown", at=at, rank=task.rank, exit_code=task.exit_code
                )
            )

    def end_attempt(self, ranks: Ranks, at: float) -> None:
        self._describe(ranks)
        for sent in self._signals(ASK_TO_STOP):
            self._supervisor.signalled(*sent)
        if self.stopping_at is None:
            deaths = (process.died_at or at for process in ranks.values())
            self._supervisor.finished(max(deaths, default=at))
            return
        if left := [
            f"{rank} (pid {it.python.pid})" for rank, it in ranks.items() if not it.died_at
        ]:
            self.recorder.warn(
                f"The launcher did not stop rank {', '.join(left)}, which ran on. If it still "
                "runs, end it before you launch again."
            )
        self._supervisor.stopped(math.inf, at)

    def close(self, at: float) -> Ending:
        outcome = self._outcome()
        self._supervisor.end(outcome, at)
        self.recorder.close(outcome)
        return outcome

    def _outcome(self) -> Ending:
        """Not by the exit code, which may be 0 after a worker's failure or a SIGTERM."""
        sent = self._last_signal(_ASKS_TO_END)
        if self._failed and sent and sent[1] - _SAME_SIGNAL_S < (self.stopping_at or 0.0):
            codes = [process.exit_code for process in self._workers if process.failed]
            codes = codes or [task.exit_code for task in self._ended_tasks() if task.exit_code]
            self._failed = not all(_is_death_by(code, sent[0]) for code in codes)
            if not self._failed:
                self._interrupt(*sent)
        if self._failed:
            return "failed"
        return "succeeded" if self.stopping_at is None else "interrupted"


def _left_well(process: Descendant) -> bool:
    return process.died_at is not None and not (process.failed or process.vanished)


def _obeyed(sent_at: float, died_at: float) -> bool:
    return sent_at <= died_at < sent_at + _OBEYED_WITHIN_S


def _is_death_by(exit_code: int | None, number: int) -> bool:
    return exit_code in (-number, 128 + number)


def _was_stopped(process: Descendant, stopping_at: float) -> bool:
    later = (process.died_at or stopping_at) > stopping_at
    return later and any(_is_death_by(process.exit_code, number) for number in _HOW_LAUNCHERS_STOP)
