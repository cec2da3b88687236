"""The report for programs."""

import json
from collections.abc import Iterator

from ft_profiling.report import Report


def render(report: Report, indent: int | None = 2) -> str:
    return json.dumps(report.to_dict(), indent=indent)


def pieces(report: Report) -> Iterator[str]:
    """The same text. Joined in memory, a large job's pieces take hundreds of megabytes."""
    return json.JSONEncoder(indent=2).iterencode(report.to_dict())
