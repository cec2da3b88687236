"""Finds the logs in a folder, among the code, data and checkpoints that may lie there too."""

import os
import re
from pathlib import Path

_DEEPEST = 3  # as in torchrun's --log-dir: RUN/attempt_0/3/stderr.log
_NAME = re.compile(
    r"(?i)(?:\.(?:log|out|err|txt|[oe]\d+)|(?:^|[._-])std(?:out|err))(?:\.\d+)?(?:\.gz)?$"
)


def find_logs(folder: Path, depth: int = _DEEPEST) -> list[Path]:
    """Return the files named like logs, sorted. Hidden and linked folders are left out."""
    found = []
    with os.scandir(folder) as entries:
        for entry in sorted(entries, key=lambda entry: entry.name):
            if entry.name.startswith("."):
                continue
            if entry.is_file() and _NAME.search(entry.name):
                found.append(Path(entry))
            elif depth and entry.is_dir(follow_symlinks=False) and os.access(entry, os.R_OK):
                found += find_logs(Path(entry), depth - 1)
    return found
