"""Where a report goes. A file is replaced whole or not at all, and never one that was read."""

import contextlib
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from pathlib import Path

from ft_profiling.journal import PULSE_SUFFIX, SUFFIX
from ft_profiling.journal.reader import is_journal
from ft_profiling.model.errors import InputError
from ft_profiling.system.replacing import replacing

STANDARD_STREAM = "-"
_STDIN, _STDOUT = 0, 1
_READ_IN_FOLDERS = (SUFFIX, f"{SUFFIX}.gz", PULSE_SUFFIX)


def check(output: str, inputs: Iterable[str]) -> None:
    """Refuse a bad output now, before the inputs are read, which can take a minute."""
    if output == STANDARD_STREAM:
        return
    with _as_input_error(output):
        path = Path(os.path.realpath(output))
        if path.is_dir() or output.endswith("/"):
            raise InputError(f"cannot write {output}: it names a folder")
        if not os.path.exists(output) and not path.parent.is_dir():
            raise InputError(f"cannot write {output}: there is no folder {path.parent}")
        if not path.is_file():
            return
        if any(_is_read(path, given) for given in inputs) or _holds_a_journal(path):
            raise InputError(f"will not overwrite {output}: it is an input or a journal")
        if not os.access(path, os.W_OK):
            raise InputError(f"cannot write {output}: it is read-only")


def write(output: str, pieces: Iterable[str]) -> None:
    if output == STANDARD_STREAM or _same_file(output, _STDOUT):
        with _as_input_error("to standard output"):
            _print(pieces)
        return
    with _as_input_error(output):
        if os.path.exists(output) and not os.path.isfile(output):  # a pipe or a device
            with open(output, "w", encoding="utf-8") as file:
                file.writelines(pieces)
        else:
            _replace(Path(os.path.realpath(output)), pieces)


def _is_read(path: Path, given: str) -> bool:
    if os.path.isdir(given):
        return path.name.endswith(_READ_IN_FOLDERS) and path.is_relative_to(Path(given).resolve())
    return _same_file(path, _STDIN if given == STANDARD_STREAM else given)


def _holds_a_journal(path: Path) -> bool:
    with path.open("rb") as file:
        return is_journal(file.read(4096))


def _same_file(one: str | Path, other: str | int) -> bool:
    try:
        return os.path.samestat(os.stat(one), os.stat(other))
    except OSError:
        return False


def _print(pieces: Iterable[str]) -> None:
    try:
        sys.stdout.writelines(pieces)
        sys.stdout.flush()
    except OSError:
        # Python would flush what is left at exit, and fail again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), _STDOUT)
        raise


def _replace(path: Path, pieces: Iterable[str]) -> None:
    with replacing(path) as file:
        if path.exists():
            shutil.copymode(path, file.name)
        file.writelines(map(str.encode, pieces))
        file.flush()
        os.fsync(file.fileno())


@contextlib.contextmanager
def _as_input_error(output: str) -> Iterator[None]:
    try:
        yield
    except BrokenPipeError:
        raise  # the reader has seen enough, as `head` does
    except OSError as error:
        raise InputError(f"cannot write {output}: {error.strerror or error}") from None
