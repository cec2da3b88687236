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


def keep_eager(*functions: Any, and_their_calls: bool = True) -> None:
    """Dynamo will not compile these as frames of their own. Old torch knows no recursive form."""
    frames = sys.modules["torch"]._C._dynamo.eval_frame
    for function in functions:
        if hasattr(frames, "set_code_exec_strategy"):
            action = frames._FrameAction
            calls = action.SKIP if and_their_calls else action.DEFAULT
            strategy = frames._FrameExecStrategy(action.SKIP, calls)
            frames.set_code_exec_strategy(function.__code__, strategy)
        else:
            frames.skip_code(function.__code__)
