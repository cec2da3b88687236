"""Notices a return to training inside this process, after a failure or a step back.

What a script does between two steps is gathered, and judged as the later one completes. Neither a
load nor a new process group is a restart by itself: scripts load to evaluate, and train in folds.
"""

from __future__ import annotations

import os
import sys
from time import monotonic, time

from ft_profiling.system.guard import catching
from ft_profiling.worker import attachment, handled, optimizers, sampling, slot, tracebacks
from ft_profiling.worker.complaints import guarded
from ft_profiling.worker.progress import Progress
from ft_profiling.worker.saved_files import SavedFiles, identify

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_MOST_KEPT = 16  # of the loads between two steps: a data set may be read with torch.load
_FILE_TIME_LAGS_S = 0.01
_allowance = iter(range(1, 1001))
_current: Interlude | None = None


class Interlude:
    """What a script has done since its last step."""

    def __init__(self, progress: Progress) -> None:
        self.progress, self._count, self._number = progress, progress.count, progress.number
        self._optimizer = optimizers.counted  # an object has only one plain weak reference
        self._parameter = optimizers.counted_parameter
        self.error: handled.HandledError | None = None
        self.interrupted_at: float | None = None  # by a library that restarts the script's function
        self.rejoined = self.in_the_handler = False
        self.parts: list[tuple[str, float, float]] = []
        # The paths that it loaded, and weak references to the modules that it restored, in order.
        self._calls: list[Any] = []
        progress.on_return = self._judge

    @property
    def loads(self) -> list[str]:
        return [call for call in self._calls if isinstance(call, str)]

    def add(self, call: object) -> None:
        self._calls = [*self._calls[-_MOST_KEPT:], call]

    def time(self, name: str, start: float) -> None:
        self.parts[_MOST_KEPT:] = [(name, start, monotonic())]

    def _judge(self, number: float) -> None:
        global _current
        self.progress.on_return = _current = None
        with guarded("a restart inside this worker may be missing"):
            if self._is_a_restart(number) and next(_allowance, 0):
                self._tell()

    def _is_a_restart(self, number: float) -> bool:
        if self.interrupted_at or (self.error and self.rejoined):
            return True
        if self.progress.source in (slot.BY_SCRIPT, slot.BY_TRAINER):
            # Numbers that begin anew are those of an epoch or a fold.
            anew = number <= self.progress.cells[slot.FIRST_NUMBER]
            return number < self._number and (not anew or bool(self.error and self.loads))
        loads = self._loaded_into_what_it_trains()
        goes_on = self.rejoined or self._parameter == optimizers.counted_parameter
        return bool(loads and self.error) or (
            goes_on and any(map(self._is_of_an_earlier_step, loads))
        )

    def _loaded_into_what_it_trains(self) -> list[str]:
        """The last time. Weights that were put back after an evaluation came from no file."""
        loads: list[str] = []
        found: list[str] = []
        for call in self._calls:
            if isinstance(call, str):
                loads.append(call)
            elif (module := call()) is not None and _is_trained(module):
                loads, found = [], loads
        return found

    def _is_of_an_earlier_step(self, path: str) -> bool:
        """One from before the first step holds the initial weights."""
        with catching(OSError, ValueError):
            saved_at = os.stat(path).st_mtime - time() + monotonic() + _FILE_TIME_LAGS_S
            return self.progress.cells[slot.FIRST_AT] < saved_at < self.progress.last_step_at
        return False

    def _tell(self) -> None:
        progress, error, files = self.progress, self.error, SavedFiles()
        for file in sorted(map(identify, self.loads), key=lambda file: -file.size):
            files.add(file)
        if error and self.interrupted_at and error.at > self.interrupted_at:
            error = None  # the interruption brought it about
        facts = {
            "index": self._count,
            "began": min((start for _, start, _ in self.parts), default=None),
            "interrupted": self.interrupted_at,
            "error": error and (error.at, *map(tracebacks.to_pass_on, error.texts)),
            "carried_on": not (self.rejoined or self.interrupted_at or self.in_the_handler),
            "parts": self.parts,
            "keys": files.keys if self.loads else None,
            "same_state": self._optimizer is optimizers.counted and not self.loads,
        }
        progress.note({"recovered": monotonic(), **facts})
        optimizers.count_anew(progress)


def _is_trained(module: Any) -> bool:
    return optimizers.counted_parameter in map(id, module.parameters())


def interlude() -> Interlude | None:
    """None before the first step, and on a thread that does not train."""
    global _current
    progress = attachment.progress
    if progress is None or not progress.source or not progress.trains_here:
        return None
    if _current is None or progress.on_return is None or _current.progress is not progress:
        _current = Interlude(progress)
    handling = sys.exc_info()[1]
    if tracebacks.identity(handling) == progress.stepped_under:
        handling = None
    _current.error = _current.error or handled.first_since_the_step(progress, handling)
    _current.in_the_handler |= handling is not None
    if _current.error:
        sampling.begin(progress)
    return _current


def interrupted() -> None:
    """From any thread."""
    global _current
    if (progress := attachment.progress) and progress.source:
        _current = _current if _current and progress.on_return else Interlude(progress)
        _current.interrupted_at = _current.interrupted_at or monotonic()


def rejoining(function: Any) -> Any:
    def join(*args: Any, **kwargs: Any) -> Any:
        between, start = interlude(), monotonic()
        if between:
            sampling.begin(between.progress)
        result = function(*args, **kwargs)
        if between:
            between.rejoined = True
            between.time("process_group", start)
            optimizers.expect_another()
        return result

    return join


def reloading(path: str, function: Any, args: Any, kwargs: Any) -> Any:
    """Call a function that loads a file."""
    between, start = interlude(), monotonic()
    if between and path:
        between.add(path)
    result = function(*args, **kwargs)
    if between:
        between.time("checkpoint_load", start)
    return result


def restoring(function: Any) -> Any:
    def load_state_dict(module: Any, *args: Any, **kwargs: Any) -> Any:
        import weakref

        result = function(module, *args, **kwargs)
        if (between := interlude()) and between.loads:
            between.add(weakref.ref(module))
            if between.error or _is_trained(module):
                optimizers.expect_another()
        return result

    return load_state_dict
