"""The `for` loops in which a call stands, in its own function and in its callers."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType

    Stack = list[tuple[CodeType, int]]


def stack_of(frame: FrameType | None) -> Stack:
    """It holds no frame, so it keeps none of the script's objects alive."""
    stack = []
    while frame is not None:
        stack.append((frame.f_code, frame.f_lasti))
        frame = frame.f_back
    return stack


def around(stack: Stack) -> set[tuple[CodeType, int]]:
    from dis import get_instructions

    return {
        (code, loop.offset)
        for code, offset in stack
        for loop in get_instructions(code)
        if loop.opname == "FOR_ITER" and loop.offset < offset < loop.argval
    }
