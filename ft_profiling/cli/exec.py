"""`ft-profile exec [--profile-dir DIR] -- COMMAND...`"""

import argparse

from ft_profiling.launchers.command.task import run_task
from ft_profiling.model.errors import InputError


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "ft-profile exec [--profile-dir DIR] -- COMMAND..."
    parser.add_argument(
        "--profile-dir", metavar="DIR", help="default: FT_PROFILING_DIR, or ./ft-profile"
    )
    parser.add_argument(
        "command",
        nargs=argparse.REMAINDER,
        metavar="COMMAND",
        help="a launcher, a script that starts its own workers, or one task of srun or mpirun",
    )


def main(arguments: argparse.Namespace) -> int:
    words = arguments.command[arguments.command[:1] == ["--"] :]
    if not words:
        raise InputError("name a command, as in: ft-profile exec -- python train.py")
    if arguments.profile_dir == "":
        raise InputError("--profile-dir needs a folder")
    run_task(words, arguments.profile_dir)
