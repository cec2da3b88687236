"""An agent's workers through their attempts. Every method runs on the recorder's thread."""

import contextlib
import os
import shutil
import signal
from collections.abc import Collection, Mapping
from pathlib import Path

from ft_profiling.journal import records
from ft_profiling.monitor.deaths import began_to_leave, failure_of
from ft_profiling.monitor.event_logs import load_record
from ft_profiling.monitor.machine import MachineMonitor
from ft_profiling.monitor.notes import Recovery
from ft_profiling.monitor.probed_process import Event, ProbedProcess
from ft_profiling.monitor.progress import ProgressSampler
from ft_profiling.monitor.recoveries import NodeRecovery, due_recovery
from ft_profiling.monitor.replicas import ReplicaLog
from ft_profiling.monitor.resources import ResourceMonitor
from ft_profiling.monitor.slow_exits import SlowExits
from ft_profiling.monitor.stalls import StallDetector
from ft_profiling.monitor.worker_process import WorkerProcess
from ft_profiling.recording.recording import Observer, Recording
from ft_profiling.system.cgroup import Cgroup
from ft_profiling.worker import slot

_EXEC_TAKES_S = 0.5

ExitCodes = Mapping[int, int | None]  # by rank; None while a worker runs


class WorkerMonitor(Observer):
    def __init__(self, recording: Recording, at: float) -> None:
        self._recording = recording
        self._sampler = ProgressSampler(recording)
        self._replica = ReplicaLog(recording, at)
        self._machine = MachineMonitor(recording)
        self._stalls = StallDetector(recording, self._machine)
        self._resources = ResourceMonitor(recording, Cgroup(), at)
        self.workers: list[WorkerProcess] = []  # empty between attempts
        self.stopping_at: float | None = None
        self._folder: Path | None = None
        self._seen: set[str] = set()
        self._started_at = 0.0
        self._lingering: list[WorkerProcess] = []
        self._dying: list[WorkerProcess] = []
        self._survivors: list[WorkerProcess] = []
        self._failed: set[int] = set()  # ranks
        self._stepped: list[ProbedProcess] = []  # until the stop
        self._exits = SlowExits(recording.executor, at)

    def started(self, at: float, workers: list[WorkerProcess], folder: Path | None) -> None:
        self.finish(at)
        self.workers, self._folder, self._started_at = workers, folder, at
        self.stopping_at, self._seen = None, set()
        self._sampler.begin_attempt()
        self._stalls.begin_attempt(at)
        for worker in workers:
            worker.watch_for_death(self._recording.clock.now)

    def workers_are(self, at: float, workers: list[WorkerProcess]) -> None:
        self.workers = workers
        for worker in workers if self.stopping_at is None else ():
            for python in worker.pythons:
                python.rank = worker.rank

    def stopping(
        self, at: float, exit_codes: ExitCodes, dying: Collection[int], nodes_waiting: bool
    ) -> None:
        """Failures are recorded now, in case the agent does not live to see the others leave."""
        self.stopping_at, self._lingering, self._dying, self._failed = at, [], [], set()
        self._exits = SlowExits(self._recording.executor, at)
        self._survivors = [worker for worker in self.workers if exit_codes.get(worker.rank) is None]
        self._recording.guarded(self._sample, at)
        self._stepped = [it.python for it in self.workers if it.python and it.python.source]
        self._recording.steps.flush()
        self._recording.guarded(self._stalls.end_attempt, self.workers, at)
        for worker in self.workers:
            exit_code = exit_codes.get(worker.rank)
            failure = self._failure_of(worker, exit_code, at)
            raised = failure is not None and failure.type == "exception"
            if exit_code is None and worker.rank in dying and not raised:
                self._dying.append(worker)
            elif failure:
                self._recording.write(failure)
                self._failed |= set() if failure.only_left else {worker.rank}
                self._lingering += [worker] if exit_code is None and raised else []
        self._recording.guarded(self._machine.inspect, self._started_at, at)
        self._recording.write(records.FailureDetected(at, nodes_waiting=nodes_waiting))

    def _failure_of(
        self, worker: WorkerProcess, exit_code: int | None, at: float
    ) -> records.FailureRecord | None:
        return failure_of(worker, exit_code, at, self._resources, self._recording.executor)

    def also_failed(self, at: float, worker: WorkerProcess, exit_code: int | None) -> None:
        if worker.rank not in self._failed:
            self._failed.add(worker.rank)
            self._recording.guarded(self._refresh)
            if failure := self._failure_of(worker, exit_code, at):
                self._recording.write(failure)

    def recovered(
        self, at: float, back: list[tuple[WorkerProcess, Recovery]], world_size: int | None
    ) -> None:
        """A spare that has stepped since belongs only to the next attempt."""
        found = {worker.python: recovery for worker, recovery in back if worker.python}
        for python, recovery in found.items():
            python.refresh()
            later = [it for it in python.notes.recoveries if it.stepped_at > recovery.stepped_at]
            python.notes.recoveries = [recovery, *later]
        self._begin_in_process(NodeRecovery(found, self.stopping_at), self._stepped, at, world_size)
        self.stopping_at, self._lingering, self._dying, self._survivors = None, [], [], []
        self.workers_are(at, self.workers)

    def stopped(self, at: float, exit_codes: ExitCodes, grace_s: float) -> None:
        began = self.stopping_at or at
        for worker in self._dying:
            if failure := self._failure_of(worker, exit_codes.get(worker.rank), began):
                failure.died_slowly = True
                self._recording.write(failure)
        for worker in self._lingering:
            code = exit_codes.get(worker.rank)
            left, code = min(worker.died_at or at, at), code if code and code > 0 else None
            self._recording.write(records.ExitedRecord(left, worker.rank, code))
        forced = [
            worker.rank
            for worker in self.workers
            if exit_codes.get(worker.rank) == -signal.SIGKILL
            and (worker.died_at or at) - began >= grace_s
            and worker not in self._dying
        ]
        if forced:
            self._recording.write(records.ForceKilledRecord(at, forced))
        # torch can take seconds more to return, as when it logs an exception.
        unseen = not self.workers  # an agent of another kind shows us no workers
        deaths = [at] if unseen else [worker.died_at or at for worker in self._survivors]
        gone = min(max([began, *deaths]), at)
        if last := self._exits.record(self._survivors, gone):
            self._recording.write(last)
        self.finish(at)
        self._recording.write(records.WorkerTerminated(gone))

    def succeeded(self, at: float) -> None:
        """Another node's ranks may still have needed them."""
        workers = self.workers
        self.finish(at)
        ends = ((began_to_leave(it, it.died_at or at) or it.died_at, it.rank) for it in workers)
        left_at, rank = min((end for end in ends if end[0]), default=(None, None))
        self._recording.write(records.FinishedRecord(at, rank, left_at))

    def finish(self, at: float) -> None:
        if self.workers:
            self._recording.guarded(self._end_sampling, self.stopping_at or at)
            self._recording.guarded(self._stalls.finish, self.workers, at)
        if self._folder:
            shutil.rmtree(self._folder, ignore_errors=True)
        self.workers, self._folder = [], None
        self._lingering, self._dying, self._survivors = [], [], []

    def tick(self, now: float) -> None:
        """Each part fails by itself."""
        self._recording.guarded(self._stalls.log_gathered)
        if self.workers and self.stopping_at is None:
            self._recording.guarded(self._sample, now)
            if not any(worker.python and worker.python.notes.recoveries for worker in self.workers):
                self._recording.guarded(self._stalls.tick, self.workers, now)
        elif self.workers:
            self._recording.guarded(self._exits.tick, self._survivors, now)

    def _sample(self, now: float) -> None:
        at_work = [] if self.stopping_at else [worker for worker in self.workers if worker.at_work]
        pythons = self._refresh()
        training = [worker.python for worker in at_work if worker.python and worker.python.source]
        self._take_recoveries(pythons, training, now)
        first_steps = (
            recovery.stepped_at for python in pythons for recovery in python.notes.recoveries
        )
        self._sampler.sample(pythons, len(at_work), min(first_steps, default=now))

    def _take_recoveries(
        self, pythons: list[ProbedProcess], training: list[ProbedProcess], now: float
    ) -> None:
        """A restart inside the workers is known only once they train again."""
        while recovery := due_recovery(pythons, training, now):
            self._begin_in_process(recovery, pythons, now)

    def _begin_in_process(
        self,
        recovery: NodeRecovery,
        pythons: list[ProbedProcess],
        now: float,
        world_size: int | None = None,
    ) -> None:
        write, began, noticed = self._recording.write, recovery.began, recovery.noticed
        self._sampler.end_in_process(pythons, min([began, *noticed]), recovery.stepped_at)
        self._stalls.end_in_process(noticed[0] if noticed else None, began)
        for failure in recovery.failures():
            write(failure)
        if noticed:
            self._machine.inspect(self._started_at, now)
            write(records.FailureDetected(noticed[-1]))
            write(records.WorkerTerminated(began))
        own = recovery.ranks.values()
        record = records.RecoveryRecord(began, all(rank.same_state for rank in own), world_size)
        record.noticed = noticed[-1] if recovery.death_at else None
        write(record)
        loaded = ((rank.stepped_at, rank.loaded) for rank in own if rank.loaded is not None)
        if loads := [Event(at, at, slot.LOADED, text=keys) for at, keys in loaded]:
            write(load_record(loads))
        for python in pythons:
            if python.source or python in recovery.ranks:
                python.begin_attempt(recovery.ranks.get(python))

    def _end_sampling(self, now: float) -> None:
        pythons = self._refresh()
        self._take_recoveries(pythons, [], now)
        self._sampler.end_attempt(pythons, now)
        if self.stopping_at is not None:
            self._sampler.check_the_last_saves(now)
        if any(python.exec_at and python.exec_at < now - _EXEC_TAKES_S for python in pythons):
            self._recording.warn(
                "A worker called exec, and the probe did not start in the new program, as under "
                "python -I. Its later steps and its exception were not seen."
            )

    def _refresh(self) -> list[ProbedProcess]:
        """Each rank's Python, brought up to date."""
        if self._folder:
            with contextlib.suppress(OSError):
                for name in set(os.listdir(self._folder)) - self._seen:
                    if name.endswith(slot.NOTES):
                        self._meet(self._folder / name)
        for python in (python for worker in self.workers for python in worker.pythons):
            python.refresh()
            if python.notes.replica:
                self._replica.joined(*python.notes.replica)
            if python.notes.unseen:
                self._recording.warn(
                    f"The steps and errors of a worker were not seen, because it could not share "
                    f"its memory with its agent: {python.notes.unseen}."
                )
        return list(filter(None, (worker.python for worker in self.workers)))

    def _meet(self, notes: Path) -> None:
        self._seen.add(notes.name)
        python = ProbedProcess(notes.with_suffix(""), self._recording.clock.epoch, self._started_at)
        for worker in self.workers:
            if worker.rank == python.rank:
                training = [other for other in worker.pythons if other.source]
                recent = worker.pythons[-8:]  # a shell loop may start Pythons without end
                worker.pythons = list(dict.fromkeys([*training[-1:], *recent, python]))
