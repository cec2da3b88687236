"""Counts and lengths of time, as people say them."""

from itertools import pairwise

_UNITS = (("d", 86400), ("h", 3600), ("m", 60), ("s", 1))


def counted(count: int, noun: str) -> str:
    """In "piece of advice" the first word takes the plural."""
    head, of, rest = noun.partition(" of ")
    return f"{count:,} {head}{'s' * (count != 1)}{of}{rest}"


def duration(seconds: float | None) -> str:
    """Such as 60ms, 3.8s, 27s, 4m 10s, 2h 14m or 3d 4h. A table's empty cell is a dash."""
    if seconds is None:
        return "-"
    if seconds < 0.0005:
        return "<1ms" if seconds > 0 else "0s"
    if seconds < 0.9995:
        return f"{1000 * seconds:.0f}ms"
    if seconds < 9.95:
        return f"{round(seconds, 1):g}s"
    for (unit, size), (lesser_unit, lesser_size) in pairwise(_UNITS):
        whole, rest = divmod(round(seconds / lesser_size), size // lesser_size)
        if seconds + 0.5 >= size:
            return f"{whole:,}{unit} {rest}{lesser_unit}" if rest else f"{whole:,}{unit}"
    return f"{seconds:.0f}s"
