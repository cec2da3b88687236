"""The process that profiles one host for all its tasks.

It is no worker's parent and holds none of the job's files, so it needs no sidecar for the folder.
"""

import os
import socket
import sys
import threading
import time
from pathlib import Path

from ft_profiling.launchers.command import messages
from ft_profiling.launchers.command.descendants import Descendants
from ft_profiling.launchers.command.host import DISMISSED, LEAVING
from ft_profiling.launchers.command.inbox import Inbox, TaskLog
from ft_profiling.launchers.command.programs import Programs
from ft_profiling.monitor.scratch import ScratchFolder
from ft_profiling.recording.recorder import TICK_S
from ft_profiling.recording.recording import Clock
from ft_profiling.recording.sink import LINGER_S
from ft_profiling.system import notices
from ft_profiling.system.sidecar import Executor
from ft_profiling.system.state import state
from ft_profiling.worker import slot
from ft_profiling.worker.placement import placement

_STRAGGLERS_WITHIN_S = 0.7  # tasks that have yet to begin, and workers that outlive a failed one
_IDLE_TICK_S = 2.0


class HostMonitor:
    def __init__(self, listener: socket.socket, scratch: str, folder: str) -> None:
        self._clock, self._scratch = Clock(None), ScratchFolder(Path(scratch))
        self._inbox = Inbox(listener, Path(folder))
        self._descendants = Descendants(Path(folder), self._clock.epoch)
        self._programs = Programs(self._descendants, self._scratch.path)
        self._tasks_expected = placement(os.environ)[2] or 1

    def serve(self) -> None:
        sys.stderr, state.folder_sidecar = TaskLog(self._inbox), Executor()
        try:
            self._scratch.remove_those_of_killed_agents()
            self._follow()
            self._inbox.stop_listening()
            self._programs.close()
        except Exception as error:
            notices.debug(error)
            notices.warn_once(f"The rest of this run is not profiled: {error!r}")
        finally:
            self._scratch.finish(self._clock.now())
            self._leave()

    def _follow(self) -> None:
        deadline = None
        while True:
            wait_s = TICK_S if self._programs.awaits_steps() else _IDLE_TICK_S
            self._listen(wait_s if deadline is None else max(0.0, deadline - time.monotonic()))
            self._programs.update(self._clock.now())
            tasks = self._descendants.tasks
            ended = [pid for pid in self._inbox.tasks if pid in tasks and tasks[pid].ended_at]
            if len(ended) < len(self._inbox.tasks):
                deadline = None
                self._dismiss(ended)
                continue
            deadline = deadline or time.monotonic() + _STRAGGLERS_WITHIN_S
            awaited = len(tasks) < self._tasks_expected or self._programs.awaits_victims()
            if not awaited or time.monotonic() >= deadline:
                return

    def _listen(self, wait_s: float) -> None:
        while heard := self._inbox.receive(wait_s):
            wait_s = 0.0
            for message in heard:
                if isinstance(message, messages.TakenOver):
                    self._programs.take_over()
                if new := self._descendants.take(message):
                    self._inbox.watch(new.python.pid, new.python.stem + slot.ALIVE)
            self._inbox.catch_up()

    def _dismiss(self, ended: list[int]) -> None:
        """A task's failure is stored before it leaves, since its launcher may then kill us all."""
        if any(self._descendants.tasks[pid].exit_code for pid in ended):
            self._programs.flush()
        for pid in ended:
            self._inbox.dismiss(pid)

    def _leave(self) -> None:
        """A journal that the folder would not take is tried again for a while, as by a sidecar."""
        storing = [thread for thread in threading.enumerate() if thread.name == "ft_profiling-task"]
        for pid in list(self._inbox.tasks):
            self._inbox.dismiss(pid, DISMISSED if storing else LEAVING)
        deadline = time.monotonic() + LINGER_S
        for thread in storing:
            thread.join(max(0.0, deadline - time.monotonic()))
