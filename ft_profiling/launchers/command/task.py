"""The process that the user starts. It stays small, since there may be one for each GPU."""

from __future__ import annotations

import contextlib
import os
import signal
import sys
import threading
import time
from collections.abc import Sequence

from ft_profiling.launchers.command import forks
from ft_profiling.launchers.command.host import DISMISSED, LEAVING, Membership, join_host
from ft_profiling.launchers.command.signals import Command, end_like
from ft_profiling.worker import announcements, slot
from ft_profiling.worker.complaints import complain, warn
from ft_profiling.worker.placement import placement

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_SUMMARY_WITHIN_S = 4.0
_REAPED_WITHIN_S = 0.2


def run_task(words: Sequence[str], directory: str | None) -> NoReturn:
    """Whatever fails here, the command runs, and we end as it does."""
    announcements.take_over()
    environment = forks.given_environment()
    if forks.find_program(words[0]) is None:
        forks.become(words, environment)
    try:
        folder = directory or os.environ.get("FT_PROFILING_DIR") or "ft-profile"
        os.environ["FT_PROFILING_DIR"] = os.path.abspath(os.path.expanduser(folder))
        inherited, began = forks.open_descriptors(), time.monotonic()
        host = join_host(os.environ)
        host.send("task", began=began, rank=placement(os.environ)[0])
        command = Command(words, environment | _variables(host))
    except Exception as error:
        complain("This command is not profiled", error)
        forks.become(words, environment)
    monitor = relay = None
    try:
        host.send("command", command=command.pid)
        monitor = _start_monitor(host)
        forks.let_go_of(set(inherited) - {2})
        relay = LogRelay(host)
    except Exception as error:
        complain("This command is not profiled", error)
    code = command.wait(lambda number: _tell_of_signal(host, number))
    try:
        host.send("exited", exit_code=code)
        if relay:
            relay.finish(monitor)
    finally:
        end_like(code)


def _variables(host: Membership) -> dict[str, str]:
    """With FT_PROFILING_DIR, a torchrun inside the command profiles itself."""
    probed = os.environ.get("FT_PROFILING_PROBE", "").strip() != "0"
    path = os.environ.get("PYTHONPATH", "") if probed else None
    variables = slot.worker_variables(host.folder, path, below=os.getpid())
    return variables | {"FT_PROFILING_DIR": os.environ["FT_PROFILING_DIR"]}


def _start_monitor(host: Membership) -> int | None:
    listener = host.listener
    if listener is None:
        return None

    def serve() -> None:
        os.setsid()  # mpirun kills a task's process group, and other tasks may go on
        from ft_profiling.launchers.command.monitor import HostMonitor

        HostMonitor(listener, host.scratch, host.folder).serve()

    with listener:
        return forks.fork_helper(["ft-monitor"], [listener.fileno()], serve)


def _tell_of_signal(host: Membership, number: int) -> None:
    if signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
        host.send("signal", number=number)


class LogRelay(threading.Thread):
    """The monitor holds none of the job's files, so it logs through a task."""

    def __init__(self, host: Membership) -> None:
        super().__init__(daemon=True)
        self._connection, self._tail = host.connection, b""
        self.start()

    def run(self) -> None:
        with contextlib.suppress(OSError):
            while received := self._connection.recv(1 << 16):
                self._tail = received
                _write(received.rstrip(DISMISSED))
        if not self._tail.endswith(DISMISSED):
            warn("The monitor of this host has ended, so the rest of this run is not profiled.")

    def finish(self, monitor: int | None) -> None:
        """`monitor` is its pid, if it is our child."""
        self.join(_SUMMARY_WITHIN_S)
        deadline = time.monotonic() + _REAPED_WITHIN_S
        while monitor and self._tail.endswith(LEAVING) and time.monotonic() < deadline:
            if os.waitpid(monitor, os.WNOHANG)[0]:
                return
            time.sleep(0.001)


def _write(text: bytes) -> None:
    with contextlib.suppress(OSError):
        while text and sys.stderr is not None:
            text = text[os.write(2, text) :]
