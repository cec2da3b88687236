"""`ft-profile status`"""

import argparse
import json
import sys
import time

from ft_profiling.render import status
from ft_profiling.sources.loading import load_analysis

_REFRESH_S = 2.0
_CLEAR_SCREEN = "\x1b[H\x1b[2J"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="the profile folder")
    parser.add_argument("--watch", action="store_true", help="refresh until the job ends")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def main(arguments: argparse.Namespace) -> int:
    while True:
        analysis = load_analysis([arguments.directory], progress=False)
        report = analysis.report
        if arguments.format == "json":
            print(json.dumps(report.to_dict(), indent=None if arguments.watch else 2), flush=True)
        else:
            clear = _CLEAR_SCREEN if arguments.watch and sys.stdout.isatty() else ""
            print(clear + status.render(analysis, time.time()), flush=True)
        if not arguments.watch or report.job.outcome != "running":
            return 0
        time.sleep(_REFRESH_S)
