"""The kernel's messages about GPUs, links and memory. The labels are model-labelled.

NVIDIA's catalogue of Xids says which point to the GPU. Others, such as 13, 31 and 43, usually
follow from a program's own bad access, and 45 from a process that was killed.
"""

import contextlib
import os
import re
import time
from collections.abc import Iterator

from ft_profiling.model.machine import MachineEvent
from ft_profiling.model.vocabulary import Category

_OF_THE_GPU = {46, 48, 62, 64, 74, 79, 94, 95, 109, 110, 119, 120, 136, 140, 143, 155, 156, 158}
_OF_THE_GPU |= {171, 172}
_RECOVERY = 154  # it says what the GPU now needs, which may be nothing
_OF_NVLINK = range(144, 151)  # each says whether it is fatal
_OF_A_PROGRAM = {8, 11, 13, 25, 31, 43, 45, 69, 137}
_XID = re.compile(r"NVRM: Xid \([^)]{0,40}\): (\d{1,4}),")
_PID = re.compile(r"\bpid='?(\d{1,9})\b")
_OOM_KILL = re.compile(r"Killed process (\d{1,9})")
_OTHERS: tuple[tuple[re.Pattern[str], Category], ...] = (
    (re.compile(r"SXid \(.{0,40}\): \d+, Fatal|NVRM: .{0,200}fallen off the bus"), "hardware"),
    (
        re.compile(r"severity=Uncorrect\w+ \(Fatal\)|Memory failure: .{0,40}Sending SIGBUS"),
        "hardware",
    ),
    (re.compile(r"amdgpu.{0,60}uncorrectable hardware error"), "hardware"),
    (re.compile(r"^(mlx[45]_\w+|bnxt_en|ice|i40e|ixgbe) .{0,80}Link (is )?[Dd]own"), "network"),
    (re.compile(r"^mlx5_core .{0,80}(Cable (unplugged|error)|Fatal error)"), "network"),
)
_TEXT_LIMIT = 300
_MOST_RECORDS = 200_000


def event_in(message: str, at: float | None) -> MachineEvent | None:
    text = message.strip()[:_TEXT_LIMIT]
    if found := _XID.search(text):
        xid = int(found[1])
        broken = xid in _OF_THE_GPU or (xid in _OF_NVLINK and " Fatal" in text)
        broken = broken or (xid == _RECOVERY and not text.endswith("(None)"))
        text += " (usually the program's fault, not the GPU's)" * (xid in _OF_A_PROGRAM)
        pid = int(named[1]) or None if (named := _PID.search(text)) else None
        return MachineEvent(at, "kernel_log", text, "hardware" if broken else None, pid)
    if found := _OOM_KILL.search(text):
        return MachineEvent(at, "kernel_log", text, "out_of_memory", int(found[1]))
    category = next((category for pattern, category in _OTHERS if pattern.search(text)), None)
    return MachineEvent(at, "kernel_log", text, category) if category else None


def recent_events(within_s: float, path: str = "/dev/kmsg") -> list[MachineEvent]:
    """Return events timed on the monotonic clock; none if this process may not read them."""
    since, found = time.monotonic() - within_s, []
    for record in _records(path):
        head, _, message = record.partition(";")
        with contextlib.suppress(ValueError, IndexError):
            at = int(head.split(",")[2]) / 1e6
            if at >= since and (event := event_in(message, at)):
                found.append(event)
    return found


def _records(path: str) -> Iterator[str]:
    with contextlib.suppress(OSError), open(path, "rb", opener=_without_waiting) as log:
        for _ in range(_MOST_RECORDS):
            with contextlib.suppress(BrokenPipeError):  # a record was overwritten under us
                if not (line := log.readline()):
                    return
                yield line.decode(errors="replace")


def _without_waiting(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)
