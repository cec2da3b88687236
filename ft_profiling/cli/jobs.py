"""`ft-profile jobs`"""

import argparse
import re
import sys
import time
from datetime import datetime

from ft_profiling.analysis.fleet.totals import fleet_of
from ft_profiling.cli.report import add_output
from ft_profiling.render import destination
from ft_profiling.render.fleet import FLEET_FORMATS
from ft_profiling.render.formats import format_of
from ft_profiling.render.words import plain
from ft_profiling.sources.fleet.loading import JobSearch

_AGO = re.compile(r"(\d{1,6}(?:\.\d+)?)([smhdw])")
_UNITS_S = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a folder with journals and logs at any depth, a journal, a log, or sacct's output",
    )
    parser.add_argument(
        "--since",
        type=_moment,
        metavar="30d|DATE",
        help="leave out jobs that were over by then: 12h, 30d, 2027-01-31 or 2027-01-31T08:00",
    )
    parser.add_argument(
        "--check",
        action="store_true",
        help="exit with 1 if a job is stalled, has lost a node or restarts in a loop",
    )
    add_output(parser, FLEET_FORMATS)


def main(arguments: argparse.Namespace) -> int:
    output = arguments.output
    destination.check(output, arguments.paths)
    chosen = arguments.format or format_of(output, FLEET_FORMATS)
    search = JobSearch(arguments.paths, cached=True)
    destination.check(output, search.logs)
    fleet = fleet_of(search.digests(progress=True), search.warnings, time.time(), arguments.since)
    for warning in fleet.warnings if chosen == "csv" else ():  # it has no place for them
        print(f"ft-profile: {plain(warning)}", file=sys.stderr)
    # A reader that has seen enough, as `head` does, must not turn an alarm into success.
    try:
        destination.write(output, [FLEET_FORMATS[chosen](fleet), "\n"])
    except BrokenPipeError:
        if not arguments.check:
            raise
    return int(arguments.check and bool(fleet.unhealthy))


def _moment(text: str) -> float:
    """A date without a zone is in the local one."""
    if ago := _AGO.fullmatch(text):
        return time.time() - float(ago[1]) * _UNITS_S[ago[2]]
    try:
        return datetime.fromisoformat(re.sub("Z$", "+00:00", text)).timestamp()
    except (ValueError, OverflowError):
        problem = f"{text!r} is neither an age such as 30d nor a date such as 2027-01-31"
        raise argparse.ArgumentTypeError(problem) from None
