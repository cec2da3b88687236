"""The stored format, described in docs/journal.md."""

from typing import Any

FORMAT = "ft_profiling.journal"
VERSION = 1
SUFFIX = ".jsonl"
PULSE_SUFFIX = ".pulse"

Record = dict[str, Any]
