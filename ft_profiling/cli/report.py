"""`ft-profile report`"""

import argparse
import gc
from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

from ft_profiling.analysis.account import Account
from ft_profiling.errors import InputError
from ft_profiling.reports import csv, destination, html, json, perfetto, text
from ft_profiling.sources.loading import load_account

_FORMATS: dict[str, Callable[[Account], Iterable[str]]] = {
    "text": lambda account: [text.render(account.report)],
    "json": lambda account: json.pieces(account.report),
    "csv": lambda account: [csv.render(account.report)],
    "html": lambda account: [html.render(account)],
    "perfetto": perfetto.render,
}
# The first that fits counts.
_EXTENSIONS = {
    ".html": "html",
    ".htm": "html",
    ".csv": "csv",
    ".perfetto.json": "perfetto",
    ".trace.json": "perfetto",
    ".perfetto": "perfetto",
    ".json": "json",
    ".txt": "text",
}
_USUAL_EXTENSIONS = ".html, .csv, .json, .perfetto.json or .txt"


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a profile folder, a journal, a launcher's log, or - for standard input",
    )
    parser.add_argument("--job", metavar="ID", help="the job to report on (default: the latest)")
    parser.add_argument(
        "--format", choices=_FORMATS, help="default: by the extension of FILE, or else text"
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        default=destination.STANDARD_STREAM,
        help=f"write to this file: {_USUAL_EXTENSIONS}",
    )


def main(arguments: argparse.Namespace) -> int:
    destination.check(arguments.output, arguments.paths)
    render = _FORMATS[arguments.format or _format_of(arguments.output)]
    # A large job is millions of objects that all live to the end. Looking through them for
    # garbage, on the way and once more at exit, only costs time.
    gc.disable()
    try:
        account = load_account(arguments.paths, arguments.job)
        destination.write(arguments.output, chain(render(account), ["\n"]))
    finally:
        gc.freeze()
        gc.enable()
    return 0


def _format_of(output: str) -> str:
    for extension, name in _EXTENSIONS.items():
        if output.lower().endswith(extension):
            return name
    if Path(output).suffix:
        raise InputError(f"{output}: pass --format, or end the name in {_USUAL_EXTENSIONS}")
    return "text"
