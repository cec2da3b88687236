"""`ft-profile capture`"""

import argparse
import sys
import time
from functools import partial
from pathlib import Path
from typing import get_args

from tqdm import tqdm

from ft_profiling.capture.client import CaptureClient, choose_job, request_for
from ft_profiling.capture.folder import profile_folder
from ft_profiling.capture.routing import analyze
from ft_profiling.model.errors import InputError
from ft_profiling.model.quantities import counted
from ft_profiling.model.ranks import MOST_RANKS
from ft_profiling.model.report import Capture
from ft_profiling.model.vocabulary import CaptureKind
from ft_profiling.render.capture import as_json, as_text
from ft_profiling.sources.follower import Follower
from ft_profiling.sources.status import jobs_in

_POLL_S = 0.2


def configure(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("directory", metavar="DIR", help="the profile folder")
    add("--kind", choices=get_args(CaptureKind), required=True)
    add("--ranks", type=_ranks, metavar="0,3", help="default: all for stacks, 0 for traces")
    add("--duration", type=float, default=5.0, metavar="S", help="of a trace (default: 5)")
    add("--timeout", type=float, metavar="S", help="default: the duration, 20 s and three steps")
    add("--no-wait", action="store_true", help="print the id and leave; see `captures`")
    add("--via", choices=("dynolog",), help="have the host's dynolog start a torch trace")
    add("--analyze", action="store_true", help="run TraceLens, or say what opens the trace")
    add("--job", metavar="ID", help="default: the latest job that runs")
    add("--format", choices=("text", "json"), default="text")


def main(arguments: argparse.Namespace) -> int:
    if arguments.analyze and arguments.no_wait:
        raise InputError("--analyze needs the trace, so it cannot go with --no-wait")
    client = _file(arguments)
    capture = client.look() if arguments.no_wait else _wait_for(client)
    traces = capture.ranks if arguments.analyze and capture.kind != "stacks" else []
    analyses = {it.rank: analyze(capture.kind, Path(it.path)) for it in traces if it.path}
    print((as_json if arguments.format == "json" else as_text)(capture, analyses))
    return 0 if arguments.no_wait or capture.status == "succeeded" else 1


def _file(arguments: argparse.Namespace) -> CaptureClient:
    directory = profile_folder(arguments.directory)
    jobs_now = partial(jobs_in, directory, Follower())
    job = choose_job(jobs_now(), arguments.job, directory)
    wishes = arguments.kind, arguments.via, arguments.ranks, arguments.duration, arguments.timeout
    return CaptureClient(directory, request_for(job, *wishes), job, jobs_now)


def _wait_for(client: CaptureClient) -> Capture:
    capture = client.look()
    shape = "{desc}: {n} of {total} ranks |{bar:20}| {elapsed}"
    title = f"Capture {capture.id}"
    with tqdm(
        desc=title, total=len(capture.ranks), bar_format=shape, leave=False, disable=None
    ) as bar:
        if bar.disable and capture.status == "in_progress":
            ranks = counted(len(capture.ranks), "rank")
            print(f"{title}: waiting for {ranks}", file=sys.stderr, flush=True)
        while capture.status == "in_progress":
            time.sleep(_POLL_S + len(capture.ranks) / 5000)
            capture = client.look()
            bar.total = len(capture.ranks)
            bar.n = sum(rank.status != "in_progress" for rank in capture.ranks)
            bar.refresh()
    return capture


def _ranks(text: str) -> list[int]:
    words = [word.strip() for word in text.split(",")]
    if not all(word.isdecimal() and len(word) < 10 and int(word) < MOST_RANKS for word in words):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list of ranks, such as 0,3")
    return sorted(set(map(int, words)))
