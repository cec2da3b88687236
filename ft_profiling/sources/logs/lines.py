"""A log's lines, freed of what terminals and schedulers add to them."""

import re
from collections.abc import Callable, Iterator
from io import BufferedIOBase
from typing import NamedTuple

from ft_profiling.model.errors import InputError

LINE_KEPT = 16 << 10
LINE_LIMIT = 64 << 20
MOST_LABELS = 20_000
_BLOCK = 1 << 16
_ESCAPES = re.compile(rb"\x1b(?:\[[0-?]{0,40}[ -/]?[@-~]|\][^\x07\x1b\r\n]{0,200}\x07|\(B)")
_CONTROLS = bytes(set(range(32)) - set(b"\t\r\n")) + b"\x7f"
_STRAY = "\ufeff\ufffd"
_STAMP = r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(?:\.\d{1,9})?(?:Z|[+-]\d\d:?\d\d)"
_OF_THE_NODE = re.compile(
    rf"""(?:
        (?P<stamp>{_STAMP})(?:[ ]std(?:out|err)[ ][FP])?(?:[ ]|$)    # kubectl --timestamps
      | [ ]{{0,8}}(?P<task>\d{{1,6}}):(?:[ ]|$)                      # srun --label
      | \[pod/(?P<pod>[\w.-]{{1,200}})/[\w.-]{{1,63}}\](?:[ ]|$)     # kubectl --prefix
      | \[\d{{1,9}},(?P<mpi>\d{{1,6}})\]<std(?:out|err)>:            # mpirun --tag-output
    ){{0,3}}""",
    re.VERBOSE | re.ASCII,
)
_HOST = re.compile(r"([\w.@-]{1,200})(?::| {1,40}\|)(?: |$)")  # pdsh, docker compose
_OF_THE_ACTOR = re.compile(
    r"\([\w.:<> -]{1,100} pid=(\d{1,9})(?:, ip=([\w.:]{1,40}))?\) ", re.ASCII
)
_OF_THE_WORKER = re.compile(
    r"""(?:\[default(\d{1,4})\]: | \[rank(\d{1,4})\]:(?=\[rank))?   # --tee, and with --role rank
        (?:\[rank(\d{1,5})\]:[ ]?)?                                 # torch's own""",
    re.VERBOSE | re.ASCII,
)
_FIRST_OF_THE_WORKER = re.compile(r"\[(?:default|rank)\d{1,5}\]:", re.ASCII)
# A label counts as a node's only before these, since the job's own lines may begin with a number.
_LABELLED = ("Traceback", "W", "E", "I", "[")


class Line(NamedTuple):
    label: str  # the node's, or ""
    stamp: str | None  # when a container's runtime received it
    local_rank: int | None
    rank: int | None
    actor: str  # Ray's prefix, or ""
    text: str
    overwritten: bool  # it ended in a bare carriage return, as a progress bar does


def blocks(file: BufferedIOBase, name: str, warn: Callable[[str], None]) -> Iterator[bytes]:
    """Whole lines, some at a time, without escape codes or control characters."""
    rest, unbroken = b"", 0
    while block := file.read(_BLOCK):
        end = max(block.rfind(b"\n"), block.rfind(b"\r")) + 1
        if end:
            yield _clean(rest + block[:end])
            rest, unbroken = block[end:], len(block) - end
            continue
        unbroken += len(block)
        if unbroken > LINE_LIMIT:
            raise InputError(f"{name}: a line is longer than {LINE_LIMIT >> 20} MiB")
        if len(block) == _BLOCK:
            warn(f"Of very long lines in {name}, only the first and last 8 KiB were read.")
        rest = _ends(rest + block)
    yield _clean(rest)


def _clean(block: bytes) -> bytes:
    if b"\x1b" in block:
        block = _ESCAPES.sub(b"", block)
    if not block.isascii():
        block = block.replace("\xa0".encode(), b" ")  # as when it is copied from a web page
    return block.translate(None, _CONTROLS)


def _ends(line: bytes) -> bytes:
    """Keep both ends of a long line, since a launcher's may follow a worker's unfinished one."""
    return line if len(line) <= LINE_KEPT else line[: LINE_KEPT // 2] + line[-LINE_KEPT // 2 :]


class PrefixStripper:
    """Takes the prefixes off lines. It adds the nodes' labels that it finds to `labels`."""

    def __init__(self, labels: set[str]) -> None:
        self.ranks_mislead = False
        self.rank_of_actor: dict[tuple[str, str], int] = {}  # by pid and ip
        self.pods: set[str] = set()  # the labels that are kubectl's
        self._labels = labels
        self._hosts: set[str] = set()
        self._label_goes_on = ""

    def strip(self, raw: bytes) -> Line | None:
        """Return None for a line with nothing else in it."""
        text = _ends(raw).decode(errors="replace").strip("\r\n").strip(_STRAY)
        label, stamp, text = self._node_of(text)
        # srun labels what follows a line feed, but not what follows a carriage return.
        label = label or self._label_goes_on
        overwritten = raw.endswith(b"\r")
        self._label_goes_on = label if overwritten else ""
        actor, local_rank, rank, text = self._worker_of(text)
        if not (text := text.rstrip()):
            return None
        if label and len(self._labels) < MOST_LABELS and text.startswith(_LABELLED):
            self._labels.add(label)
        return Line(label, stamp, local_rank, rank, actor, text, overwritten)

    def _worker_of(self, text: str) -> tuple[str, int | None, int | None, str]:
        actor, local_rank, rank = "", None, None
        if text.startswith("(") and (found := _OF_THE_ACTOR.match(text)):
            actor, text = found[0], text[found.end() :]
            rank = self.rank_of_actor.get((found[1], found[2] or ""))
        # A progress bar or a prefix that we do not know may stand before it.
        if "[rank" in text and (found := _FIRST_OF_THE_WORKER.search(text)):
            text = text[found.start() :]
        if text.startswith("[") and (found := _OF_THE_WORKER.match(text)):
            local = found[1] or found[2]
            local_rank, text = int(local) if local else None, text[found.end() :]
            rank = int(found[3]) if found[3] and not self.ranks_mislead else rank
        return actor, local_rank, rank, text

    def learn_host(self, line: Line, column: int) -> Line | None:
        """Take a `name: ` prefix as a node's label, now that it stands before a line we know."""
        found = _HOST.fullmatch(line.text[:column])
        if not found or line.label or len(self._hosts) >= MOST_LABELS:
            return None
        self._hosts.add(found[1])
        return line._replace(label=found[1], text=line.text[column:])

    def _node_of(self, text: str) -> tuple[str, str | None, str]:
        host = ""
        if self._hosts and (found := _HOST.match(text)) and found[1] in self._hosts:
            host, text = found[1], text[found.end() :]
        found = _OF_THE_NODE.match(text)
        if not found or not found.end():
            return host, None, text
        if found["pod"] and len(self.pods) < MOST_LABELS:
            self.pods.add(found["pod"])
        number = found["task"] or found["mpi"]
        label = host or found["pod"] or (str(int(number)) if number else "")
        return label, found["stamp"], text[found.end() :]
