"""`ft-profile report`"""

import argparse
import contextlib
from collections.abc import Collection, Iterator
from itertools import chain
from pathlib import Path

from ft_profiling.render import destination
from ft_profiling.render.formats import DETAILED_TEXT, FORMATS, format_of, usual_extensions
from ft_profiling.settings import read_settings
from ft_profiling.sources.loading import load_analysis
from ft_profiling.sources.registry import inputs_in
from ft_profiling.system.garbage import collection_paused


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="*",
        default=[str(read_settings().directory)],
        metavar="PATH",
        help="a profile folder, a journal, a log, a Flight Recorder dump, a folder of logs or "
        "dumps, a kernel log, sacct's or kubectl's output, or - for standard input (default: the "
        "profile folder)",
    )
    parser.add_argument(
        "--job",
        metavar="ID",
        help="the job to report on, by our id or Slurm's (default: the latest)",
    )
    parser.add_argument("--sacct", action="store_true", help="ask Slurm why each launch ended")
    parser.add_argument(
        "--details",
        action="store_true",
        help="in the text, show every cycle, slowdown, note and piece of advice",
    )
    add_output(parser, FORMATS)


def add_output(parser: argparse.ArgumentParser, formats: Collection[str]) -> None:
    by_name = "default: by the extension of FILE, or else text"
    parser.add_argument("--format", choices=formats, help=by_name)
    to_a_file, stream = (
        f"write to this file: {usual_extensions(formats)}",
        destination.STANDARD_STREAM,
    )
    parser.add_argument("-o", "--output", metavar="FILE", default=stream, help=to_a_file)


def main(arguments: argparse.Namespace) -> int:
    destination.check(arguments.output, chain(arguments.paths, _logs_in_folders(arguments.paths)))
    name = arguments.format or format_of(arguments.output, FORMATS)
    chosen = DETAILED_TEXT if name == "text" and arguments.details else FORMATS[name]
    with collection_paused():
        analysis = load_analysis(
            arguments.paths, arguments.job, True, arguments.sacct, chosen.draws_attempts
        )
        destination.write(arguments.output, chain(chosen.stream(analysis), ["\n"]))
    return 0


def _logs_in_folders(paths: list[str]) -> Iterator[str]:
    for path in paths:
        with contextlib.suppress(OSError):  # not a folder, or reading will say what is wrong
            yield from map(str, inputs_in(Path(path)))
