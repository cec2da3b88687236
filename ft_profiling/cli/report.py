"""`ft-profile report`"""

import argparse
import contextlib
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from ft_profiling.render import destination
from ft_profiling.render.formats import FORMATS, USUAL_EXTENSIONS, format_of
from ft_profiling.sources.loading import load_analysis
from ft_profiling.sources.registry import inputs_in
from ft_profiling.system.garbage import long_lived


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a profile folder, a journal, a log, a Flight Recorder dump, a folder of logs or "
        "dumps, a kernel log, sacct's output, or - for standard input",
    )
    parser.add_argument(
        "--job",
        metavar="ID",
        help="the job to report on, by our id or Slurm's (default: the latest)",
    )
    parser.add_argument("--sacct", action="store_true", help="ask Slurm why each launch ended")
    parser.add_argument(
        "--format", choices=FORMATS, help="default: by the extension of FILE, or else text"
    )
    parser.add_argument(
        "-o",
        "--output",
        metavar="FILE",
        default=destination.STANDARD_STREAM,
        help=f"write to this file: {USUAL_EXTENSIONS}",
    )


def main(arguments: argparse.Namespace) -> int:
    destination.check(arguments.output, chain(arguments.paths, _logs_in_folders(arguments.paths)))
    chosen = FORMATS[arguments.format] if arguments.format else format_of(arguments.output)
    with long_lived():
        analysis = load_analysis(arguments.paths, arguments.job, sacct=arguments.sacct)
        destination.write(arguments.output, chain(chosen.stream(analysis), ["\n"]))
    return 0


def _logs_in_folders(paths: list[str]) -> Iterator[str]:
    for path in paths:
        with contextlib.suppress(OSError):  # not a folder, or reading will say what is wrong
            yield from map(str, inputs_in(Path(path)))
