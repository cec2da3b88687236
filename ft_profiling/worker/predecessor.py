"""The checkpoint before one that cannot be read, for a job whose saves we did not see."""

from __future__ import annotations

import os

from ft_profiling.system.guard import catching

_MOST_LISTED = 10_000
_OF_A_SHARD = ("rank", "shard", "-of-")


def predecessor_of(path: str) -> str:
    """A file or a folder beside it, whose name differs only by a lower number. Or else empty."""
    with catching(OSError, ValueError):
        for numbered in (path, os.path.dirname(path)):
            folder, name = os.path.split(numbered)
            words, numbers = _taken_apart(name)
            if numbers and not any(mark in name.lower() for mark in _OF_A_SHARD):
                alike = ((*_taken_apart(other), other) for other in _names_in(folder))
                earlier = [it for it in alike if it[0] == words and it[1] < numbers]
                return os.path.join(folder, max(earlier)[2]) if earlier else ""
    return ""


def _taken_apart(name: str) -> tuple[list[str], list[int]]:
    import re

    pieces = re.split(r"([0-9]+)", name)
    return pieces[::2], list(map(int, pieces[1::2]))


def _names_in(folder: str) -> list[str]:
    with os.scandir(folder) as entries:
        return [entry.name for _, entry in zip(range(_MOST_LISTED), entries, strict=False)]
