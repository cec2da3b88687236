"""The report for programs."""

import json
from collections.abc import Iterator

from ft_profiling.analysis.account import Account


def stream(account: Account) -> Iterator[str]:
    return json.JSONEncoder(indent=2).iterencode(account.report.to_dict())
