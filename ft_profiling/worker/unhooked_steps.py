"""Steps in which no optimizer's hook fires: a scaler skips them, or a CUDA graph replays them."""

from __future__ import annotations

import sys

from ft_profiling.worker import attachment, optimizers, slot

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_steps_before_capture = 0
_to_count: dict[int, bool] = {}  # by the id of each graph with a step, whether at its next replay


def counting_skips(function: Any) -> Any:
    """The script's loop has made a step, though the weights stay as they are."""

    def maybe_step(scaler: Any, optimizer: Any, *args: Any, **kwargs: Any) -> Any:
        progress, calls = attachment.enlisted or attachment.enlist(), optimizers.calls
        result = function(scaler, optimizer, *args, **kwargs)
        if progress and isinstance(optimizer, sys.modules["torch"].optim.Optimizer):
            skipped, cells = calls == optimizers.calls, progress.cells
            cells[slot.SKIPPED] = cells[slot.SKIPPED] + 1 if skipped else 0
            if skipped:
                optimizers.after_step(optimizer)
        return result

    return maybe_step


def _steps() -> int:
    return attachment.progress.count if attachment.progress else 0


def beginning_a_capture(function: Any) -> Any:
    def capture_begin(graph: Any, *args: Any, **kwargs: Any) -> Any:
        global _steps_before_capture
        _steps_before_capture = _steps()
        _to_count.pop(id(graph), None)
        return function(graph, *args, **kwargs)

    return capture_begin


def ending_a_capture(function: Any) -> Any:
    def capture_end(graph: Any, *args: Any, **kwargs: Any) -> Any:
        if _steps() > _steps_before_capture:
            _to_count[id(graph)] = False  # the captured step, which never ran, stands for the first
        return function(graph, *args, **kwargs)

    return capture_end


def counting_replays(function: Any) -> Any:
    def replay(graph: Any, *args: Any, **kwargs: Any) -> Any:
        result = function(graph, *args, **kwargs)
        if id(graph) in _to_count:
            if _to_count[id(graph)]:
                optimizers.step_again()
            _to_count[id(graph)] = True
        return result

    return replay
