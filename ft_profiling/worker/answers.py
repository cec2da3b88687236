"""What a worker answers when its agent asks. Runs on the listener's thread."""

import contextlib
import gc
import json
import pickle
import sys
import threading
from collections.abc import Callable
from types import FrameType
from typing import Any

from ft_profiling.worker.progress import Message, Progress

_MOST_FRAMES = 200


def answer(progress: Progress, line: bytes) -> None:
    request = json.loads(line)
    try:
        answered = QUESTIONS[request["ask"]](progress, request)
    except Exception as error:
        answered = {"error": f"{type(error).__name__}: {error}"}
    if answered is not None:
        progress.reply(request["id"], answered)


def _stacks(progress: Progress, request: Message) -> Message:
    names = {thread.ident: thread.name for thread in threading.enumerate()}
    threads = [
        {"id": ident, "name": names.get(ident), "stack": _format(frame)}
        for ident, frame in _current_frames().items()
        if ident != threading.get_ident()
    ]
    threads.sort(key=lambda thread: thread["id"] != progress.training_thread)
    return {"threads": threads, **_collectives()}


def _current_frames() -> dict[int, FrameType]:
    """Before Python 3.12, a garbage collection inside this call can deadlock the process."""
    if sys.version_info >= (3, 12):
        return sys._current_frames()
    # By the threshold, since scripts switch the collector on and off while we run.
    thresholds = gc.get_threshold()
    gc.set_threshold(0)
    try:
        return sys._current_frames()
    finally:
        if gc.get_threshold()[0] == 0:
            gc.set_threshold(*thresholds)


def _format(frame: FrameType | None) -> str:
    """Without source lines, which would have to be read from a file system that may hang."""
    lines: list[str] = []
    while frame is not None and len(lines) < _MOST_FRAMES:
        code = frame.f_code
        lines.append(f'  File "{code.co_filename}", line {frame.f_lineno}, in {code.co_name}')
        frame = frame.f_back
    return "\n".join(reversed(lines))


def _collectives() -> Message:
    """Flight Recorder's counts. Its entries are left out: reading them can query the device."""
    c10d = sys.modules.get("torch._C._distributed_c10d")
    groups: dict[str, Any] = {}
    for name in ("_dump_fr_trace", "_dump_nccl_trace"):
        if dump := getattr(c10d, name, None):
            with contextlib.suppress(Exception):
                groups.update(pickle.loads(dump(False, False, False)).get("pg_status", {}))
    counts = {
        str(name): (int(group["last_enqueued_collective"]), int(group["last_completed_collective"]))
        for name, group in groups.items()
    }
    if not counts:
        return {}
    return {
        "collectives": max(0, counts["0"][0]) if "0" in counts else None,
        "waiting": any(entered > completed for entered, completed in counts.values()),
    }


def _trace(progress: Progress, request: Message) -> Message | None:
    """Imported only now, so that a worker that is never traced has none of it."""
    from ft_profiling.worker.dynolog_trace import DynologTrace
    from ft_profiling.worker.jax_trace import JaxTrace
    from ft_profiling.worker.torch_trace import TorchTrace

    tracers = {"torch": TorchTrace, "jax": JaxTrace, "dynolog": DynologTrace}
    return tracers[request["tracer"]](progress, request).begin()


QUESTIONS: dict[str, Callable[[Progress, Message], Message | None]] = {
    "stacks": _stacks,
    "trace": _trace,
}
