"""What a worker left in torch's error file, or on its stderr."""

import json
import os
import re

from ft_profiling.analysis.signatures import recognise
from ft_profiling.watch.probed import Raised

_ERROR_FILE_LIMIT = 64 << 20
_TAIL_BYTES = 16_000
_RANK_PREFIX = re.compile(r"^\[rank\d+\]: ?", re.MULTILINE)
_NATIVE_ERROR = re.compile(r"what\(\):\s*(.+)|(Fatal Python error: .+|.*Assertion .+ failed.*)")
_TRACEBACK = "Traceback (most recent call last):"


def read_error_file(path: str | None) -> Raised | None:
    """Written by @record. Its own timestamp is in whole seconds, so the file's is used."""
    try:
        status = os.stat(path or "")
        if not 0 < status.st_size < _ERROR_FILE_LIMIT:
            return None
        with open(path or "", errors="replace") as file:
            error = json.load(file)["message"]
        if isinstance(error, str):
            return Raised(status.st_mtime, error, None)
        traceback = error.get("extraInfo", {}).get("py_callstack")
        return Raised(status.st_mtime, str(error["message"]), traceback and str(traceback))
    except (OSError, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return None


def read_stderr(path: str | None, since: float, aborted: bool) -> tuple[str | None, str | None]:
    """A message and the text around it. Older lines may tell of errors that were handled."""
    tail = _RANK_PREFIX.sub("", _tail(path, since))
    if aborted:
        lines = tail.splitlines()[::-1]
        known = next((line for line in lines if recognise(line)), None)
        native = next((found for line in lines if (found := _NATIVE_ERROR.search(line))), None)
        said = native and (native[1] or native[2])
        message = said if said and (recognise(said) or not known) else known
        return (message.strip(), tail) if message else (None, None)
    _, marker, rest = tail.rpartition(_TRACEBACK)
    after_frames = [line for line in rest.splitlines() if line and not line.startswith(" ")]
    if marker and 0 < len(after_frames) <= 10:
        return after_frames[0], _TRACEBACK + rest
    return None, None


def _tail(path: str | None, since: float) -> str:
    try:
        if not path or not os.path.isfile(path) or os.path.getmtime(path) < since:
            return ""
        with open(path, "rb") as file:
            file.seek(max(0, os.path.getsize(path) - _TAIL_BYTES))
            return file.read(_TAIL_BYTES).decode(errors="replace")
    except OSError:
        return ""
