"""Notes an error that the script is handling, in case it never surfaces.

A script may print its error and exit, or block for good in the `finally` that it passes through.
The note is one file that each later error replaces. It says how many steps the rank had made,
so that the next step withdraws it.
"""

from __future__ import annotations

import os
from time import monotonic

from ft_profiling.worker import slot
from ft_profiling.worker.progress import Progress

SUFFIX = ".handled"
_REFRESH_S = 0.5
_LEADS_TO_TEARDOWN_S = 10.0
_MOST_FRAMES, _MOST_TEXT = 60, 4000
_CONTROL_FLOW = (StopIteration, StopAsyncIteration)


class Note:
    def __init__(self, error: BaseException, steps: float) -> None:
        self.identity, self.steps = _identity(error), steps
        self.message, self.traceback = _message(error), _traceback(error)
        self.at = self.seen = monotonic()
        self.leaving = False  # the script has begun to leave its process group, or to exit


_latest: Note | None = None
_noting = False  # an error's __str__ may print


def note(progress: Progress, error: BaseException | None, leaving: bool = False) -> None:
    """Called with whatever the training thread is handling, which is mostly nothing."""
    global _latest, _noting
    error = error.__context__ if isinstance(error, SystemExit) else error
    if _noting or not isinstance(error, Exception) or isinstance(error, _CONTROL_FLOW):
        return
    _noting = True
    try:
        known = current(progress)
        if known is None or not (_is_about(known, error) or _broke_teardown(known, error)):
            known = _latest = Note(error, progress.cells[slot.STEPS])
        elif known.leaving >= leaving and monotonic() - known.seen < _REFRESH_S:
            return
        confirm(progress, known, leaving)
    except Exception:
        _latest = None
    finally:
        _noting = False


def note_teardown(progress: Progress, error: BaseException | None) -> None:
    """The script leaves its process group, with an error or just after one."""
    note(progress, error, leaving=True)
    if (known := current(progress)) and monotonic() - known.seen < _LEADS_TO_TEARDOWN_S:
        confirm(progress, known, leaving=True)


def current(progress: Progress) -> Note | None:
    known = _latest
    return known if known and known.steps == progress.cells[slot.STEPS] else None


def first_seen(progress: Progress, error: BaseException) -> float | None:
    known = current(progress)
    return known.at if known and _is_about(known, error) else None


def confirm(progress: Progress, known: Note, leaving: bool = False) -> None:
    """The file's own time says when the error was last seen."""
    known.seen, known.leaving = monotonic(), known.leaving or leaving
    facts = known.seen - known.at, known.steps, known.leaving, known.message, known.traceback
    try:
        with open(f"{progress.stem}{SUFFIX}.new", "wb", buffering=0) as file:
            file.write(ascii(facts).encode())
        os.replace(file.name, progress.stem + SUFFIX)
    except OSError:
        pass


def withdraw(progress: Progress) -> None:
    global _latest
    _latest = None
    try:  # noqa: SIM105 (importing contextlib would slow every worker's start)
        os.unlink(progress.stem + SUFFIX)
    except OSError:
        pass


def _is_about(known: Note, error: BaseException) -> bool:
    # Holding the error would keep its frames' tensors alive, and an id is soon used again.
    return known.identity == _identity(error) and known.message == _message(error)


def _broke_teardown(known: Note, error: BaseException) -> bool:
    earlier = error.__context__
    return known.leaving and earlier is not None and known.identity == _identity(earlier)


def _identity(error: BaseException) -> tuple[int, type]:
    return id(error), type(error)


def _message(error: BaseException) -> str:
    text = str(error)[:_MOST_TEXT]
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _traceback(error: BaseException) -> str:
    """Without source lines, since most handled errors are not worth a read of the disk."""
    lines, entry = [], error.__traceback__
    while entry is not None:
        code = entry.tb_frame.f_code
        lines.append(f'  File "{code.co_filename}", line {entry.tb_lineno}, in {code.co_name}')
        entry = entry.tb_next
    frames = lines[-_MOST_FRAMES:]
    return "\n".join(["Traceback (most recent call last):", *frames, _message(error), ""])
