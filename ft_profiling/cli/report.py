"""`ft-profile report`"""

import argparse

from ft_profiling.loading import load_account
from ft_profiling.reports import json, text


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="a profile folder or a journal")
    parser.add_argument("--job", metavar="ID", help="the job to report on (default: the latest)")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def main(arguments: argparse.Namespace) -> int:
    report = load_account(arguments.paths, arguments.job).report
    print(json.render(report) if arguments.format == "json" else text.render(report))
    return 0
