"""What a worker answers when its agent asks. Runs on the listener's thread."""

import dis
import json
import sys
import threading
import time
import traceback
from collections.abc import Callable
from types import FrameType
from typing import Any

from ft_profiling.model.secret_variables import hide, secret_values
from ft_profiling.system.guard import catching
from ft_profiling.worker import exceptions, handled, slot, tracebacks
from ft_profiling.worker.collectives import flight_recorders
from ft_profiling.worker.complaints import debug
from ft_profiling.worker.frames import calls_of, of_all_threads
from ft_profiling.worker.progress import Message, Progress
from ft_profiling.worker.stacks import is_ours, stack_text

_CARRIED_ON_S = 2.0
_GLANCES, _GLANCE_EVERY_S = 12, 0.007


def answer(progress: Progress, line: bytes) -> None:
    request = json.loads(line)

    def fail(error: Exception) -> None:
        debug(error)
        progress.reply(request["id"], {"error": tracebacks.message_of(error)})

    with catching(Exception, then=fail):
        if (answered := QUESTIONS[request["ask"]](progress, request)) is not None:
            progress.reply(request["id"], answered)


def _stacks(progress: Progress, request: Message) -> Message:
    secrets = secret_values()
    names = {thread.ident: hide(thread.name, secrets) for thread in threading.enumerate()}
    threads = [
        {"id": ident, "name": names.get(ident), "stack": hide(_format(frame), secrets)}
        for ident, frame in of_all_threads(sys._current_frames).items()
        if ident != threading.get_ident()
    ]
    threads.sort(key=lambda thread: thread["id"] != progress.training_thread)
    return {"threads": threads}


def _format(innermost: FrameType) -> str:
    codes = [(frame.f_code, line) for frame, line in traceback.walk_stack(innermost)]
    return stack_text((code.co_filename, line, code.co_name) for code, line in reversed(codes))


def _standing(progress: Progress, request: Message) -> Message:
    """The stacks, and all else that shows whom the training thread waits for."""
    steps, moves = progress.cells[slot.STEPS], _moves(progress.training_thread)
    frame = of_all_threads(sys._current_frames).get(progress.training_thread)
    while frame is not None and is_ours(frame.f_code.co_filename):
        frame = frame.f_back
    return {
        **_stacks(progress, request),
        "steps": steps,
        "moves": moves,
        "recorders": flight_recorders(),
        "calling": _method_called(frame) if frame else None,
        "peer": _peer(frame) if frame else None,
        "handling": _error_in_flight(progress, frame),
        "dead_thread": exceptions.dead_thread,
    }


def _moves(thread: int) -> bool:
    """Whether it is seen in different calls. One look could meet a loop at its usual place."""
    seen = set()
    for _ in range(_GLANCES):
        seen.add(tuple(id(frame.f_code) for frame in calls_of(thread)))
        if len(seen) > 1:
            return True
        time.sleep(_GLANCE_EVERY_S)
    return False


def _method_called(frame: FrameType) -> str | None:
    """Native code has no frame, so `work.wait()` shows only in its caller's instructions."""
    name, line = None, None
    starts = dict(dis.findlinestarts(frame.f_code))
    for instruction in dis.get_instructions(frame.f_code):
        if instruction.offset > frame.f_lasti:
            break
        line = starts.get(instruction.offset, line)
        if line == frame.f_lineno and instruction.opname in ("LOAD_METHOD", "LOAD_ATTR"):
            name = instruction.argval
    return name


def _peer(frame: FrameType) -> int | None:
    """Flight Recorder leaves out gloo's sends and receives."""
    argument = {"recv": "src", "send": "dst"}.get(frame.f_code.co_name)
    peer = frame.f_locals.get(argument) if argument and _is_c10d(frame) else None
    return peer if type(peer) is int else None


def _is_c10d(frame: FrameType) -> bool:
    return frame.f_code.co_filename.endswith("distributed_c10d.py")


def _error_in_flight(progress: Progress, frame: FrameType | None) -> str | None:
    """Confirm the noted error if the rank still handles it or leaves, and else withdraw it."""
    error: Any = of_all_threads(sys._current_exceptions).get(progress.training_thread)
    error = error[1] if isinstance(error, tuple) else error  # a tuple before Python 3.12
    callers = [caller for caller, _ in traceback.walk_stack(frame)] if frame else []
    calls = {caller.f_code.co_name for caller in callers if _is_c10d(caller)}
    if isinstance(error, Exception) and "barrier" in calls and _is_cleaning_up(error, callers):
        handled.remember(progress, error, leaving=True)
    known = handled.current(progress)
    if known is None:
        return None
    if "destroy_process_group" in calls or progress.is_leaving:
        if known.leaving:
            handled.confirm(progress, known)
    elif error is not None and handled.first_seen(progress, error):
        handled.confirm(progress, known)
    elif time.monotonic() - known.seen > _CARRIED_ON_S:
        handled.withdraw(progress)
        return None
    return tracebacks.to_pass_on(known.message)


def _is_cleaning_up(error: Exception, callers: list[FrameType]) -> bool:
    """A handler that has gone on to train is deeper than one that calls `cleanup()`."""
    handler = error.__traceback__.tb_frame if error.__traceback__ else None
    own = [it for it in callers if not is_ours(it.f_code.co_filename)]
    return handler in [it for it in own if "/torch/" not in it.f_code.co_filename][:2]


def _trace(progress: Progress, request: Message) -> Message | None:
    """Imported only now, so that a worker that is never traced has none of it."""
    from ft_profiling.worker.dynolog_trace import DynologTrace
    from ft_profiling.worker.jax_trace import JaxTrace
    from ft_profiling.worker.torch_trace import TorchTrace

    tracers = {"torch": TorchTrace, "jax": JaxTrace, "dynolog": DynologTrace}
    return tracers[request["tracer"]](progress, request).begin()


QUESTIONS: dict[str, Callable[[Progress, Message], Message | None]] = {
    "stacks": _stacks,
    "standing": _standing,
    "trace": _trace,
}
