"""What any launcher calls to have a node's workers probed and watched.

For each attempt, in this order: `environment` for each worker, `started`, and then either
`finished`, or `stopping` and `stopped`. A call out of turn does nothing, and none blocks.
"""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

from ft_profiling.journal.records import FinishedRecord
from ft_profiling.monitor.capture_server import CaptureServer
from ft_profiling.monitor.scratch import ScratchFolder
from ft_profiling.monitor.totals import TotalsServer
from ft_profiling.monitor.worker_process import WorkerProcess
from ft_profiling.monitor.workers import WorkerMonitor
from ft_profiling.recording.recorder import Recorder
from ft_profiling.recording.recording import Recording
from ft_profiling.system import processes
from ft_profiling.worker.slot import worker_variables


class Supervisor:
    """For the launcher's thread. The watching itself is done on the recorder's."""

    _monitor: WorkerMonitor

    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._state: Literal["idle", "running", "stopping"] = "idle"
        self._scratch: ScratchFolder | None = None
        self._next_folder: Path | None = None
        self._workers: Sequence[WorkerProcess] = ()
        recorder.submit(self._begin)

    def environment(self, python_path: str | None) -> dict[str, str]:
        """The variables to add for a worker with this PYTHONPATH.

        None is for a worker that is a function, which `ProbedFunction` probes instead.
        """
        try:
            self._next_folder = self._next_folder or self._new_folder()
        except OSError as error:
            self._recorder.warn(
                f"Workers are not probed, for want of a local folder: {error.strerror}."
            )
            return {}
        probed_path = python_path if self._recorder.settings.probe else None
        return worker_variables(str(self._next_folder), probed_path)

    def started(self, workers: Sequence[WorkerProcess]) -> None:
        """A launcher that does not show its processes passes none, and still gets the events."""
        self._state, self._workers = "running", workers
        folder, self._next_folder = self._next_folder, None
        self._tell(WorkerMonitor.started, list(workers), folder)

    def stopping(self, nodes_waiting: bool = False) -> None:
        """The launcher is about to stop the workers that are left."""
        if self._state == "running":
            self._state = "stopping"
            codes = self._exit_codes()
            alive = (worker for worker in self._workers if codes[worker.rank] is None)
            dying = [worker.rank for worker in alive if processes.is_dying(worker.pid)]
            self._tell(WorkerMonitor.stopping, codes, dying, nodes_waiting)

    def stopped(self, grace_s: float) -> None:
        """No worker is left. Those that outlasted `grace_s` were sent SIGKILL."""
        if self._state != "idle":
            self._tell(WorkerMonitor.stopped, self._exit_codes(), grace_s)
            self._state, self._workers = "idle", ()

    def finished(self) -> None:
        """All workers have succeeded."""
        if self._state == "running":
            self._state, self._workers = "idle", ()
            self._tell(WorkerMonitor.finish)
            self._recorder.record(FinishedRecord(self._recorder.now()))

    def _exit_codes(self) -> dict[int, int | None]:
        return {worker.rank: worker.exit_code() for worker in self._workers}

    def _tell(self, method: Callable[..., None], *arguments: Any) -> None:
        self._recorder.submit(lambda recording, at: method(self._monitor, at, *arguments))

    def _begin(self, recording: Recording, at: float) -> None:
        self._monitor = WorkerMonitor(recording, at)
        recording.observe(self._monitor)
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
