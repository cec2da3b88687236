"""A thread's stack as text, whether the worker read it or the agent did from outside."""

from collections.abc import Iterable

_MOST_FRAMES = 200


def is_ours(file: str) -> bool:
    return "/ft_profiling/worker/" in file


def stack_text(frames: Iterable[tuple[str, int, str]]) -> str:
    """From the file, line and function of each frame, the outermost first.

    Without source lines, which would have to be read from a file system that may hang.
    """
    own = [frame for frame in frames if not is_ours(frame[0])][-_MOST_FRAMES:]
    return "\n".join(f'  File "{file}", line {line}, in {name}' for file, line, name in own)
