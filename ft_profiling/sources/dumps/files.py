"""Finds dumps and decodes them. A dump is data: nothing in it is imported or called."""

import codecs
import contextlib
import io
import json
import pickle
import re
from pathlib import Path

import msgspec

from ft_profiling.journal.scan import files_below
from ft_profiling.model.errors import InputError
from ft_profiling.sources.dumps.schema import Dump, as_dump
from ft_profiling.sources.files import InputFile, open_input

SIZE_LIMIT = 128 << 20
_DEEPEST = 2
_RANK_IN_NAME = re.compile(r"(?<!\d)(\d{1,6})(?:\.(?:json|pkl|pickle|dump|bin))?(?:\.gz)?$")
_KEYS = re.compile(rb"pg_config|pg_status|profiling_name")
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_SHORT_TEXT = b"|".join(rb"\x%02x\x00\x00\x00.{%d}" % (length, length) for length in range(48))
# The opcodes of plain data whose length is fixed, or that are too common to be skipped one by one.
# A memo's index sizes a table, so it is small.
_PLAIN = re.compile(
    rb"(?:[qhK\x80].|[(}\])Naestu\x85-\x89\x94]|M..|[rj]...\x00|J....|[G\x95].{8}|\x8a\x08.{8}"
    rb"|X(?:%b)){0,4096}" % _SHORT_TEXT,
    re.DOTALL,
)
_LENGTH_BYTES = {b"X": 4, b"\x8c": 1, b"\x8a": 1}  # of texts and of large integers


def is_dump(beginning: bytes) -> bool:
    as_json = beginning.removeprefix(codecs.BOM_UTF8).lstrip().startswith(b"{")
    return bool(_PICKLE.match(beginning) or (as_json and _KEYS.search(beginning)))


def rank_in(name: str) -> int | None:
    """torch names a dump by a prefix and the rank, and writes the rank nowhere else."""
    found = _RANK_IN_NAME.search(name)
    return int(found[1]) if found else None


def find_dumps(folder: Path) -> list[Path]:
    """Return the dumps in a folder, among the checkpoints and data that may lie there too."""
    named = (file for file in files_below(folder, _DEEPEST) if rank_in(file.name) is not None)
    return list(filter(_holds_one, map(Path, named)))


def _holds_one(path: Path) -> bool:
    with contextlib.suppress(OSError, InputError), open_input(path, lambda warning: None) as file:
        return is_dump(file.beginning) and bool(_KEYS.search(file.beginning))
    return False


def read_dump(file: InputFile) -> Dump:
    content = file.stream.read(SIZE_LIMIT + 1)
    if len(content) > SIZE_LIMIT:
        raise InputError(f"{file.name}: a dump may be at most {SIZE_LIMIT >> 20} MiB")
    try:
        fields = _unpickle(content, file.name) if _PICKLE.match(content) else json.loads(content)
        if not isinstance(fields, dict) or fields.keys().isdisjoint(("entries", "pg_status")):
            raise InputError(f"{file.name}: not a dump of Flight Recorder")
        return as_dump(fields)
    except InputError:
        raise
    except msgspec.ValidationError as error:
        raise InputError(f"{file.name}: not a dump as torch writes them: {error}") from None
    except (pickle.UnpicklingError, ValueError, EOFError, TypeError, AttributeError, LookupError,
            OverflowError, RecursionError):  # fmt: skip
        raise InputError(f"{file.name}: the dump is cut or damaged") from None


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        raise pickle.UnpicklingError(f"{module}.{name}")


def _unpickle(content: bytes, name: str) -> object:
    at = 0
    while (opcode := content[at : at + 1]) != b".":
        if width := _LENGTH_BYTES.get(opcode):
            at += 1 + width + int.from_bytes(content[at + 1 : at + 1 + width], "little")
        elif (plain := _PLAIN.match(content, at)) and plain.end() > at:
            at = plain.end()
        elif opcode in (b"c", b"\x93"):
            raise InputError(f"{name}: the pickle names code to run, which a dump never does")
        else:
            raise pickle.UnpicklingError(opcode)
    # Without a buffer to peek into, the unpickler calls read() for every opcode.
    return _DataUnpickler(io.BufferedReader(io.BytesIO(content))).load()
