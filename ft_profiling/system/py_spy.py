"""Reads the stacks of a Python from outside, with py-spy, which neither pauses nor signals it."""

import json
import os
import shutil
import subprocess
import sys
from typing import Any

_TRIES = 3  # a process that runs can change under the reader's hands
_PATIENCE_S = 10.0
_REFUSALS = ("Permission Denied", "Permission denied", "Operation not permitted")


class Unreadable(Exception):
    """Says why, in words that follow "its stack cannot be read: "."""


class Forbidden(Unreadable):
    """The system does not let one process read another's memory."""


def read_threads(pid: int) -> list[dict[str, Any]]:
    """Each thread's `id`, `name` and `frames`, the oldest thread and the outermost frame first."""
    for _ in range(_TRIES):
        done = _dump(pid)
        if done.returncode == 0:
            return [_thread(it) for it in reversed(json.loads(done.stdout))]
        if any(refusal in done.stderr for refusal in _REFUSALS):
            raise Forbidden("this system forbids it, and `ft-profile doctor` has the cure")
    reason = done.stderr.partition("\n")[0].removeprefix("Error: ")
    raise Unreadable(f"py-spy failed ({reason or f'exit code {done.returncode}'})")


def find_program() -> str | None:
    """Where pip puts it, which need not be on PATH. sysconfig knows too, but is not thread-safe."""
    folders = os.path.dirname(sys.executable), os.path.expanduser("~/.local/bin")
    return shutil.which("py-spy", path=os.pathsep.join([*folders, *os.get_exec_path()]))


def _dump(pid: int) -> subprocess.CompletedProcess[str]:
    if (program := find_program()) is None:
        raise Unreadable("py-spy is not installed")
    try:
        return subprocess.run(
            [program, "dump", "--nonblocking", "--json", "--pid", str(pid)],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_PATIENCE_S,
        )
    except subprocess.TimeoutExpired:
        raise Unreadable(f"py-spy did not answer within {_PATIENCE_S:g} s") from None


def _thread(found: dict[str, Any]) -> dict[str, Any]:
    """py-spy puts a method's class before its name, and Python's own tracebacks do not."""
    frames = [(it["filename"], it["line"], it["name"].rpartition(".")[2]) for it in found["frames"]]
    return {"id": found["thread_id"], "name": found["thread_name"], "frames": frames[::-1]}
