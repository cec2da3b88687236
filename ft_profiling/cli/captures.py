"""`ft-profile captures`"""

import argparse
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from ft_profiling.capture.folder import CaptureFolder, profile_folder
from ft_profiling.capture.listing import look_up, refusal, requests_in
from ft_profiling.capture.request import ID
from ft_profiling.model.errors import InputError
from ft_profiling.render.capture import as_json, as_list, as_text
from ft_profiling.render.words import plain
from ft_profiling.sources.follower import Follower
from ft_profiling.sources.status import jobs_in


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("directory", metavar="DIR", help="the profile folder")
    parser.add_argument("id", nargs="?", metavar="ID", help="default: list all, oldest first")
    parser.add_argument("--format", choices=("text", "json"), default="text")


def main(arguments: argparse.Namespace) -> int:
    directory, in_json = profile_folder(arguments.directory), arguments.format == "json"
    if arguments.id is None:
        return _list(directory, in_json)
    return _show(directory, arguments.id, in_json)


def _list(directory: Path, in_json: bool) -> int:
    problems: list[str] = []
    requests = requests_in(directory, problems)
    jobs = jobs_in(directory, Follower()) if requests else []
    captures = [look_up(folder, request, jobs) for folder, request in requests]
    for problem in problems:
        print(f"ft-profile: warning: {plain(problem)}", file=sys.stderr)
    print(json.dumps(list(map(asdict, captures)), indent=2) if in_json else as_list(captures))
    return 0


def _show(directory: Path, capture_id: str, in_json: bool) -> int:
    folder = CaptureFolder(directory, capture_id)
    if not ID.fullmatch(capture_id) or not os.path.lexists(folder.path):
        raise InputError(f"no capture {capture_id!r} in {directory}")
    try:
        request = folder.request()
    except (OSError, ValueError) as error:
        raise InputError(refusal(folder, error)) from None
    capture = look_up(folder, request, jobs_in(directory, Follower()))
    print((as_json if in_json else as_text)(capture, {}))
    return int(capture.status in ("failed", "timed_out"))
