"""Hooks on torch's process context, where workers are really started and killed."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from ft_profiling import processes
from ft_profiling.elastic.patching import Patches
from ft_profiling.elastic.tracker import Tracker
from ft_profiling.live.calls import failure_record
from ft_profiling.watch.last_words import read_error_file
from ft_profiling.watch.member import Member
from ft_profiling.watch.scratch import Scratch
from ft_profiling.watch.totals import share_totals
from ft_profiling.worker import slot
from ft_profiling.worker.probe import ProbedFunction
from ft_profiling.worker.wrapping import disguise

_GRACE_S = 30.0
_STOPPED = (-15, 143)
_local = threading.local()  # .starting: the hooks whose agent is starting workers on this thread


@functools.cache
def _hook_context_start() -> None:
    from torch.distributed.elastic.multiprocessing.api import PContext

    start = PContext.start

    def hooked(context: Any, *args: Any, **kwargs: Any) -> Any:
        if hooks := getattr(_local, "starting", None):
            hooks.prepare(context)
        return start(context, *args, **kwargs)

    PContext.start = disguise(hooked, start)  # type: ignore[method-assign]


class WorkerHooks:
    """An agent without a process context still gives its events, through the agent's hooks."""

    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._scratch: Scratch | None = None
        self._patches = Patches()
        self._state = "idle"  # running | stopping
        self._group: Any = None
        self._context: Any = None
        self._folder: Path | None = None
        self._processes: dict[int, Any] = {}  # by global rank
        self._grace_s = _GRACE_S

    @contextlib.contextmanager
    def starting(self, group: Any) -> Iterator[None]:
        self.release()
        self._group = group
        with self._tracker.guard():
            _hook_context_start()
        try:
            _local.starting = self
            yield
        finally:
            _local.starting = None

    def prepare(self, context: Any) -> None:
        self._context = context
        with self._tracker.guard():
            self._folder = self._new_folder()
            probe = self._tracker.recorder.settings.probe
            is_program = isinstance(context.entrypoint, str)
            for environment in context.envs.values() if self._folder else ():
                path = environment.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
                environment.update(
                    slot.worker_variables(str(self._folder), path if probe and is_program else None)
                )
            if self._folder and not is_program:
                context.entrypoint = ProbedFunction(context.entrypoint, probe)

    def _new_folder(self) -> Path | None:
        try:
            if self._scratch is None:
                scratch = self._scratch = Scratch()
                self._tracker.later(lambda at: scratch.remove_those_of_killed_agents())
                self._tracker.recorder.finishers.append(lambda at: scratch.remove())
                self._tracker.later(lambda at: share_totals(self._tracker.recorder, scratch.path))
            return self._scratch.new_attempt()
        except OSError as error:
            text = f"Workers are not probed, for want of a local folder: {error.strerror}."
            self._tracker.later(lambda at: self._tracker.recorder.warn(text))
            return None

    def started(self) -> None:
        self._state, self._grace_s = "running", _GRACE_S
        context, members = self._context, []
        if context is None:
            return
        ranks = {worker.local_rank: worker.global_rank for worker in self._group.workers}
        for local_rank, process in _processes_of(context).items():
            self._processes[ranks[local_rank]] = process
            files = context.error_files.get(local_rank), context.stderrs.get(local_rank)
            members.append(Member(ranks[local_rank], process.pid, *files))
            if hasattr(process, "sentinel"):
                # With a function as the entry point, join() kills the survivors before close().
                self._patches.wrap(process, "terminate", self._terminate)
        self._patches.wrap(context, "close", self._close)
        self._tracker.later(self._tracker.crew.started, members, self._folder)

    def _terminate(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self._tracker.guard():
            self.stopping()
        return original(*args, **kwargs)

    def _close(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with self._tracker.guard():
            self._grace_s = float(args[1] if len(args) > 1 else kwargs.get("timeout", _GRACE_S))
            if self._state == "running" and all(code == 0 for code in self._exit_codes().values()):
                self.finished()
            self.stopping()
        result = original(*args, **kwargs)
        with self._tracker.guard():
            self.stopped()
        return result

    def failed(self, failures: Mapping[int, Any], killed_already: bool) -> None:
        if self._state == "running" and not self._processes:
            own = {
                r: failure for r, failure in failures.items() if failure.exitcode not in _STOPPED
            }
            for rank, failure in (own or failures).items():
                self._tracker.later(
                    self._record_reported, rank, failure.exitcode, failure.error_file
                )
            if killed_already:
                self._state = "stopping"  # when that began was not seen, and stays null
        self.stopping()

    def _record_reported(self, at: float, rank: int, exit_code: int, error_file: str) -> None:
        raised = read_error_file(error_file)
        facts = vars(raised) if raised else {}
        self._tracker.recorder.write(failure_record(at, rank=rank, exit_code=exit_code, **facts))

    def stopping(self, nodes_waiting: bool = False) -> None:
        if self._state != "running":
            return
        self._state = "stopping"
        codes = self._exit_codes()
        alive = [rank for rank, code in codes.items() if code is None]
        dying = [rank for rank in alive if processes.is_dying(self._processes[rank].pid)]
        self._tracker.later(self._tracker.crew.stopping, codes, dying, nodes_waiting)

    def stopped(self) -> None:
        if self._state == "stopping":
            self._state = "idle"
            self._tracker.later(self._tracker.crew.stopped, self._exit_codes(), self._grace_s)

    def finished(self) -> None:
        if self._state == "running":
            self._state = "idle"
            self._tracker.later(self._tracker.crew.dismiss)
            self._tracker.record("finished")

    def release(self) -> None:
        self._patches.undo()
        self._context, self._folder, self._processes = None, None, {}

    def _exit_codes(self) -> dict[int, int | None]:
        return {rank: _exit_code(process) for rank, process in self._processes.items()}


def _processes_of(context: Any) -> dict[int, Any]:
    if hasattr(context, "subprocess_handlers"):
        return {rank: handler.proc for rank, handler in context.subprocess_handlers.items()}
    return dict(enumerate(context._pc.processes))


def _exit_code(process: Any) -> int | None:
    """Popen.poll() takes a lock that a signal can leave held, so we only peek."""
    code: int | None = process.exitcode if hasattr(process, "sentinel") else process.returncode
    if code is not None or hasattr(process, "sentinel"):
        return code
    try:
        status = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except (ChildProcessError, AttributeError):
        return None
    if status is None:
        return None
    return status.si_status if status.si_code == os.CLD_EXITED else -status.si_status
