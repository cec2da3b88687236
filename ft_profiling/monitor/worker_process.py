"""A rank's processes as its agent sees them. Times come out as Unix time."""

import os
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from ft_profiling.monitor.notes import RaisedError
from ft_profiling.monitor.probed_process import ProbedProcess
from ft_profiling.system import processes
from ft_profiling.system.tails import stderr_of


def last_error(python: ProbedProcess) -> RaisedError | None:
    """Not one that it trained on from, as at a prompt."""
    raised = python.raised
    return raised if raised and raised.at >= (python.last_step_at or raised.at) else None


@dataclass(eq=False)
class WorkerProcess:
    rank: int
    pid: int
    exit_code: Callable[[], int | None]  # None while it runs; called on the launcher's thread
    error_file: str | None = None
    stderr_file: str | None = None
    died_at: float | None = None
    pythons: list[ProbedProcess] = field(default_factory=list)
    log: tuple[str, int] | None = field(init=False)  # its standard error, and where its part begins

    def __post_init__(self) -> None:
        self.log = stderr_of(self.pid)

    @property
    def python(self) -> ProbedProcess | None:
        """A shell script may start several. The one that trains counts, or else the latest."""
        seen = [python for python in self.pythons if not python.notes.unseen]
        training = [python for python in seen if python.source and not python.exec_at]
        return max(training or seen, key=lambda python: python.attached_at, default=None)

    @property
    def at_work(self) -> bool:
        """Whether more steps can be expected of it."""
        python = self.python
        done = python and (python.leaving_at or last_error(python) or python.exec_at)
        return self.died_at is None and not done

    def watch_for_death(self, now: Callable[[], float]) -> None:
        """The agent polls, and so sees a death up to a whole interval late."""
        threading.Thread(
            target=self._wait, args=(now,), name="ft_profiling-exit", daemon=True
        ).start()

    def _wait(self, now: Callable[[], float]) -> None:
        """A launcher only polls, and can take seconds more to return after the last death."""
        try:
            os.waitid(os.P_PID, self.pid, os.WEXITED | os.WNOWAIT)  # torch does the reaping
        except (ChildProcessError, AttributeError):
            while processes.is_running(self.pid):  # a fork server's child is not ours
                time.sleep(0.02)
        self.died_at = now()
