"""Finds dumps and decodes them. A dump is data: nothing in it is imported or called."""

import codecs
import contextlib
import io
import json
import pickle
import re
from collections.abc import Iterator, Sized
from itertools import accumulate
from pathlib import Path
from typing import Any

import msgspec

from ft_profiling.journal.scan import files_below
from ft_profiling.model.errors import InputError
from ft_profiling.sources.dumps.schema import Dump, as_dump
from ft_profiling.sources.files import InputFile, open_input

SIZE_LIMIT = 128 << 20
MOST_VALUES = 8_000_000  # one can be a byte of the file and take a hundred of memory
_DEEPEST = 2
_RANK_IN_NAME = re.compile(r"(?<!\d)(\d{1,6})(?:\.(?:json|pkl|pickle|dump|bin))?(?:\.gz)?$")
_KEYS = re.compile(rb"pg_config|pg_status|profiling_name")
_PICKLE = re.compile(rb"\x80[\x02-\x05]")
_ENTRY_VALUES = 20
_LISTS = ("input_sizes", "input_dtypes", "process_group")
_MOST_AT_ONCE = 4096
_SHORT_TEXT = b"|".join(rb"\x%02x\x00\x00\x00.{%d}" % (length, length) for length in range(48))
# The opcodes of plain data whose length is fixed, or that are too common to be skipped one by one.
# A memo's index sizes a table, so it is small.
_PLAIN = re.compile(
    rb"(?:[qhK\x80].|[(}\])Naestu\x85-\x89\x94]|M..|[rj]...\x00|J....|[G\x95].{8}|\x8a\x08.{8}"
    rb"|X(?:%b)){0,%d}" % (_SHORT_TEXT, _MOST_AT_ONCE),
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
        fields = (_unpickle if _PICKLE.match(content) else _parse)(content, file.name)
        if not isinstance(fields, dict) or fields.keys().isdisjoint(("entries", "pg_status")):
            raise InputError(f"{file.name}: not a dump of Flight Recorder")
        for values in accumulate(_values_used(fields)):
            _count(values, file.name)
        return as_dump(fields)
    except InputError:
        raise
    except msgspec.ValidationError as error:
        raise InputError(f"{file.name}: not a dump as torch writes them: {error}") from None
    except (pickle.UnpicklingError, ValueError, EOFError, TypeError, AttributeError, LookupError,
            OverflowError, RecursionError):  # fmt: skip
        raise InputError(f"{file.name}: the dump is cut or damaged") from None


def _count(values: int, name: str) -> None:
    if values > MOST_VALUES:
        raise InputError(f"{name}: a dump may hold at most {MOST_VALUES:,} values")


def _parse(content: bytes, name: str) -> object:
    _count(sum(map(content.count, (b",", b":", b"[", b"{"))), name)
    return json.loads(content)


def _values_used(fields: dict[object, Any]) -> Iterator[int]:
    """A pickle can refer to one value many times, and each use of it is converted anew."""
    groups = fields.get("pg_config")
    for group in groups.values() if isinstance(groups, dict) else ():
        yield _ENTRY_VALUES + _length(group, "ranks") // 2  # as text, with a comma each
    entries = fields.get("entries")
    for entry in entries if isinstance(entries, list | tuple) else ():
        yield _ENTRY_VALUES + sum(_length(entry, key) for key in _LISTS)
        sizes = entry.get("input_sizes") if isinstance(entry, dict) else None
        if isinstance(sizes, list | tuple):
            yield sum(4 + len(size) for size in sizes if isinstance(size, list | tuple))


def _length(fields: object, key: str) -> int:
    value = fields.get(key) if isinstance(fields, dict) else None
    return len(value) if isinstance(value, Sized) else 0


class _DataUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> object:
        raise pickle.UnpicklingError(f"{module}.{name}")


def _unpickle(content: bytes, name: str) -> object:
    at = values = 0
    while (opcode := content[at : at + 1]) != b".":
        if width := _LENGTH_BYTES.get(opcode):
            at += 1 + width + int.from_bytes(content[at + 1 : at + 1 + width], "little")
            values += 1
        elif (plain := _PLAIN.match(content, at)) and plain.end() > at:
            at, values = plain.end(), values + min(_MOST_AT_ONCE, plain.end() - at)
        elif opcode in (b"c", b"\x93"):
            raise InputError(f"{name}: the pickle names code to run, which a dump never does")
        else:
            raise pickle.UnpicklingError(opcode)
        _count(values, name)
    # Without a buffer to peek into, the unpickler calls read() for every opcode.
    return _DataUnpickler(io.BufferedReader(io.BytesIO(content))).load()
