"""One rank's part of a capture, from the question to the output in the profile folder."""

import shutil
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

from ft_profiling.capture.folder import CaptureFolder, Status
from ft_profiling.capture.request import Request
from ft_profiling.capture.traces import store_output
from ft_profiling.model.redaction import redact
from ft_profiling.monitor.probed_process import ProbedProcess
from ft_profiling.monitor.questions import Question, StackQuestion
from ft_profiling.monitor.worker_process import WorkerProcess
from ft_profiling.system import processes
from ft_profiling.system.sidecar import Executor
from ft_profiling.worker.progress import Message
from ft_profiling.worker.tracing import OUTPUT, WARNING

_NOT_PROBED = (
    "the worker's Python has not started, or has no probe (FT_PROFILING_PROBE=0, python -I or -S) "
    "and has not called ft_profiling.step()"
)


class QueuedRequest(NamedTuple):
    """A request that waits for this node's workers."""

    folder: CaptureFolder
    request: Request
    deadline: float


class RankCapture:
    def __init__(self, queued: QueuedRequest, worker: WorkerProcess, executor: Executor) -> None:
        self.folder, self._request, self._deadline = queued
        self.worker, self._executor = worker, executor
        self._python: ProbedProcess | None = None  # the one that was asked
        self._delay = _NOT_PROBED

    def outcome(self, job_ended: bool = False) -> Status | None:
        """None while it goes on."""
        try:
            status = self._advance(job_ended)
        except (OSError, ValueError) as error:
            status = Status("failed", f"the output cannot be stored: {error}")
        if status:
            self._tidy()
        return status

    def _advance(self, job_ended: bool) -> Status | None:
        python = self._python or self.worker.python
        # Seen before the answer is, since a worker may answer and then exit.
        dead = job_ended or self._is_dead(python)
        if self._python and (status := self._collect()):
            return status
        if dead:
            when = "during the capture" if self._python else "before the capture"
            return Status("failed", f"the worker's process ended {when}")
        if time.monotonic() >= self._deadline:
            stopped = processes.is_stopped(python.pid if python else self.worker.pid)
            return Status("timed_out", "the process is stopped" if stopped else self._delay)
        if python and self._python is None:
            self._python = python if self._ask(python) else None
        return None

    def _is_dead(self, python: ProbedProcess | None) -> bool:
        if self.worker.died_at is not None or not processes.is_running(self.worker.pid):
            return True
        if python is None or processes.is_running(python.pid):
            return False
        # A shell script may run other Pythons before the one that trains.
        return bool(self._python or python.source or python.raised)

    def _store(self, output: bytes | Path, warning: str | None = None) -> Status:
        what = self.folder, self._request.kind, self.worker.rank, output
        return Status("succeeded", size=self._executor.call(store_output, *what), warning=warning)

    def _ask(self, python: ProbedProcess) -> bool:
        """False if it cannot be asked yet."""
        raise NotImplementedError

    def _collect(self) -> Status | None:
        raise NotImplementedError

    def _tidy(self) -> None:
        pass


class StackCapture(RankCapture):
    def _ask(self, python: ProbedProcess) -> bool:
        self._asked = StackQuestion(python, time.monotonic(), self._executor)
        self._delay = "the process does not answer"
        return True

    def _collect(self) -> Status | None:
        answer, python = self._asked.answer(time.monotonic()) or {}, self._asked.python
        if not answer.get("threads"):
            if answer and not self._asked.question.delivered and python.listens:
                self._ask(python)
            self._delay = answer.get("error", self._delay)
            return Status("failed", self._delay) if answer.get("absence") == "stopped" else None
        text = redact(_stacks_text(python, answer))
        return self._store(text.encode(errors="backslashreplace"))


class TraceCapture(RankCapture):
    _local: Path | None = None
    traced_workers = 1  # of this node, which share its memory

    def _ask(self, python: ProbedProcess) -> bool:
        if not python.listens:
            self._delay = "the worker did not begin to train in time"
            return False
        # Not in the workers' scratch folder: filling /dev/shm would kill a data loader.
        self._local = self._local or Path(tempfile.mkdtemp(prefix="ft-profiling-trace-"))
        self._delay = (
            "dynolog or Kineto gave no trace in time"
            if self._request.via
            else "the trace did not end in time: the worker is stuck, or still writing it"
        )
        self._question = Question(
            python,
            "trace",
            tracer=self._request.via or self._request.kind,
            capture=self.folder.id,
            folder=str(self._local),
            duration_s=self._request.duration_s,
            deadline=self._deadline,
            traced_workers=self.traced_workers,
        )
        return self._question.delivered

    def _collect(self) -> Status | None:
        if answer := self._question.answer():
            return Status("timed_out" if answer.get("late") else "failed", redact(answer["error"]))
        if self._local is None or not (trace := self._local / OUTPUT).exists():
            return None
        warning = self._local / WARNING
        return self._store(trace, warning.read_text() if warning.exists() else None)

    def _tidy(self) -> None:
        if self._local:
            shutil.rmtree(self._local, ignore_errors=True)


def _stacks_text(python: ProbedProcess, answer: Message) -> str:
    blocks = [f"Rank {python.rank}, process {python.pid}"]
    for thread in answer["threads"]:
        name = f' "{thread["name"]}"' if thread["name"] else ""
        blocks.append(f"Thread {thread['id']:#x}{name} (most recent call last):\n{thread['stack']}")
    return "\n\n".join(blocks) + "\n"
