"""Asks a worker something, and collects the answer later without ever waiting for it."""

import itertools
import json
import os
from concurrent.futures import Future
from typing import Any

from ft_profiling.monitor.probed_process import ProbedProcess
from ft_profiling.system import processes, py_spy
from ft_profiling.system.notices import describe_error
from ft_profiling.system.sidecar import Executor
from ft_profiling.worker import slot
from ft_profiling.worker.progress import Message
from ft_profiling.worker.stacks import stack_text

_GIL_HELD_AFTER_S = 1.0
_ids = itertools.count()


class Question:
    """`ask` names one of `worker.answers.QUESTIONS`. Only a worker that `listens` can be asked."""

    def __init__(self, python: ProbedProcess, ask: str, **details: Any) -> None:
        self.python = python
        number = next(_ids)
        self._reply = f"{python.stem}{slot.REPLY}{number}"
        line = json.dumps({"id": number, "ask": ask, **details}) + "\n"
        self.delivered = python.listens and self._send(line)

    def _send(self, line: str) -> bool:
        try:
            with open(self.python.stem + slot.REQUESTS, "ab", buffering=0) as requests:
                requests.write(line.encode())
        except OSError:
            return False
        return True

    def answer(self) -> Message | None:
        """The answer, once."""
        try:
            with open(self._reply) as file:
                answer: Message = json.load(file)
            os.unlink(self._reply)
        except (OSError, ValueError):
            return None
        return answer


class StackQuestion:
    """The answer has `threads`, the training thread first, or else an `error`.

    A worker is read from outside if it has no thread to ask yet, or if it does not answer, as when
    native code holds the GIL.
    """

    def __init__(
        self, python: ProbedProcess, now: float, executor: Executor, ask: str = "stacks"
    ) -> None:
        self.python, self._executor = python, executor
        self.question = Question(python, ask)
        self._asked_at = now
        self._reading: Future[list[Message]] | None = None

    def answer(self, now: float) -> Message | None:
        """None until there is one. After an `error`, a later call tries again."""
        python, asked = self.python, self.question.delivered
        if answer := self.question.answer():
            return answer
        if not processes.is_running(python.pid) or processes.is_dying(python.pid):
            return {"error": "the process has ended", "absence": "left"}
        if asked and now - self._asked_at < _GIL_HELD_AFTER_S:
            return None
        if processes.is_stopped(python.pid):
            return {
                "error": "the process is stopped, as by SIGSTOP or a debugger",
                "absence": "stopped",
            }
        return self._unread(python.unreadable) if python.unreadable else self._from_outside()

    def _from_outside(self) -> Message | None:
        python = self.python
        reading = self._reading or self._executor.submit(py_spy.read_threads, python.pid)
        self._reading = None if reading.done() else reading
        if self._reading:
            return None
        if error := reading.exception():
            python.unreadable = error if isinstance(error, py_spy.Forbidden) else None
            return self._unread(error)
        threads = [
            {"id": it["id"], "name": it["name"], "stack": stack}
            for it in reading.result()
            if (stack := stack_text(it["frames"]))  # that of our own thread is empty
        ]
        threads.sort(key=lambda thread: thread["id"] != python.training_thread)
        return {"threads": threads, **({"absence": "silent"} if self.question.delivered else {})}

    def _unread(self, error: BaseException) -> Message:
        """Of one that could not be asked either, nothing at all is known."""
        asked = self.question.delivered
        why = str(error) if isinstance(error, py_spy.Unreadable) else describe_error(error)
        state = "does not answer (native code may hold the GIL)" if asked else "has not trained"
        said = f"the process {state}, and its stack cannot be read from outside: {why}"
        return {"error": said, "absence": "silent", "unknown": not asked}
