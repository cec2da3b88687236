"""Finds the journals in a profile folder."""

from pathlib import Path

from ft_profiling.journal import SUFFIX

_AS_WRITTEN = (f"*{SUFFIX}",)
_COPIED = (f"*{SUFFIX}.gz", f"*/*{SUFFIX}", f"*/*{SUFFIX}.gz")


def find_journals(folder: Path, copies: bool = False) -> list[Path]:
    """Return the files named like journals, sorted; none if the folder is missing or unreadable.

    `copies` adds those that no agent writes to: gzipped ones, and those one folder down.
    """
    patterns = _AS_WRITTEN + _COPIED if copies else _AS_WRITTEN
    return sorted(path for pattern in patterns for path in folder.glob(pattern) if _is_file(path))


def _is_file(path: Path) -> bool:
    try:
        return path.is_file()  # opening a pipe would block
    except OSError:
        return True  # whoever opens it learns what is wrong
