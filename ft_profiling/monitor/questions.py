"""Asks a worker something, and collects the answer later without ever waiting for it."""

import contextlib
import itertools
import json
import os
import re
from typing import Any

from ft_profiling.monitor.probed_process import ProbedProcess
from ft_profiling.system import processes
from ft_profiling.worker import slot
from ft_profiling.worker.listener import DUMP_SIGNAL
from ft_profiling.worker.progress import Message
from ft_profiling.worker.wrapping import is_ours

_GIL_HELD_AFTER_S = 1.0
_DUMP_TAKES_S = 3.0
_ids = itertools.count()


class Question:
    """`ask` names one of `worker.answers.QUESTIONS`."""

    def __init__(self, python: ProbedProcess, ask: str, **details: Any) -> None:
        self.python = python
        number = next(_ids)
        self._reply = f"{python.stem}{slot.REPLY}{number}"
        self.delivered = self._send(json.dumps({"id": number, "ask": ask, **details}) + "\n")

    def _send(self, line: str) -> bool:
        # Opened for reading too, so that a worker's death cannot raise SIGPIPE in the agent.
        try:
            pipe = os.open(self.python.stem + slot.REQUESTS, os.O_RDWR | os.O_NONBLOCK)
            try:
                os.write(pipe, line.encode())
            finally:
                os.close(pipe)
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

    A thread that holds the GIL in native code keeps the worker from answering. With `insist`,
    faulthandler then dumps the stacks from a signal. That is safe only while no Python runs.
    """

    def __init__(
        self, python: ProbedProcess, now: float, insist: bool, ask: str = "stacks"
    ) -> None:
        self.python = python
        self.question = Question(python, ask)
        self._asked_at, self._insist = now, insist
        self._signalled: float | None = None

    def answer(self, now: float) -> Message | None:
        """None until there is an answer or no more hope of one."""
        if answer := self.question.answer():
            return answer
        if not processes.is_running(self.python.pid) or processes.is_dying(self.python.pid):
            return {"error": "the process has ended", "absence": "left"}
        if now - self._asked_at < _GIL_HELD_AFTER_S:
            return None
        if processes.is_stopped(self.python.pid):
            return {
                "error": "the process is stopped, as by SIGSTOP or a debugger",
                "absence": "stopped",
            }
        if self._signalled is None and self._insist and self._signal(now):
            return None
        if self._signalled and not self._is_dumping() and (threads := self._read_dump()):
            return {"threads": threads, "absence": "silent"}
        if self._signalled and now - self._signalled < _DUMP_TAKES_S:
            return None
        return {
            "error": "the process does not answer; native code may be holding the GIL",
            "absence": "silent",
        }

    def _signal(self, now: float) -> bool:
        """Sent to our own thread there, so that none of the script's calls is interrupted."""
        listener = int(self.python.cells[slot.LISTENER])
        ours = os.path.exists(f"/proc/{self.python.pid}/task/{listener}")
        if ours and self.python.cells[slot.DUMPS_ON_SIGNAL]:
            with contextlib.suppress(OSError):
                # A second signal would go to one of the script's threads, and garble the dump.
                if not self._is_dumping():
                    os.truncate(self.python.stem + slot.DUMP, 0)
                    os.kill(listener, DUMP_SIGNAL)
                self._signalled = now
        return self._signalled is not None

    def _is_dumping(self) -> bool:
        listener = int(self.python.cells[slot.LISTENER])
        return processes.has_signal_under_way(self.python.pid, listener, DUMP_SIGNAL)

    def _read_dump(self) -> list[Message]:
        try:
            with open(self.python.stem + slot.DUMP, errors="replace") as dump:
                blocks = re.split(r"(?m)^(?=(?:Current t|T)hread 0x)", dump.read())
        except OSError:
            return []
        threads = []
        for block in reversed(blocks):  # the main thread is dumped last
            title, *frames = block.strip("\n").split("\n")
            frames = [it for it in frames if not any(map(is_ours, it.split('"')))]
            if found := re.match(r"Thread (0x[0-9a-f]+)", title):
                stack = re.sub(r"(line \d+) in ", r"\1, in ", "\n".join(reversed(frames)))
                threads.append({"id": int(found[1], 16), "name": None, "stack": stack})
        return threads
