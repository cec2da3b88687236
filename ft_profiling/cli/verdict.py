"""`ft-profile verdict`"""

import argparse
import json
import socket
from dataclasses import asdict

from ft_profiling.cli.commands import discard_output
from ft_profiling.model.vocabulary import Action
from ft_profiling.render import log_lines
from ft_profiling.render.words import plain
from ft_profiling.settings import read_settings
from ft_profiling.sources.asking import load_when_settled, nodes_at
from ft_profiling.system import termination_log
from ft_profiling.system.garbage import collection_paused

EXIT_CODES: dict[Action, int] = {"done": 0, "restart": 10, "exclude": 11, "stop": 12, "wait": 13}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("paths", nargs="+", metavar="PATH", help="as for `ft-profile report`")
    parser.add_argument(
        "--job", metavar="ID", help="the job, by our id or Slurm's (default: the latest)"
    )
    parser.add_argument("--format", choices=("text", "json"), default="text")
    codes = ", ".join(f"{code} for {action}" for action, code in EXIT_CODES.items())
    parser.epilog = f"It exits with {codes}, and 2 if the input cannot be used."


def main(arguments: argparse.Namespace) -> int:
    here = socket.gethostname()
    with collection_paused():
        analysis = load_when_settled(arguments.paths, arguments.job, here)
    job = analysis.overview.job
    verdict = job.verdict
    if job.end_cause and read_settings().in_a_pod and nodes_at(analysis, here):
        termination_log.leave_message(log_lines.last_words(job, with_verdict=True))
    if arguments.format == "json":
        answer = json.dumps(asdict(verdict), indent=2)
    else:
        answer = plain(f"{verdict.action} {','.join(verdict.hosts)}".strip())
        answer += f"\n{plain(verdict.why)}"
    try:
        print(answer, flush=True)
    except BrokenPipeError:
        discard_output()  # whoever stopped reading still goes by the exit code
    return EXIT_CODES[verdict.action]
