"""`ft-profile status`"""

import argparse
import json
import sys
import time
from dataclasses import replace

from ft_profiling.render import status
from ft_profiling.render.fleet.words import other_live_jobs
from ft_profiling.render.words import duration
from ft_profiling.sources.watch import FolderStatus, FolderWatch, load_status

_REFRESH_S = 2.0
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="the profile folder")
    parser.add_argument("--watch", action="store_true", help="refresh until the job ends")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def main(arguments: argparse.Namespace) -> int:
    watch = FolderWatch(arguments.directory)
    while _show(watch, arguments) and arguments.watch:
        time.sleep(_REFRESH_S)
    return 0


def _show(watch: FolderWatch, arguments: argparse.Namespace) -> bool:
    """Return whether the job still runs."""
    if arguments.format == "json":  # a whole report, all of one moment
        found = load_status(arguments.directory)
        print(_as_json(found, indent=None if arguments.watch else 2), flush=True)
    else:
        found = watch.status()
        clear = _CLEAR_SCREEN if arguments.watch and sys.stdout.isatty() else ""
        print(clear + _as_text(found), flush=True)
    return found.analysis.report.job.outcome == "running"


def _as_json(found: FolderStatus, indent: int | None) -> str:
    report, others = found.analysis.report, " ".join(map(str.strip, other_live_jobs(found.others)))
    warnings = [*report.warnings, others] if others else report.warnings
    return json.dumps(replace(report, warnings=warnings).to_dict(), indent=indent)


def _as_text(found: FolderStatus) -> str:
    parts = [status.render(found.analysis, time.time()), "\n".join(other_live_jobs(found.others))]
    if found.totals_age_s is not None:
        age = duration(found.totals_age_s)
        parts.append(f"The nodes, a stall and the latest cause are of now; the rest is {age} old.")
    return "\n\n".join(filter(None, parts))
