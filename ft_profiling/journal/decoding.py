"""A journal's lines as records. A damaged line costs only itself."""

import contextlib
import functools
import json
import operator
from collections.abc import Sequence
from typing import Any

import msgspec

from ft_profiling.journal.records import KINDS, AliveRecord, EventRecord, Record

_decoder: msgspec.json.Decoder[Record] = msgspec.json.Decoder(
    functools.reduce(operator.or_, KINDS.values())
)
_FLAGS = {"numbered", "by_lead", "completed", "reported", "nodes_waiting"}
_DETAILS = ("node_count", "world_size", "round", "group_rank")


def decode_lines(block: bytes) -> Sequence[Record | None]:
    """None stands for a damaged line."""
    with contextlib.suppress(ValueError, RecursionError):
        records = _decoder.decode_lines(block)
        if len(records) == block.count(b"\n"):
            return records
    return [record for line in block.split(b"\n") if line.strip() for record in _salvage(line)]


def parse(line: bytes) -> Any:
    """None for what is not JSON. Unlike msgspec, json takes the lone surrogates of file names."""
    try:
        return json.loads(line.decode(errors="replace"))
    except (ValueError, RecursionError):
        return None


def _salvage(line: bytes) -> list[Record | None]:
    """A kind that a later release has added still shows that its agent was alive."""
    fields = parse(line)
    try:
        kind = KINDS.get(fields.pop("k"), AliveRecord)
    except (TypeError, KeyError, AttributeError):
        return [None]
    fields |= {name: bool(fields[name]) for name in _FLAGS & fields.keys()}
    damage: list[Record | None] = []
    # An event happened, whatever is wrong with its details.
    for detail in ("", *(_DETAILS if issubclass(kind, EventRecord) else ())):
        fields.pop(detail, None)
        with contextlib.suppress(ValueError):
            return [*damage, msgspec.convert(fields, kind)]
        damage = [None]
    return damage
