"""Keeps the probe's code out of torch.compile's graphs."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Iterator
    from typing import Any


def _until_torch_is_here() -> bool:
    global is_compiling
    compiler = sys.modules.get("torch.compiler")
    is_compiling = getattr(compiler, "is_dynamo_compiling", _until_torch_is_here)
    return is_compiling is not _until_torch_is_here and is_compiling()


is_compiling: Callable[[], bool] = _until_torch_is_here
_awaiting_torch: list[tuple[Any, bool]] = []
_skipped_modules: dict[str, int] = {}  # with their sizes, since one may have been half imported


def keep_eager(*functions: Any, and_their_calls: bool = True) -> None:
    """Dynamo will not compile these as frames of their own. Before torch is here, they wait."""
    _awaiting_torch.extend((function.__code__, and_their_calls) for function in functions)
    native = getattr(sys.modules.get("torch._C"), "_dynamo", None)
    while native and _awaiting_torch:
        _skip(native.eval_frame, *_awaiting_torch.pop())


def _skip(frames: Any, code: Any, and_its_calls: bool) -> None:
    if hasattr(frames, "set_code_exec_strategy"):
        action = frames._FrameAction
        calls = action.SKIP if and_its_calls else action.DEFAULT
        frames.set_code_exec_strategy(code, frames._FrameExecStrategy(action.SKIP, calls))
    else:
        frames.skip_code(code)
        _skip_our_modules(frames)


def _skip_our_modules(frames: Any) -> None:
    """Old torch compiles what a skipped function calls, so each of ours has to be named."""
    for name, module in sys.modules.copy().items():
        if name.startswith("ft_profiling.") and _skipped_modules.get(name) != len(vars(module)):
            _skipped_modules[name] = len(members := [*vars(module).values()])
            for code in _code_in(members, name):
                frames.skip_code(code)


def _code_in(members: Iterable[Any], module: str) -> Iterator[Any]:
    """Of the functions and methods that `module` defines, and of those that they define."""
    for member in members:
        kind = type(member)
        if kind is type(_skip.__code__):
            yield member
            yield from _code_in(member.co_consts, module)
        elif kind is property:
            yield from _code_in([member.fget], module)
        elif kind in (type, type(_skip)) and member.__module__ == module:
            inner = [*vars(member).values()] if kind is type else [member.__code__]
            yield from _code_in(inner, module)
