"""`ft-profile export`"""

import argparse
import sys
from dataclasses import replace
from pathlib import Path

from tqdm import tqdm

from ft_profiling.exporters import BACKENDS, LIBRARIES
from ft_profiling.exporters.backend import ExportError, explained, open_backend
from ft_profiling.exporters.export_queue import in_parts
from ft_profiling.exporters.telemetry import Batch
from ft_profiling.exporters.whole_job import job_batch
from ft_profiling.model.quantities import counted
from ft_profiling.render.news import news_of
from ft_profiling.render.words import plain
from ft_profiling.sources.loading import load_analysis


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="DIR", help="a profile folder")
    parser.add_argument("--job", metavar="ID", help="the job to send (default: the latest)")
    parser.add_argument("--to", required=True, choices=[it for it in BACKENDS if LIBRARIES[it]])


def main(arguments: argparse.Namespace) -> int:
    analysis = load_analysis(arguments.paths, arguments.job)
    batch, first = replace(job_batch(analysis), news=news_of(analysis)), Path(arguments.paths[0])
    problems: list[str] = []
    try:
        _send(batch, arguments.to, first if first.is_dir() else first.parent, problems)
    except ExportError as error:
        problems.append(str(error))
    if problems:
        print(f"ft-profile: {plain(' '.join(problems))}", file=sys.stderr)
        return 1
    cycles = len({(view.launch, view.round) for _, view in batch.cycles})
    running = " It is still running." if analysis.report.job.outcome == "running" else ""
    sent = counted(cycles, "cycle")
    print(f"Sent {sent} of job {plain(batch.job_id)} to {arguments.to}.{running}")
    return 0


def _send(batch: Batch, name: str, folder: Path, problems: list[str]) -> None:
    backend = open_backend(name, folder, batch.sender, problems.append)
    with explained(name):
        try:
            for part in tqdm(in_parts(batch), "Sending", leave=False, delay=1, disable=None):
                backend.send(part)
        finally:
            backend.close()
