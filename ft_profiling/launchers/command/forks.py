"""The processes that `exec` forks: the command, and helpers of its own."""

from __future__ import annotations

import contextlib
import ctypes
import errno
import gc
import os
import signal
from collections.abc import Callable, Collection, Mapping, Sequence

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import NoReturn

_SET_PARENT_DEATH_SIGNAL, _SET_NAME = 1, 15
_ARGUMENTS_START, _ARGUMENTS_END = 45, 46  # among the fields of /proc/PID/stat after the name


def find_program(name: str) -> str | None:
    """As a shell would. One that may not be run is found too, for the sake of the error."""
    folders = [""] if os.sep in name else os.get_exec_path()
    found = [path for folder in folders if os.path.exists(path := os.path.join(folder, name))]
    runnable = (path for path in found if os.access(path, os.X_OK) and not os.path.isdir(path))
    return next(runnable, found[0] if found and name else None)


def given_environment() -> dict[str, str]:
    """Python adds LC_CTYPE to its own where the locale is C."""
    environment = dict(os.environ)
    with contextlib.suppress(OSError), open("/proc/self/environ", "rb") as file:
        given = [entry for entry in file.read().split(b"\0") if entry.startswith(b"LC_CTYPE=")]
        environment.pop("LC_CTYPE", None)
        if given:
            environment["LC_CTYPE"] = os.fsdecode(given[0].partition(b"=")[2])
    return environment


def become(command: Sequence[str], environment: Mapping[str, str]) -> NoReturn:
    """Replace this process with the command, or exit as a shell does when it cannot."""
    for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(ignored_by_python, signal.SIG_DFL)
    reason, code = "command not found", 127
    if program := find_program(command[0]):
        try:
            try:
                os.execve(program, list(command), environment)
            except OSError as error:
                if error.errno != errno.ENOEXEC:
                    raise
                os.execve("/bin/sh", ["sh", program, *command[1:]], environment)
        except OSError as error:
            reason, code = str(error.strerror), 127 if error.errno == errno.ENOENT else 126
    with contextlib.suppress(OSError):
        os.write(2, os.fsencode(f"ft-profile: {command[0]}: {reason}\n"))
    os._exit(code)


def die_with(parent: int) -> None:
    """A SIGKILL cannot be passed on, so the kernel does it."""
    ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL, 0, 0, 0)
    if os.getppid() != parent:
        os.kill(os.getpid(), signal.SIGKILL)


def open_descriptors() -> list[int]:
    listed = [int(name) for name in os.listdir("/proc/self/fd")]
    return [number for number in listed if os.path.lexists(f"/proc/self/fd/{number}")]


def let_go_of(descriptors: Collection[int]) -> None:
    """Whoever is at a pipe's other end must see it close when the command closes it."""
    null = os.open(os.devnull, os.O_RDWR)
    for descriptor in set(descriptors) - {null}:
        os.dup2(null, descriptor) if descriptor <= 2 else os.close(descriptor)
    if null > 2:
        os.close(null)


def fork_helper(title: Sequence[str], keeps: Collection[int], work: Callable[[], object]) -> int:
    """A process that holds no file but `keeps`, and shows in `ps` as `title`. Returns its pid."""
    gc.freeze()  # or a collection writes to every page that the two could have shared
    if pid := os.fork():
        return pid
    try:
        let_go_of(set(open_descriptors()) - set(keeps))
        with contextlib.suppress(OSError, IndexError):
            _rename(title)
        work()
    finally:
        os._exit(0)


def _rename(title: Sequence[str]) -> None:
    ctypes.CDLL(None).prctl(_SET_NAME, os.fsencode(title[0]), 0, 0, 0)
    with open("/proc/self/stat", "rb") as file:
        fields = file.read().rpartition(b")")[2].split()
    start, end = int(fields[_ARGUMENTS_START]), int(fields[_ARGUMENTS_END])
    if 0 < start < end:
        words = b"\0".join(map(os.fsencode, title))[: end - start - 1]
        ctypes.memmove(start, words.ljust(end - start, b"\0"), end - start)
