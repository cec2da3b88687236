"""The monitor's ears: its tasks' sockets, and the pipe in which their descendants speak."""

import contextlib
import io
import os
import selectors
import signal
import socket
import threading
import time
from pathlib import Path

from ft_profiling.launchers.command import messages
from ft_profiling.launchers.command.deaths import await_death
from ft_profiling.launchers.command.host import DISMISSED, peer_of
from ft_profiling.system import processes
from ft_profiling.worker import slot

_DEATH_TOLD_WITHIN_S = 0.2


class Inbox:
    def __init__(self, listener: socket.socket, folder: Path) -> None:
        self._listener = listener
        self._pipe = os.open(folder / slot.INBOX, os.O_RDWR | os.O_NONBLOCK)
        self.tasks: dict[int, socket.socket] = {}  # by pid, until they are dismissed
        self._unread: dict[int, bytes] = {}
        self._waiters: dict[int, threading.Thread] = {}
        self._selector = selectors.DefaultSelector()
        self._selector.register(listener, selectors.EVENT_READ)
        self._selector.register(self._pipe, selectors.EVENT_READ)

    def receive(self, wait_s: float) -> list[messages.Message]:
        """All that has been said, in order of time. Waits only while there is nothing."""
        heard: list[messages.Message] = []
        while ready := self._selector.select(0 if heard else wait_s):
            for key, _ in ready:
                if key.fileobj is self._listener:
                    self._accept()
                else:
                    heard += self._read(key.fd, key.data)
        return sorted(heard, key=lambda message: message.t)

    def watch(self, pid: int, lock: str) -> None:
        def tell() -> None:
            at, exit_code = await_death(pid, lock)
            line = ascii({"k": "reaped", "t": at, "pid": pid, "exit_code": exit_code}) + "\n"
            with contextlib.suppress(OSError):
                os.write(self._pipe, line.encode())

        self._waiters[pid] = threading.Thread(target=tell, daemon=True)
        self._waiters[pid].start()

    def catch_up(self) -> None:
        """Wait until every death so far can be received, so that none is seen out of turn."""
        for pid, waiter in list(self._waiters.items()):
            if not processes.is_running(pid):
                waiter.join(_DEATH_TOLD_WITHIN_S)
                del self._waiters[pid]

    def stop_listening(self) -> None:
        """A task that comes from now on starts a monitor of its own."""
        self._listener.close()

    def dismiss(self, pid: int, farewell: bytes = DISMISSED) -> None:
        with contextlib.suppress(OSError), self.tasks.pop(pid) as connection:
            self._unread.pop(connection.fileno(), None)
            with contextlib.suppress(KeyError):
                self._selector.unregister(connection)
            connection.send(farewell, socket.MSG_NOSIGNAL | socket.MSG_DONTWAIT)

    def _accept(self) -> None:
        connection = self._listener.accept()[0]
        pid, user = peer_of(connection)
        if user != os.geteuid():
            connection.close()
            return
        self.tasks[pid] = connection
        self._selector.register(connection, selectors.EVENT_READ, pid)

    def _read(self, descriptor: int, task: int | None) -> list[messages.Message]:
        received = b""
        with contextlib.suppress(ConnectionError):
            received = os.read(descriptor, 1 << 16)
        if not received and task is not None:
            # Only SIGKILL ends a task without a word, and its command dies with it.
            self._selector.unregister(descriptor)
            if self._unread.pop(descriptor, None) is None:  # it found its rank taken, and left
                self.dismiss(task)
                return []
            killed = messages.TaskExited(time.monotonic(), task, -signal.SIGKILL.value)
            return [killed]
        received = self._unread.get(descriptor, b"") + received
        *lines, self._unread[descriptor] = received.split(b"\n")
        return list(filter(None, map(messages.decode, lines)))


class TaskLog(io.TextIOBase):
    """Stands in for the monitor's stderr, and writes to that of one task."""

    def __init__(self, inbox: Inbox) -> None:
        self._inbox = inbox

    def write(self, text: str) -> int:
        for connection in list(self._inbox.tasks.values()):
            with contextlib.suppress(OSError):
                connection.sendall(text.encode(errors="backslashreplace"), socket.MSG_NOSIGNAL)
                break
        return len(text)
