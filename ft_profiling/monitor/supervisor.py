"""What any launcher calls to have a node's workers probed and watched.

For each attempt, in this order: `environment` for each worker, `started`, and then either
`finished`, or `stopping` and `stopped`. After `stopping`, `recovered` lets the workers go on. Last
of all, `end`. A call out of turn does nothing, and none blocks.
A launcher that learns of things afterwards gives their time as `at`.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from ft_profiling.journal.lifecycle import running_attempt
from ft_profiling.model.vocabulary import Ending
from ft_profiling.monitor.capture_server import CaptureServer
from ft_profiling.monitor.notes import Recovery
from ft_profiling.monitor.planned_stops import Signal, planned_stop
from ft_profiling.monitor.scratch import ScratchFolder
from ft_profiling.monitor.slow_steps import SlowStepWatch
from ft_profiling.monitor.slow_stops import SlowStopWatch
from ft_profiling.monitor.totals import TotalsServer
from ft_profiling.monitor.worker_process import WorkerProcess
from ft_profiling.monitor.workers import WorkerMonitor
from ft_profiling.recording.recorder import Recorder
from ft_profiling.recording.recording import Recording
from ft_profiling.system import processes
from ft_profiling.system.guard import catching
from ft_profiling.worker.slot import worker_variables


class Supervisor:
    """For the launcher's thread. The watching itself is done on the recorder's."""

    _monitor: WorkerMonitor

    def __init__(self, recorder: Recorder, scratch: Path | None = None) -> None:
        """A launcher that finds its workers' slots by itself names their `scratch` folder."""
        self._recorder = recorder
        self._state: Literal["idle", "running", "stopping"] = "idle"
        self._scratch: ScratchFolder | None = None
        self._next_folder: Path | None = None
        self._workers: Sequence[WorkerProcess] = ()
        self._signals: list[Signal] = []
        self._stop_was_planned = False  # of the last attempt; for the recorder's thread
        recorder.submit(self._begin)
        if scratch:
            recorder.submit(lambda it, at: it.observe(TotalsServer(it, scratch)))

    def environment(self, python_path: str | None) -> dict[str, str]:
        """The variables to add for a worker with this PYTHONPATH.

        None is for a worker that is a function, which `ProbedFunction` probes instead.
        """
        with catching(OSError, then=self._lacks_a_folder):
            self._next_folder = self._next_folder or self._new_folder()
            probed_path = python_path if self._recorder.settings.probe else None
            return worker_variables(str(self._next_folder), probed_path)
        return {}

    def _lacks_a_folder(self, error: Exception) -> None:
        reason = getattr(error, "strerror", error)
        self._recorder.warn(f"Workers are not probed, for want of a local folder: {reason}.")

    def started(self, workers: Sequence[WorkerProcess], at: float | None = None) -> None:
        """A launcher that does not show its processes passes none, and still gets the events."""
        self._state, self._workers = "running", workers
        folder, self._next_folder = self._next_folder, None
        self._tell(WorkerMonitor.started, list(workers), folder, at=at)

    def workers_are(self, workers: Sequence[WorkerProcess]) -> None:
        """For workers that become known one by one. The launcher sets their `died_at`."""
        if self._state != "idle":
            self._workers = workers
            self._tell(WorkerMonitor.workers_are, list(workers))

    def signalled(self, number: int, at: float) -> None:
        """The launcher got a signal, and left it to the workers what to make of it."""
        self._signals.append((at, number))

    def stopping(self, nodes_waiting: bool = False, at: float | None = None) -> None:
        """The launcher is about to stop the workers that are left."""
        if self._state != "running":
            return
        self._state, codes = "stopping", self._exit_codes()
        if at is None:
            alive = (worker for worker in self._workers if codes[worker.rank] is None)
            dying = [worker.rank for worker in alive if processes.is_dying(worker.pid)]
        else:
            dying = []
            codes |= {it.rank: None for it in self._workers if (it.died_at or at) > at}
        self._tell(WorkerMonitor.stopping, codes, dying, nodes_waiting, at=at)

    def also_failed(self, worker: WorkerProcess) -> None:
        """It failed by itself after `stopping`, where nobody stops the others at once."""
        if self._state == "stopping":
            self._tell(WorkerMonitor.also_failed, worker, worker.exit_code())

    def recovered(self, back: list[tuple[WorkerProcess, Recovery]], world_size: int | None) -> None:
        """Nobody stopped these workers after all, and they train again."""
        if self._state == "stopping":
            self._state = "running"
            self._tell(WorkerMonitor.recovered, back, world_size)

    def stopped(self, grace_s: float, at: float | None = None) -> None:
        """No worker is left. Those that outlasted `grace_s` were sent SIGKILL."""
        if self._state != "idle":
            self._tell(WorkerMonitor.stopped, self._exit_codes(), grace_s, at=at)
            self._end_attempt(at)

    def finished(self, at: float | None = None) -> None:
        """All workers have succeeded."""
        if self._state == "running":
            self._tell(WorkerMonitor.succeeded, at=at)
            self._end_attempt(at)

    def end(self, outcome: Ending, at: float | None = None) -> None:
        """Write the journal's last record. A planned stop is `interrupted` whatever is given."""
        self._recorder.submit(
            lambda recording, now: recording.end(
                at or now, "interrupted" if self._stop_was_planned else outcome
            )
        )

    def _end_attempt(self, at: float | None) -> None:
        left_at = at or self._recorder.now()
        self._recorder.submit(self._look_for_a_plan, self._workers, self._signals, left_at)
        self._state, self._workers, self._signals = "idle", (), []

    def _look_for_a_plan(
        self,
        recording: Recording,
        now: float,
        workers: Sequence[WorkerProcess],
        signals: list[Signal],
        left_at: float,
    ) -> None:
        attempt = running_attempt(recording.node) if recording.node.attempts else None
        stop = attempt and planned_stop(attempt, workers, signals, left_at)
        self._stop_was_planned = stop is not None
        if stop:
            recording.write(stop)

    def _exit_codes(self) -> dict[int, int | None]:
        return {worker.rank: worker.exit_code() for worker in self._workers}

    def _tell(self, method: Callable[..., None], *arguments: Any, at: float | None = None) -> None:
        self._recorder.submit(lambda recording, now: method(self._monitor, at or now, *arguments))

    def _begin(self, recording: Recording, at: float) -> None:
        self._monitor = WorkerMonitor(recording, at)
        recording.observe(self._monitor)
        recording.observe(SlowStepWatch(recording))
        recording.observe(SlowStopWatch(recording))
        recording.observe(CaptureServer(recording, self._monitor))

    def _new_folder(self) -> Path:
        if self._scratch is None:
            self._scratch = ScratchFolder()
            self._recorder.submit(_serve_from, self._scratch)
        return self._scratch.new_attempt()


def _serve_from(recording: Recording, at: float, scratch: ScratchFolder) -> None:
    recording.observe(scratch)
    recording.observe(TotalsServer(recording, scratch.path))
    scratch.remove_those_of_killed_agents()
