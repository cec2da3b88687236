"""The stored format, described in docs/journal.md."""

FORMAT = "ft_profiling.journal"
VERSION = 1
SUFFIX = ".jsonl"
PULSE_SUFFIX = ".pulse"
SUMMARIES_SUFFIX = ".summaries"
