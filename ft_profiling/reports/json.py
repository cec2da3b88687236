"""The report for programs."""

import json

from ft_profiling.report import Report


def render(report: Report, indent: int | None = 2) -> str:
    return json.dumps(report.to_dict(), indent=indent)
