"""A process beside the job's own, for work that could harm the job on a thread.

A thread that is stuck in a file system keeps its process from being reaped, and a file that it
has open blocks every fork. A thread that is importing leaves a lock held in a forked child.
"""

import contextlib
import enum
import errno
import itertools
import os
import pickle
import signal
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from typing import Any, Literal, TypeVar

from ft_profiling.system import descriptors
from ft_profiling.system.notices import debug
from ft_profiling.system.sidecar_main import in_thread, receive, send
from ft_profiling.system.state import state
from ft_profiling.system.threads import TaskThread

Result = TypeVar("Result")

_PACKAGE_ROOT = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
# It forks first, so that a launcher which waits for all its children does not wait for ours.
_PROGRAM = (
    "import posix, sys; posix.fork() and posix._exit(0); sys.path[:] = sys.argv[2:]; "
    "import site; site.main(); from ft_profiling.system.sidecar_main import serve; "
    "serve(float(sys.argv[1]))"
)
_TO_START = 8  # descriptors, beyond the job's reserve
_FORKS_WITHIN_S = 1.0
_START_AGAIN_AFTER_S = 2.0


class NoSidecar(OSError):
    """The process cannot be started now."""


class InSidecar(Exception):
    """Holds the traceback of an error that was raised there."""


class NoResult(enum.Enum):
    """Both are false, for a caller that can do without the result either way."""

    NOT_YET = enum.auto()
    FAILED = enum.auto()

    def __bool__(self) -> Literal[False]:
        return False


class Executor:
    """Runs functions in this process: where no job can be harmed, or no sidecar can be had."""

    def submit(self, function: Callable[..., Result], *arguments: Any) -> "Future[Result]":
        """Begin `function(*arguments)` on a thread of its own. Never blocks."""
        future = in_thread(function, *arguments)
        future.add_done_callback(_debug_a_failure)
        return future

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return function(*arguments)

    def drain(self, deadline: float) -> None:
        """Wait until all that was submitted has begun."""

    def close(self) -> None:
        """Let go of what it holds."""


class Sidecar(Executor):
    """Functions, arguments and results are pickled. A sidecar that has died is started again.

    It ends when this process does, or at most `linger_s` later if it still has work.
    """

    def __init__(self, linger_s: float) -> None:
        self._linger_s = linger_s
        self._socket: socket.socket | None = None
        self._awaited: dict[int, Future[Any]] = {}
        self._ids = itertools.count()
        self._failed_at = -_START_AGAIN_AFTER_S
        self._sender = TaskThread("sidecar", lambda error: None, sys.maxsize)
        state.sidecars.add(self)
        # Now, before the launcher has children and waits for any of them.
        self._sender.ask(self._connect, time.monotonic() + _FORKS_WITHIN_S)

    def submit(self, function: Callable[..., Result], *arguments: Any) -> "Future[Result]":
        future: Future[Result] = Future()
        future.add_done_callback(_debug_a_failure)
        task = pickle.dumps((function, arguments))
        self._sender.post(lambda: self._send(task, future))
        return future

    def call(self, function: Callable[..., Result], *arguments: Any) -> Result:
        return self.submit(function, *arguments).result()

    def drain(self, deadline: float) -> None:
        self._sender.drain(deadline)

    def disconnect(self) -> None:
        """Give up the descriptor. What has not been answered fails with ConnectionError."""
        connection, self._socket = self._socket, None
        if connection is not None:
            with contextlib.suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
            self._receiver.join(_FORKS_WITHIN_S)

    def close(self) -> None:
        state.sidecars.discard(self)
        self._sender.post(self.disconnect)  # a task that still waits would connect again
        self._sender.finish(time.monotonic())
        self.disconnect()

    def disown(self) -> None:
        """In a forked child, whose copy of the socket would keep the process alive."""
        if self._socket is not None:
            os.close(self._socket.detach())

    def _send(self, task: bytes, future: "Future[Any]") -> None:
        try:
            connection = self._socket or self._connect()
        except Exception as error:
            future.set_exception(NoSidecar(0, getattr(error, "strerror", None) or str(error)))
            return
        number, awaited = next(self._ids), self._awaited
        awaited[number] = future
        try:
            send(connection, number, task)
        except OSError:
            _fail(awaited, [number])

    def _connect(self) -> socket.socket:
        if not has_room_for_sidecar():
            raise OSError(errno.EMFILE, "the job needs the last free file descriptors")
        if time.monotonic() - self._failed_at < _START_AGAIN_AFTER_S:
            raise OSError(errno.ECHILD, "our helper process does not stay up")
        ours, theirs = socket.socketpair()
        with theirs, contextlib.ExitStack() as on_failure:
            on_failure.callback(ours.close)
            for end in (ours, theirs):
                end.settimeout(None)
            self._start_process(theirs)
            on_failure.pop_all()
        self._socket, self._awaited = ours, {}
        self._receiver = threading.Thread(
            target=self._receive,
            args=(ours, self._awaited),
            name="ft_profiling-sidecar",
            daemon=True,
        )
        self._receiver.start()
        return ours

    def _start_process(self, connection: socket.socket) -> None:
        # It inherits the mask. Schedulers signal all of a job's processes, and it has to go last.
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        paths = [*(entry for entry in sys.path if isinstance(entry, str)), _PACKAGE_ROOT]
        subprocess.call(
            [sys.executable, "-S", "-c", _PROGRAM, str(self._linger_s), *paths],
            stdin=connection.fileno(),
            stdout=subprocess.DEVNULL,  # whoever reads the job's output must not wait for it
            stderr=subprocess.DEVNULL,
            env={name: value for name, value in os.environ.items() if name != "PYTHONPATH"},
            start_new_session=True,
        )

    def _receive(self, connection: socket.socket, awaited: "dict[int, Future[Any]]") -> None:
        answered = False
        with connection:
            while message := receive(connection):
                answered = True
                _settle(awaited.pop(message[0]), message[1])
            if self._socket is connection:
                self._socket = None
                self._failed_at = self._failed_at if answered else time.monotonic()
        _fail(awaited, list(awaited))


def _settle(future: "Future[Any]", answer: bytearray) -> None:
    try:
        result, raised, where = pickle.loads(answer)
    except Exception as error:
        future.set_exception(error)
        return
    if raised:
        raised.__cause__ = InSidecar(f"\n{where}")
        future.set_exception(raised)
    else:
        future.set_result(result)


def _fail(awaited: "dict[int, Future[Any]]", numbers: list[int]) -> None:
    for number in numbers:
        if future := awaited.pop(number, None):
            future.set_exception(ConnectionResetError(errno.ECONNRESET, "our helper process ended"))


def _debug_a_failure(future: "Future[Any]") -> None:
    if error := future.exception():
        debug(error)


def result_of(future: "Future[Result] | None", deadline: float = 0.0) -> Result | NoResult:
    if future is None or not wait([future], max(0.0, deadline - time.monotonic())).done:
        return NoResult.NOT_YET
    return NoResult.FAILED if future.exception() else future.result()


def has_room_for_sidecar() -> bool:
    return descriptors.are_free(descriptors.JOBS_RESERVE + _TO_START)


def start_sidecar(linger_s: float) -> Executor:
    """A frozen program's executable would run the launcher again, not Python."""
    return Executor() if getattr(sys, "frozen", False) or not sys.executable else Sidecar(linger_s)


def disconnect_all() -> None:
    for sidecar in list(state.sidecars):
        sidecar.disconnect()
