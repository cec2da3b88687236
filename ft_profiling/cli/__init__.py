"""`ft-profile`. A job waits for `run` and `exec` to start, so this imports next to nothing."""

import sys
from collections.abc import Sequence


def main(argv: Sequence[str] | None = None) -> int:
    words = list(sys.argv[1:] if argv is None else argv)
    match words:
        case ["run", *rest]:
            # Its arguments, errors and signals are torchrun's.
            from ft_profiling.cli.run import run

            return run(rest)
        case ["exec", "--", program, *rest]:
            return _exec([program, *rest], None)
        case ["exec", "--profile-dir", directory, "--", program, *rest] if directory:
            return _exec([program, *rest], directory)
    from ft_profiling.cli.commands import dispatch

    return dispatch(words)


def _exec(command: list[str], directory: str | None) -> int:
    from ft_profiling.launchers.command.task import run_task

    run_task(command, directory)
