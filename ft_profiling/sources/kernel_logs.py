"""The reader of saved kernel logs: dmesg's output in its usual forms, journalctl's and syslog's."""

import contextlib
import io
import re
import time
from collections import defaultdict, deque
from dataclasses import replace
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import NamedTuple

from ft_profiling.analysis.blame.scheduler import runs_on
from ft_profiling.model.errors import InputError
from ft_profiling.model.history import Failure, NodeHistory, Observation
from ft_profiling.model.machine import MachineEvent
from ft_profiling.sources.files import InputFile
from ft_profiling.sources.reader import Collected, Reader
from ft_profiling.system.kernel_log import event_in

_ISO = r"(?P<iso>\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)(?:[.,]\d{1,9})?(?P<zone>Z|[+-]\d\d:?\d\d)?"
_UPTIME = r"\[ *\d{1,12}\.\d{3,6}\]"
_LINE = re.compile(
    r"(?:(?P<label>[\w.-]{1,64}): +)??(?:[a-z]+ *:[a-z]+ *: |<\d>)?(?:"
    rf"(?:{_ISO}|(?P<day>\w{{3}} [ \d]\d \d\d:\d\d:\d\d))(?: (?P<host>\S+) kernel:)?"
    r"|\[\w{3} (?P<ctime>\w{3} [ \d]\d \d\d:\d\d:\d\d \d{4})\]"
    rf"|{_UPTIME}|\d+,\d+,\d+,[^;]{{0,60}};|(?=NVRM: ))"
    rf" ?(?:{_UPTIME} ?)?(?P<text>.*)"
)
# A job's log may have dates like a kernel's, but not these stamps, nor lines that begin like this.
_KERNELS_STAMP = re.compile(r"\[ *\d+\.\d{6}\] |^\d+,\d+,\d+,\S*;|:\d\d,\d{6}[+-]\d|\S kernel: ")
_KERNELS_WORDS = re.compile(
    r"NVRM: |nvidia-nvswitch|Linux version|(Memory cgroup o|O)ut of memory: Kill|oom-kill:|audit: "
    r"|ACPI: |mlx5_core |EXT4-fs |systemd\[1\]: |pci(eport)? 0000:|IPv6: |amdgpu "
)
_OF_A_JOB = re.compile(r"Traceback \(most|torch[./]distributed|slurmstepd|srun: ")
_NAMES_NO_HOST = re.compile(
    r"(?i)(?:dmesg|kern(?:el)?|kmsg|sys|messages|journal(?:ctl)?|log|txt|out|gz|[\W\d_])*"
)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_LINE_LIMIT = 4096
_MOST_OF_A_KIND = 5_000
_MOST_EVENTS = 200_000
_ONE_EVENT_S = 10.0  # a fault can write thousands of lines at once
_FIGURES = re.compile(r"(?<!\): )\b(?:0x)?[0-9a-f]+\b")  # all but an Xid's number
_AROUND_THE_JOB_S = 3600.0
_ALONE = (
    "A kernel log shows no job. Give the profile folder or the job's log with it, to learn "
    "what this cost."
)


class _Origin(NamedTuple):
    host: str | None
    path: Path | None


class KernelLogReader(Reader):
    def __init__(self) -> None:
        self._events: dict[_Origin, list[MachineEvent]] = defaultdict(list)
        self._names: list[str] = []

    def recognises(self, beginning: bytes) -> bool:
        text = beginning.decode("utf-8-sig", errors="replace")
        lines = [_plain(line) for line in text.splitlines() if line.strip()]
        stamped = [found for line in lines if (found := _LINE.match(line))]
        return (
            2 * len(stamped) >= len(lines)
            and not _OF_A_JOB.search(text)
            and any(
                _KERNELS_STAMP.search(it.string, 0, it.start("text"))
                or _KERNELS_WORDS.match(it["text"])
                for it in stamped
            )
        )

    def read(self, file: InputFile, collected: Collected) -> None:
        self._names.append(file.name)
        written = file.path.stat().st_mtime if file.path else time.time()
        text = io.TextIOWrapper(file.stream, "utf-8-sig", errors="replace")  # type: ignore[type-var]
        # By kind, so that no flood of one pushes another out.
        kinds: dict[tuple[object, ...], deque[tuple[int, _Origin, MachineEvent]]] = {}
        kept = 0
        for number, line in enumerate(iter(partial(text.readline, _LINE_LIMIT), "")):
            if (found := _LINE.match(_plain(line))) and (event := event_in(found["text"], None)):
                event.at = _time_of(found, written)
                origin = _Origin(found["host"] or found["label"], file.path)
                kind = origin, event.category, _FIGURES.sub("", event.text[:60].partition(",")[0])
                alike = kinds.setdefault(kind, deque(maxlen=_MOST_OF_A_KIND))
                if alike and _repeats(event, alike[-1][2]):
                    continue
                if len(alike) == _MOST_OF_A_KIND:
                    collected.warn(
                        f"Of {file.name}'s events of one kind, the oldest were left out."
                    )
                elif (kept := kept + 1) > _MOST_EVENTS:
                    raise InputError(
                        f"{file.name}: more than {_MOST_EVENTS:,} events, which is the limit; "
                        "give only the lines of the job's hosts and days"
                    )
                alike.append((number, origin, event))
        for _, origin, event in sorted(it for alike in kinds.values() for it in alike):
            self._events[origin].append(event)

    def finish(self, collected: Collected) -> None:
        if self._names and not collected.nodes:
            collected.nodes.append(self._as_a_job())
            return
        for (host, path), events in self._events.items():
            nodes, placed = _nodes_of(host, path, collected)
            for node in nodes:
                known = node.machine_events[:100]
                node.machine_events += tuple(
                    replace(event, placed=placed)
                    for event in events
                    if _may_concern(event, node)
                    and not any(_is_the_same(event, it) for it in known)
                )

    def _as_a_job(self) -> NodeHistory:
        events = [(origin.host, it) for origin, own in self._events.items() for it in own]
        telling = [entry for entry in events if entry[1].category] or events
        host, event = max(reversed(telling), key=lambda it: it[1].at or 0, default=(None, None))
        at = (event and event.at) or time.time()
        name = time.strftime("kernel-%Y%m%d-%H%M%S", time.gmtime(at))
        node = NodeHistory(host or "unknown", name, at, at, host, own_launch=name)
        node.source_kind = "kernel log"
        node.unobserved = dict.fromkeys(("liveness", "event_times", "worker_starts", "rounds"))
        node.unobserved |= {"steps": _ALONE, "launcher_start": None}
        node.unobserved |= {} if host else {"host": None, "placement": None}
        node.begin_attempt().start_unseen = True
        if event:
            seen = Observation(event.text, event.category, "kernel_log")
            node.attempts[0].failures = (Failure("unknown", at, False, observations=(seen,)),)
            node.ended_at = at
        return node


