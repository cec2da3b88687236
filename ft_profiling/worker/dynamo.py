"""Keeps the probe's code out of torch.compile's graphs."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def _until_torch_is_here() -> bool:
    global is_compiling
    compiler = sys.modules.get("torch.compiler")
    is_compiling = getattr(compiler, "is_dynamo_compiling", _until_torch_is_here)
    return is_compiling is not _until_torch_is_here and is_compiling()


is_compiling: Callable[[], bool] = _until_torch_is_here
_awaiting_torch: list[tuple[Any, bool]] = []


def keep_eager(*functions: Any, and_their_calls: bool = True) -> None:
    """Dynamo will not compile these as frames of their own. Before torch is here, they wait."""
    _awaiting_torch.extend((function.__code__, and_their_calls) for function in functions)
    native = getattr(sys.modules.get("torch._C"), "_dynamo", None)
    while native and _awaiting_torch:
        _skip(native.eval_frame, *_awaiting_torch.pop())


def _skip(frames: Any, code: Any, and_its_calls: bool) -> None:
    """Old torch knows no recursive form."""
    if hasattr(frames, "set_code_exec_strategy"):
        action = frames._FrameAction
        calls = action.SKIP if and_its_calls else action.DEFAULT
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(action.SKIP, calls))
    else:
        frames.skip_code(code)
