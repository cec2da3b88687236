"""Remembers an error that the script is handling, in case it never surfaces.

A script may log its error and exit, or block for good in the `finally` that it passes through.
The agent reads it from one file that each later error replaces. That says how many steps the rank
had made, so that the next step withdraws it.
"""

from __future__ import annotations

import os
from time import monotonic

from ft_profiling.system.guard import catching
from ft_profiling.worker import slot, tracebacks
from ft_profiling.worker.complaints import debug
from ft_profiling.worker.progress import Progress
from ft_profiling.worker.tracebacks import identity

_PUBLISH_EVERY_S = 0.5  # at most, until the script leaves
_LEADS_TO_TEARDOWN_S = 10.0
_CONTROL_FLOW = (StopIteration, StopAsyncIteration)


class HandledError:
    def __init__(self, error: BaseException, message: str, steps: int) -> None:
        self.identity, self.message, self.steps = identity(error), message, steps
        self.frames = tracebacks.places_of(error)
        self.at = self.seen = monotonic()
        self.serious = False  # it was reported as an error, or the script left in its handler
        self.leaving = False  # the script has begun to leave its process group, or to exit

    @property
    def texts(self) -> tuple[str, str]:
        return self.message, f"{self.frames}{self.message}\n"


_latest: HandledError | None = None
_first: HandledError | None = None  # serious one since a step, even if the script has carried on
_published_at = float("-inf")
_remembering = False  # an error's __str__ may log


def is_an_error(raised: BaseException) -> bool:
    """Some are no `Exception`, as torch's CheckpointException and Rust's PanicException."""
    return isinstance(raised, Exception) or type(raised).__name__.endswith("Exception")


def _is_worth_keeping(handled: BaseException) -> bool:
    return is_an_error(handled) and not isinstance(handled, _CONTROL_FLOW)


def remember(
    progress: Progress, error: BaseException | None, serious: bool = True, leaving: bool = False
) -> None:
    global _remembering
    error = error.__context__ if isinstance(error, SystemExit) else error
    if _remembering or error is None or not _is_worth_keeping(error):
        return
    try:
        _remembering = True
        with catching(Exception, then=debug):
            _take(progress, error, serious, leaving)
    finally:
        _remembering = False


def _take(progress: Progress, error: BaseException, serious: bool, leaving: bool) -> None:
    global _latest, _first
    known, message = current(progress), tracebacks.headline(error)
    if known is None or not (_is_about(known, error, message) or _broke_teardown(known, error)):
        if known and known.serious > serious and monotonic() - known.seen < _LEADS_TO_TEARDOWN_S:
            return
        known = _latest = HandledError(error, message, progress.count)
    known.seen = monotonic()
    known.serious, known.leaving = known.serious or serious, known.leaving or leaving
    if known.serious and (_first is None or _first.steps != known.steps):
        _first = known
    if leaving or known.seen - _published_at >= _PUBLISH_EVERY_S:
        publish(progress, known)


def note_teardown(progress: Progress, error: BaseException | None) -> None:
    """The script leaves its process group, with an error or just after one."""
    remember(progress, error, leaving=True)
    if (known := current(progress)) and monotonic() - known.seen < _LEADS_TO_TEARDOWN_S:
        known.leaving = True
        confirm(progress, known)


def current(progress: Progress) -> HandledError | None:
    known = _latest
    return known if known and known.steps == progress.count else None


def first_since_the_step(progress: Progress, handling: BaseException | None) -> HandledError | None:
    if _first and _first.steps == progress.count:
        return _first
    if handling is not None and _is_worth_keeping(handling):
        with catching(Exception, then=debug):
            return HandledError(handling, tracebacks.headline(handling), progress.count)
    return None


def first_seen(progress: Progress, error: BaseException) -> float | None:
    known = current(progress)
    return known.at if known and _is_about(known, error, tracebacks.headline(error)) else None


def confirm(progress: Progress, known: HandledError) -> None:
    known.seen = monotonic()
    publish(progress, known)


def publish(progress: Progress, known: HandledError) -> None:
    global _published_at
    _published_at = monotonic()
    texts = map(tracebacks.to_pass_on, known.texts)
    facts = known.at, known.seen, known.steps, known.serious, known.leaving, *texts
    progress.write_whole(slot.HANDLED, ascii(facts))


def withdraw(progress: Progress) -> None:
    global _latest
    _latest = None
    with catching(OSError):
        os.unlink(progress.stem + slot.HANDLED)


def _is_about(known: HandledError, error: BaseException, message: str) -> bool:
    return known.identity == identity(error) and known.message == message  # an id is used again


def _broke_teardown(known: HandledError, error: BaseException) -> bool:
    earlier = error.__context__
    return known.leaving and earlier is not None and known.identity == identity(earlier)


def _forget_the_parents() -> None:
    global _latest, _first
    _latest = _first = None


os.register_at_fork(after_in_child=_forget_the_parents)