def _plain(line: str) -> str:
    """Undo dmesg's colours, and a copy from a web page."""
    return _COLOUR.sub("", line).replace("\xa0", " ").lstrip()


def _repeats(event: MachineEvent, last: MachineEvent) -> bool:
    return event.pid == last.pid and abs((event.at or 0) - (last.at or 0)) < _ONE_EVENT_S


def _may_concern(event: MachineEvent, node: NodeHistory) -> bool:
    since, until = node.started_at - _AROUND_THE_JOB_S, node.until + _AROUND_THE_JOB_S
    return event.at is None or since <= event.at <= until


def _is_the_same(event: MachineEvent, known: MachineEvent) -> bool:
    """The agent may have read the line too."""
    return event.text == known.text and (event.at is None or abs(event.at - (known.at or 0)) < 60)


def _nodes_of(
    host: str | None, path: Path | None, collected: Collected
) -> tuple[list[NodeHistory], bool]:
    """Return the histories that a log may be of, and whether it is known to be."""
    nodes = collected.nodes
    if host:
        named = [node for node in nodes if node.id == host] or [
            n for n in nodes if runs_on(n, host)
        ]
        if not named:
            collected.warn(f"The kernel log of {host} is of none of these nodes.")
        return named, True
    words, folder = (path.name, path.parent.name) if path else ("", "")
    named = [node for node in nodes if _is_in(node.id, words) or node.id == folder]
    named = named or [node for node in nodes if _is_in(node.host or "", words)]
    if named:
        return named, True
    hosts = {host for node in nodes if (host := node.host)}
    if other := _named_like(hosts, f"{words} {folder}"):
        return _nodes_of(other, path, collected)
    if _are_one_machine(nodes) and (not hosts or _NAMES_NO_HOST.fullmatch(words)):
        return nodes, True
    collected.warn(
        f"Nothing says which node's kernel log {path.name if path else 'this'} is. "
        "Put the node's name in the file's."
    )
    return list({node.launch: node for node in nodes}.values()), False


def _named_like(hosts: set[str], words: str) -> str | None:
    """Return a name that differs from a host's only in its numbers, as a cluster's names do."""
    short = (host.partition(".")[0] for host in hosts if not host[0].isdigit())
    for form in sorted({re.sub(r"\d+", r"\\d+", re.escape(name)) for name in short}):
        if found := re.search(rf"(?<![^\W_]){form}(?![^\W_])", words):
            return found[0]
    return None


def _are_one_machine(nodes: list[NodeHistory]) -> bool:
    """The files may be of only one of the job's nodes."""
    attempts = [attempt for node in nodes for attempt in node.attempts]
    ranks = [(it.rank, it.local_rank) for attempt in attempts for it in attempt.failures]
    has_peers = any(it.group_rank or (it.node_count or 1) > 1 for it in attempts)
    has_peers = has_peers or any(None not in pair and pair[0] != pair[1] for pair in ranks)
    return len({node.id for node in nodes}) == 1 and not has_peers


def _is_in(name: str, words: str) -> bool:
    short = re.escape(name.partition(".")[0])
    return bool(short and re.search(rf"(?<![^\W_]){short}(?![^\W_])", words))


def _time_of(line: re.Match[str], written: float) -> float | None:
    """A time without a zone is local, and one without a year is before the file's."""
    with contextlib.suppress(ValueError, OverflowError):
        if line["iso"]:
            form = "%Y-%m-%dT%H:%M:%S" + "%z" * bool(line["zone"])
            return datetime.strptime(line["iso"] + (line["zone"] or ""), form).timestamp()
        if line["ctime"]:
            return datetime.strptime(line["ctime"], "%b %d %H:%M:%S %Y").timestamp()
        for year in (now := time.localtime(written).tm_year, now - 1) if line["day"] else ():
            at = datetime.strptime(f"{line['day']} {year}", "%b %d %H:%M:%S %Y").timestamp()
            if at < written + 86_400:
                return at
    return None
