"""A cause with its error and its evidence, in words."""

import re
from itertools import pairwise

from ft_profiling.analysis.blame.stacks import inside_a_library, where
from ft_profiling.model.events import shorten
from ft_profiling.model.redaction import redact
from ft_profiling.model.report import Cause
from ft_profiling.render.words import cause_in_words, plain

_MOST_REASONS = 2
_SOURCES = {
    "kernel_log": "Kernel log",
    "nvml": "NVML",
    "slurm": "Slurm",
    "kubernetes": "Kubernetes",
    "cgroup": "Why",
}
_IN_A_LOADER = " in DataLoader worker process "
_SAVING = re.compile(r"/torch/.*, in (save|write_data)$", re.MULTILINE)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_BARE = re.compile(r"[\w.]+")
_CHAINED = re.compile(r"^(?:During handling of the|The) above exception", re.MULTILINE)
_CODE = re.compile(r'^ +File ".*\n {3,}(\S.*)', re.MULTILINE)
_FRAME = re.compile(r'^\s+File ".*", line \d+.*(?:\n[ \t].*)*\n', re.MULTILINE)


def error_line(cause: Cause, limit: int = 240, longest: int | None = None) -> str:
    """Of a long message, what it says first, and what it introduces with a colon.

    One that holds another's traceback, as a DataLoader's does, says it after the last frame.
    """
    message = _COLOUR.sub("", cause.message or "")
    pieces = (piece for piece in reversed(_FRAME.split(message)) if piece.strip())
    lines = [line.strip() for line in next(pieces, "").splitlines() if line.strip()]
    if sum(map(len, lines)) > limit // 2:
        rest = [
            line
            for before, line in pairwise(lines)
            if before.endswith(":") or line.startswith("Unexpected key(s)")
        ]
        lines[1:] = [_cut(line, limit // 2) for line in rest] if rest[1:] else rest
        lines += ["..."] * lines[-1].endswith(",")
    if cause.type == "exception" and _BARE.fullmatch(said := " ".join(lines)):
        code = [it for it in _CODE.findall(cause.traceback or "") if it != f"raise {said}"]
        lines = [f"{said}, from: {it}" for it in code[-1:]] or lines
    return _cut(plain(" ".join(lines)), longest or limit)


def _cut(said: str, limit: int) -> str:
    """After a sentence if it can, else after a word."""
    if len(said) <= limit:
        return said
    head = redact(said)[: limit - 4]
    sentences, words = head.rpartition(". ")[0], head.rpartition(" ")[0]
    return f"{sentences}. ..." if len(sentences) > limit // 3 else f"{words or head} ..."


def with_message(cause: Cause, limit: int = 240) -> str:
    said = error_line(cause, limit)
    return cause_in_words(cause, with_place=True) + (said and f": {said}")


def reasons(cause: Cause) -> list[str]:
    """Return the lines to go under a cause and its message: what those do not already say."""
    waits = [item for item in cause.evidence if item.source in ("flight_recorder", "stacks")]
    beside = [item for item in cause.evidence if item.source in _SOURCES]
    lines = [f"Why: {item.text}" for item in waits[:_MOST_REASONS]]
    lines += [
        f"{_SOURCES[item.source]}: {item.text}"
        for item in beside[:_MOST_REASONS]
        if item.text not in (cause.message or "")
    ]
    if _IN_A_LOADER in (cause.message or ""):
        place = where(cause.message)
        at = "." if place in (None, cause.where) else f", at {place}"
        lines.insert(0, f"A DataLoader's worker raised it{at}")
    elif cause.type == "exception" and (inside := inside_a_library(cause.traceback)):
        lines.insert(0, f"It came from {inside}")
    if first := _first_of_the_chain(cause):
        lines.insert(0, f"It followed {first}")
    if cause.category == "storage" and _SAVING.search(cause.traceback or ""):
        lines.insert(0, "It could not write what it was saving.")
    return [shorten(plain(line), 300) for line in lines]


def _first_of_the_chain(cause: Cause) -> str | None:
    """An error that was raised in handling another often says less than that one."""
    earliest, *later = _CHAINED.split(cause.traceback or "")
    said = _FRAME.split(earliest)[-1].strip().partition("\n")[0]
    message = said.partition(": ")[2]
    return said if later and message and message not in (cause.message or "") else None
