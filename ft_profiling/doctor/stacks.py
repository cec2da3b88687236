"""Whether the stack of a rank that cannot answer can be read from outside."""

import contextlib
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

from ft_profiling.doctor import Finding, note, ok, problem
from ft_profiling.system import py_spy

_YAMA = Path("/proc/sys/kernel/yama/ptrace_scope")
_INSTALL = "pip install --upgrade py-spy"
_WITHOUT = "A rank that hangs with the GIL held is still named, but without its line."


def check_py_spy() -> Iterator[Finding]:
    """As in a job, py-spy is no ancestor of the process that it reads."""
    waiting = [sys.executable, "-I", "-c", "print(flush=True); open(0).read()"]
    with subprocess.Popen(waiting, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as python:
        assert python.stdout
        python.stdout.readline()
        try:
            py_spy.read_threads(python.pid)
        except py_spy.Forbidden:
            yield note(f"py-spy may not read another process here. {_WITHOUT}", _cure())
        except (py_spy.Unreadable, OSError) as error:
            yield problem(f"No stack can be read from outside: {error}. {_WITHOUT}", _INSTALL)
        else:
            yield ok("py-spy can read the stack of a rank that holds the GIL.")


def _cure() -> str:
    scope = "0"
    with contextlib.suppress(OSError):
        scope = _YAMA.read_text().strip()
    if scope == "3":
        return "kernel.yama.ptrace_scope is 3, which only a reboot undoes. Have it set to 0."
    container = "docker run --cap-add SYS_PTRACE, or add SYS_PTRACE to the pod's capabilities"
    if scope == "0":
        return f"A seccomp or security profile forbids process_vm_readv. Use {container}."
    return f"As root on the host: sysctl kernel.yama.ptrace_scope=0. In a container: {container}."
