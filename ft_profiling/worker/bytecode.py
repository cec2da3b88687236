"""Times Python's own compiler, once a sample has shown that modules lack their bytecode.

It holds the GIL, so the sampler's thread gets to see only about half of it.
"""

from __future__ import annotations

from _frozen_importlib_external import SourceFileLoader
from _thread import get_ident
from time import monotonic

from ft_profiling.worker import dynamo

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import FrameType
    from typing import Any

# By thread: the seconds of the finished runs, and the start of the present one.
_clocks: dict[int, tuple[float, float | None]] = {}


def source_to_code(loader: Any, *args: Any, **kwargs: Any) -> Any:
    thread, began = get_ident(), monotonic()
    _clocks[thread] = (before := seconds_of(thread)), began
    try:
        return super(SourceFileLoader, loader).source_to_code(*args, **kwargs)
    finally:
        _clocks[thread] = before + monotonic() - began, None


def seconds_of(thread: int) -> float:
    finished_s, began = _clocks.get(thread, (0.0, None))
    return finished_s + (monotonic() - began if began else 0.0)


def time_if_seen_in(calls: list[FrameType]) -> None:
    seen = any(frame.f_code.co_name == "source_to_code" for frame in calls[:2])
    if seen and "source_to_code" not in vars(SourceFileLoader):
        setattr(SourceFileLoader, "source_to_code", source_to_code)  # noqa: B010


def stop_timing() -> None:
    if vars(SourceFileLoader).get("source_to_code") is source_to_code:
        del SourceFileLoader.source_to_code


dynamo.keep_eager(source_to_code)
