"""What an error's text says about its kind. The labels are model-labelled.

Messages nest, so the table runs from the most specific to the least, and the first match wins.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ft_profiling.model.history import Failure
from ft_profiling.model.vocabulary import Category

CRASH_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE")


@dataclass(frozen=True)
class Signature:
    """A fragment of an error's text, and what an error that holds it means."""

    fragment: str
    category: Category
    victim: bool = False  # another rank failed first, if any did
    restart_helps: bool = False
    only_with: str = ""  # a pattern that the error or its traceback must match too


def _group(category: Category, *fragments: str, **traits: Any) -> list[Signature]:
    return [Signature(fragment, category, **traits) for fragment in fragments]


SIGNATURES = (
    *_group(
        "hardware",
        "uncorrectable ECC error encountered",
        "uncorrectable NVLink error detected",
        "GPU has fallen off the bus",
        "reason :GPU Hang",
        restart_helps=True,
    ),
    *_group(
        "out_of_memory",
        "CUDA out of memory",
        "CUDA error: out of memory",
        "CUBLAS_STATUS_ALLOC_FAILED",
        "HIP out of memory",
        "DefaultCPUAllocator: can't allocate memory",
        "is killed by signal: Killed",
        "Unexpected bus error encountered in worker",
        "unable to write to file </torch_",
        "Some of the step tasks have been OOM Killed",
        "MemoryError",
    ),
    Signature("an illegal memory access was encountered", "crash"),
    Signature("Memory access fault by GPU node", "crash", restart_helps=True),
    Signature(") exited unexpectedly", "crash", restart_helps=True),
    *_group(
        "user_code",
        "device-side assert triggered",
        "No module named",
        "undefined symbol:",
        "Detected mismatch between collectives on ranks",
        "ncclInvalidUsage",
        "Communication with the workers is no longer possible",
    ),
    Signature("Stale file handle", "storage", restart_helps=True),
    *_group(
        "storage",
        "No space left on device",
        "Disk quota exceeded",
        "PytorchStreamWriter failed writing file",
        "PytorchStreamReader failed reading",
        "Error while deserializing header",
    ),
    Signature("found NaN in local grad norm", "numerical", restart_helps=True),
    Signature("Current loss scale already at minimum", "numerical"),
    Signature("Loss is nan, stopping training", "numerical"),
    Signature("Got completion from peer", "network", restart_helps=True),
    Signature("Software caused connection abort", "network"),
    Signature("Gloo connectFullMesh failed", "network"),
    Signature("The server socket has failed to listen", "network"),
    Signature("The client socket has timed out after", "network", victim=True),
    Signature("RendezvousTimeoutError", "collective_timeout", victim=True),
    *_group(
        "collective_timeout",
        "Watchdog caught collective operation timeout",
        "watchdog got stuck for",
        "ms for recv operation to complete",
        "ms for send operation to complete",
        "wait timeout after",
        "Timed out initializing process group",
        "failed to pass monitoredBarrier",
        victim=True,
        restart_helps=True,
    ),
    Signature("The connection to the C10d store has failed", "peer_lost", victim=True),
    Signature("RendezvousClosedError", "peer_lost", victim=True),
    *_group(
        "peer_lost",
        "remote process exited or there was a network error",
        "Connection closed by peer",
        "to recv, got 0 bytes",
        "successfully reached monitoredBarrier",
        victim=True,
        restart_helps=True,
    ),
    *(
        Signature(fragment, "peer_lost", True, True, r"(?i)gloo|c10d|nccl|Dist\w*Error")
        for fragment in ("Connection reset by peer", "Broken pipe")
    ),
    Signature("unhandled system error", "network", restart_helps=True),
    Signature("Connection reset by peer", "network", restart_helps=True),
)
_LAST_RESORTS = (
    (re.compile(r"(?i)\bnans?\b|^FloatingPointError"), Signature("NaN", "numerical", False, True)),
    (
        re.compile(r"^(Syntax|Indentation|Name|UnboundLocal|Import|Attribute|Type)Error\b"),
        Signature("a mistake in the program", "user_code"),
    ),
)


@lru_cache(maxsize=4096)
def recognise(message: str | None, traceback: str | None = None) -> Signature | None:
    message, traceback = message or "", traceback or ""
    # Indented lines are source code, which may quote an error that never happened.
    errors = "\n".join(line for line in traceback.splitlines() if not line.startswith(" "))
    said = f"{message}\n{errors}"
    for text in (message, errors):
        for signature in SIGNATURES:
            if signature.fragment in text and re.search(signature.only_with, said):
                return signature
    return next((match for pattern, match in _LAST_RESORTS if pattern.search(message)), None)


def category_of(failure: Failure) -> Category | None:
    if failure.proven_category:
        return failure.proven_category
    if signature := recognise(failure.message, failure.traceback):
        return signature.category
    return "crash" if failure.signal in CRASH_SIGNALS and failure.type == "signal" else None


def blames_a_peer(failure: Failure) -> bool:
    signature = recognise(failure.message, failure.traceback)
    return signature is not None and signature.victim and not failure.proven_category
