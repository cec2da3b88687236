"""What a dialect is made of."""

import re
from collections.abc import Callable
from typing import NamedTuple

from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import Log

# A handler returns False if the line is not the dialect's after all.
Handler = Callable[[Log, Line, re.Match[str]], object]


class Rule(NamedTuple):
    marker: str  # a part of every line that it matches, by which blocks are searched
    pattern: re.Pattern[str]
    handler: Handler


def rules(marker: str, table: dict[str, Handler]) -> list[Rule]:
    return [Rule(marker, re.compile(pattern, re.ASCII), it) for pattern, it in table.items()]


def ignore(log: Log, line: Line, found: re.Match[str]) -> None:
    """Take the line as neither an error nor the job's own output."""
