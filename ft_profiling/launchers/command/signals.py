"""Stands between the command and the outside, so that neither can tell."""

from __future__ import annotations

import contextlib
import os
import resource
import signal
import socket
import struct
from collections.abc import Callable, Mapping, Sequence

from ft_profiling.launchers.command import forks
from ft_profiling.system.guard import catching
from ft_profiling.worker.complaints import debug

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_ALL = signal.valid_signals() - {signal.SIGKILL, signal.SIGSTOP}
_TERMINAL_STOPS = (signal.SIGTSTP, signal.SIGTTIN, signal.SIGTTOU)
_QUESTION = struct.Struct("=ii")  # a signal, and its sender
_REACHES_ALL_WITHIN_S = 0.1


class Witness:
    """An idle process beside the command, which shows whether a signal was sent to all of us.

    A terminal and mpirun signal the process group, and Slurm may signal every process of a task.
    The command then has the signal already. One that came to `exec` alone must be passed on.
    """

    def __init__(self, command: Sequence[str]) -> None:
        self._socket, theirs = socket.socketpair()
        self._socket.settimeout(10 * _REACHES_ALL_WITHIN_S)
        with theirs:
            # With this title, `pkill -f` finds it when it finds the command, and only then.
            title = ["ft-witness", *command]
            self.pid = forks.fork_helper(title, [theirs.fileno()], lambda: _answer(theirs))

    def also_got(self, number: int, sender: int) -> bool:
        try:
            self._socket.send(_QUESTION.pack(number, sender), socket.MSG_NOSIGNAL)
            return self._socket.recv(1) == b"y"
        except OSError:
            self._socket.close()  # a late answer would be taken for the next one
            return False

    def dismiss(self) -> None:
        with contextlib.suppress(OSError):
            if os.waitpid(self.pid, os.WNOHANG)[0] == 0:
                os.kill(self.pid, signal.SIGKILL)
                os.waitpid(self.pid, 0)


def _answer(asker: socket.socket) -> None:
    while question := asker.recv(_QUESTION.size):
        number, sender = _QUESTION.unpack(question)
        got = signal.sigtimedwait([number], _REACHES_ALL_WITHIN_S)
        asker.send(b"y" if got and got.si_pid == sender else b"n")


class Command:
    """Raises only if it has not started. From then on, we take signals only in `wait`."""

    def __init__(self, words: Sequence[str], environment: Mapping[str, str]) -> None:
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, _ALL)
        on_child = signal.signal(signal.SIGCHLD, signal.SIG_DFL)
        parent, self._witness = os.getpid(), None

        def restore() -> None:
            signal.signal(signal.SIGCHLD, on_child)
            if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
                signal.signal(signal.SIGINT, signal.SIG_DFL)
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

        try:
            self.pid = os.fork()
        except OSError:
            restore()
            raise
        if self.pid == 0:
            try:
                forks.die_with(parent)
            finally:
                restore()
                forks.become(words, environment)
        with catching(Exception, then=debug):  # a caller that saw one would run the command again
            self._witness = Witness(words)

    def wait(self, on_signal: Callable[[int], None]) -> int:
        """Pass signals on until it ends. Returns its exit code, or minus its signal."""
        while True:
            got = signal.sigwaitinfo(_ALL)
            if got.si_signo != signal.SIGCHLD:
                if got.si_pid != os.getpid():  # as is the SIGPIPE of a write of ours
                    on_signal(got.si_signo)
                    self._pass_on(got.si_signo, got.si_pid)
            elif (code := self._reap()) is not None:
                break
        for number in signal.sigpending() - {signal.SIGCHLD}:
            on_signal(number)
        if self._witness:
            self._witness.dismiss()
        return code

    def _pass_on(self, number: int, sender: int) -> None:
        sent_to_all = self._witness is not None and self._witness.also_got(number, sender)
        with contextlib.suppress(OSError):
            if not sent_to_all or os.getpgid(self.pid) != os.getpgrp():
                os.kill(self.pid, number)

    def _reap(self) -> int | None:
        """Any child, since as a container's first process we inherit all orphans."""
        while (changed := os.waitpid(-1, os.WNOHANG | os.WUNTRACED))[0]:
            pid, status = changed
            if pid == self.pid and not os.WIFSTOPPED(status):
                return os.waitstatus_to_exitcode(status)
            if pid == self.pid and os.WSTOPSIG(status) in _TERMINAL_STOPS:
                _suffer(os.WSTOPSIG(status))  # the shell waits for us to stop
        return None


def _suffer(number: int) -> None:
    if number != signal.SIGKILL:
        signal.signal(number, signal.SIG_DFL)
    os.kill(os.getpid(), number)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, [number])
    signal.pthread_sigmask(signal.SIG_BLOCK, [number])


def end_like(code: int) -> NoReturn:
    """A container's first process cannot die of its own signal, and exits as a shell would."""
    if code < 0:
        with contextlib.suppress(OSError, ValueError):
            resource.setrlimit(resource.RLIMIT_CORE, (0, 0))  # it would replace the command's
            _suffer(-code)
    os._exit(code if code >= 0 else 128 - code)
