"""What all traces share: one at a time, a deadline, a reply if it fails, and no harm to the script.

A trace is written to a local folder that the agent made, and named OUTPUT only once it is done.
The agent takes it to the profile folder, so no thread here depends on a shared file system.
"""

import atexit
import contextlib
import os
import shutil
import sys
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, ClassVar

from ft_profiling.system.guard import catching
from ft_profiling.worker import slot, tracebacks
from ft_profiling.worker.complaints import debug
from ft_profiling.worker.progress import Message, Progress
from ft_profiling.worker.trace_memory import TraceMemory
from ft_profiling.worker.wrapping import proxy

OUTPUT, WARNING = "trace", "warning"
THEIRS_RUNS = "the script's own profiler is running"
THEIRS_STARTED = "the script's own profiler started, and ours gave way"
EXITED = "the worker exited during the trace"
POLL_S = 0.1


class TraceRefused(Exception):
    """Ends a trace with this reason."""


class TraceTooLate(TraceRefused):
    pass


class Trace:
    """A subclass has `run`, which is given a thread, and sees to it that `end` is called."""

    current: ClassVar["Trace | None"] = None

    def __init__(self, progress: Progress, request: Message) -> None:
        self.progress, self._request = progress, request
        self.folder: str = request["folder"]
        self.duration_s: float = request["duration_s"]
        self.deadline: float = request["deadline"]
        self.ended = threading.Event()
        self.lock = threading.RLock()
        self._failed = False
        self._memory = TraceMemory(request["traced_workers"])
        self._started_at: float | None = None
        self._danger: str | None = None
        self._patched: list[tuple[Any, str, Any, Any]] = []

    def begin(self) -> Message | None:
        if first := Trace.current:
            return {"error": f"the trace {first._request['capture']} is under way in this worker"}
        Trace.current = self
        with self.guarded():
            atexit.unregister(_at_exit)
            atexit.register(_at_exit)  # last, to run before the framework's own
            threading.Thread(target=self._run, name="ft_profiling-trace", daemon=True).start()
        return None

    def run(self) -> None:
        raise NotImplementedError

    def leave(self) -> None:
        """The interpreter exits, which a profiler that still runs may not survive."""
        raise NotImplementedError

    def forked(self) -> None:
        """In a child, which has none of our threads and must take none of our locks."""
        self._unpatch()

    def _run(self) -> None:
        with self.guarded():
            self.run()
        self.ended.wait()
        with self.lock:
            if self._failed:
                shutil.rmtree(self.folder, ignore_errors=True)

    @contextlib.contextmanager
    def guarded(self) -> Iterator[None]:
        """Any error ends the trace, that of a signal's handler too."""
        with catching(Exception):
            try:
                yield
            except TraceRefused as refusal:
                self.end(str(refusal), late=isinstance(refusal, TraceTooLate))
                raise
            except Exception as error:
                debug(error)
                self.end(tracebacks.message_of(error))
                raise

    def mark_start(self) -> None:
        self._memory.mark_start()
        self._started_at = time.monotonic()

    def watch_memory(self) -> None:
        """For the trace's own thread, where no signal's handler runs inside a read of a file."""
        if self._started_at is not None:
            self._danger = self._danger or self._memory.danger()

    def is_due(self) -> bool:
        """Whether it is time to stop what began at `mark_start`. Leaves word if that is early."""
        lasted_s = time.monotonic() - (self._started_at or 0.0)
        if lasted_s < self.duration_s and self._danger:
            share = f"{lasted_s:.1f} s of {self.duration_s:g} s"
            self.warn(f"the trace was ended after {share}, before {self._danger}")
        return lasted_s >= self.duration_s or self._danger is not None

    def warn(self, text: str) -> None:
        with open(os.path.join(self.folder, WARNING), "a") as file:
            file.write(f"; {text}" if file.tell() else text)

    def end(self, error: str | None = None, late: bool = False) -> None:
        with self.lock:
            if not self.ended.is_set():
                self._unpatch()
                self.progress.between_steps, Trace.current = None, None
                self.ended.set()
            self.tell(error, late)

    def tell(self, error: str | None, late: bool = False) -> None:
        """The first failure is the reason. It can be known before the trace can be ended."""
        if error and not self._failed:
            self._failed = True
            self.progress.reply(self._request["id"], {"error": error, "late": late})

    def deliver(self, path: str) -> None:
        with self.lock:
            self.end()  # first, so that a request that follows this one's result is not refused
            if not self._failed:
                os.replace(path, os.path.join(self.folder, OUTPUT))

    @property
    def can_finish(self) -> bool:
        return time.monotonic() + self.duration_s < self.deadline

    def too_late(self, lacking: str) -> TraceTooLate:
        return TraceTooLate(f"{lacking} in time for a trace of {self.duration_s:g} s")

    def wait_for(self, package: str, is_ready: Callable[[], object]) -> None:
        """We import no framework: that would change a worker that does not use it."""
        while self.can_finish and not is_ready():
            if package not in sys.modules and self.progress.cells[slot.STEPS]:
                raise TraceRefused(f"this worker does not use {package}")
            if self.ended.wait(POLL_S):
                raise TraceRefused(EXITED)
        if not self.can_finish:
            if is_ready():
                raise TraceTooLate(f"the timeout left no time for a trace of {self.duration_s:g} s")
            raise self.too_late(f"the worker did not begin to use {package}")

    def before(self, holder: Any, name: str, act: Callable[[], None]) -> None:
        """Until the trace ends, `act` is called before `holder.name`."""
        original = getattr(holder, name)

        def call(*args: Any, **kwargs: Any) -> Any:
            with self.guarded():
                act()
            return original(*args, **kwargs)

        patched = proxy(call, original)
        self._patched.append((holder, name, original, patched))
        setattr(holder, name, patched)

    def _unpatch(self) -> None:
        while self._patched:
            holder, name, original, patched = self._patched.pop()
            if getattr(holder, name) is patched:
                setattr(holder, name, original)


def is_imported(name: str) -> bool:
    module = sys.modules.get(name)
    return module is not None and not getattr(module.__spec__, "_initializing", False)


def _at_exit() -> None:
    if trace := Trace.current:
        with trace.guarded():
            trace.leave()


def _forked() -> None:
    trace, Trace.current = Trace.current, None
    if trace:
        trace.forked()


os.register_at_fork(after_in_child=_forked)
