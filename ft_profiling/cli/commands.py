"""The command line. A command is a module with `configure(parser)` and `main(arguments)`."""

import argparse
import importlib
import io
import os
import sys
from typing import NoReturn

from ft_profiling.model.errors import InputError
from ft_profiling.version import __version__

_COMMANDS = {
    "run": "run a job as torchrun does, and profile it",
    "exec": "run any other launcher, script or task, and profile it",
    "demo": "run a small job that fails twice, and show its summary",
    "report": "say what each failure cost and who caused it",
    "verdict": "say what to do with a job now: restart it, leave out a host, or stop",
    "status": "show a live job at a glance",
    "jobs": "list many jobs: the unhealthy ones, what failures cost, and suspect hosts",
    "export": "send a finished job to a telemetry back end",
    "capture": "take stacks or a trace from a live job",
    "captures": "list captures, or show one",
    "doctor": "check this machine and its settings",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InputError(f"{message} (see {self.prog} --help)")


def dispatch(words: list[str]) -> int:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        return _parse_and_run(words)
    except InputError as error:
        from ft_profiling.render.words import plain

        print(f"ft-profile: {plain(str(error))}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        discard_output()
        return 0


def discard_output() -> None:
    """Or the flush at exit would fail too, once nobody reads."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _parse_and_run(words: list[str]) -> int:
    parser = _Parser(prog="ft-profile", description="What each failure of a training job cost.")
    parser.add_argument("--version", action="version", version=f"ft-profile {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, purpose in _COMMANDS.items():
        command = commands.add_parser(name, help=purpose, description=purpose, allow_abbrev=False)
        if words[:1] == [name]:
            module = importlib.import_module(f"ft_profiling.cli.{name}")
            module.configure(command)
            command.set_defaults(main=module.main)
    arguments = parser.parse_args(words)
    code: int = arguments.main(arguments)
    sys.stdout.flush()
    return code
