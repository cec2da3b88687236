"""`ft-profile status`"""

import argparse
import json
import sys
import time
from dataclasses import replace

from ft_profiling.model.report import Job
from ft_profiling.render import status
from ft_profiling.render.fleet.words import other_live_jobs
from ft_profiling.sources.follower import Follower
from ft_profiling.sources.status import FolderStatus, load_status
from ft_profiling.system.garbage import collection_paused

_REFRESH_S = 2.0
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="the profile folder")
    parser.add_argument("--watch", action="store_true", help="refresh until the job ends")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def main(arguments: argparse.Namespace) -> int:
    follower = Follower()
    job = _show(follower, arguments, None)
    while arguments.watch and job.outcome == "running":
        time.sleep(_REFRESH_S)
        job = _show(follower, arguments, job.id)
    return 0


def _show(follower: Follower, arguments: argparse.Namespace, watched: str | None) -> Job:
    with collection_paused():
        found = load_status(arguments.directory, follower, watched)
    if arguments.format == "json":
        print(_as_json(found, indent=None if arguments.watch else 2), flush=True)
    else:
        clear = _CLEAR_SCREEN if arguments.watch and sys.stdout.isatty() else ""
        print(clear + _as_text(found), flush=True)
    return found.analysis.overview.job


def _as_json(found: FolderStatus, indent: int | None) -> str:
    report, others = found.analysis.report, " ".join(map(str.strip, other_live_jobs(found.others)))
    warnings = [*report.warnings, others] if others else report.warnings
    return json.dumps(replace(report, warnings=warnings).to_dict(), indent=indent)


def _as_text(found: FolderStatus) -> str:
    parts = [status.render(found.analysis, time.time()), "\n".join(other_live_jobs(found.others))]
    return "\n\n".join(filter(None, parts))
