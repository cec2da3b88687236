"""Tells the supervisor what torch's process context does, where workers are started and killed."""

import contextlib
import functools
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from ft_profiling.launchers.torchelastic.patching import Patches, guard
from ft_profiling.model.vocabulary import Ending
from ft_profiling.monitor.deaths import record_reported
from ft_profiling.monitor.supervisor import Supervisor
from ft_profiling.monitor.worker_process import WorkerProcess
from ft_profiling.recording.recorder import Recorder
from ft_profiling.system.notices import describe_error
from ft_profiling.system.state import state
from ft_profiling.worker.probe import ProbedFunction

_GRACE_S = 30.0
_STOPPED = (-15, 143)


def guard_for(recorder: Recorder) -> contextlib.AbstractContextManager[None]:
    """Keep our errors from the agent, and warn of the first."""
    text = "torchelastic is not as expected ({}); the job goes on."
    return guard(lambda error: recorder.warn(text.format(describe_error(error)), kind=text))


class WorkerHooks:
    """An agent without a process context still gives its events, through the agent's hooks."""

    def __init__(self, recorder: Recorder, supervisor: Supervisor) -> None:
        self._recorder, self._supervisor = recorder, supervisor
        self._patches = Patches()
        self._context: Any = None
        self._workers: list[WorkerProcess] = []
        self._grace_s = _GRACE_S

    @contextlib.contextmanager
    def starting(self) -> Iterator[None]:
        self.release()
        try:
            state.starting_workers[threading.get_ident()] = self
            yield
        finally:
            state.starting_workers.pop(threading.get_ident(), None)

    def prepare(self, context: Any) -> None:
        self._context = context
        with guard_for(self._recorder):
            is_program, added = isinstance(context.entrypoint, str), {}
            for environment in context.envs.values():
                path = environment.get("PYTHONPATH", os.environ.get("PYTHONPATH", ""))
                environment.update(
                    added := self._supervisor.environment(path if is_program else None)
                )
            if added and not is_program:
                probe = self._recorder.settings.probe
                context.entrypoint = ProbedFunction(context.entrypoint, probe)

    def started(self, ranks: dict[int, int]) -> None:
        """`ranks` are by local rank."""
        self._grace_s = _GRACE_S
        try:
            if self._context is not None:
                self._watch(self._context, ranks)
        finally:
            self._supervisor.started(self._workers)

    def _watch(self, context: Any, ranks: dict[int, int]) -> None:
        for local_rank, process in _processes_of(context).items():
            files = context.error_files.get(local_rank), context.stderrs.get(local_rank)
            exit_code = functools.partial(_exit_code, process)
            self._workers.append(WorkerProcess(ranks[local_rank], process.pid, exit_code, *files))
            if hasattr(process, "sentinel"):
                # With a function as the entry point, join() kills the survivors before close().
                self._patches.wrap(process, "terminate", self._terminate)
        # torch kills the survivors inside _monitor_workers, so _stop_workers would show no time.
        self._patches.wrap(context, "close", self._close)

    def _terminate(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with guard_for(self._recorder):
            self._supervisor.stopping()
        return original(*args, **kwargs)

    def _close(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        with guard_for(self._recorder):
            self._grace_s = float(args[1] if len(args) > 1 else kwargs.get("timeout", _GRACE_S))
            if all(worker.exit_code() == 0 for worker in self._workers):
                self._supervisor.finished()
        return self.stop(original, *args, **kwargs)

    def stop(self, original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        """Call one of torch's methods that stop the workers."""
        with guard_for(self._recorder):
            self._supervisor.stopping()
        result = original(*args, **kwargs)
        with guard_for(self._recorder):
            self._supervisor.stopped(self._grace_s)
        return result

    def failed(self, failures: Mapping[int, Any], killed_already: bool) -> None:
        """Where we see no processes, the agent's own list of failures is all that there is."""
        if not self._workers:
            own = {rank: end for rank, end in failures.items() if end.exitcode not in _STOPPED}
            for rank, failure in (own or failures).items():
                reported = rank, failure.exitcode, failure.error_file
                self._recorder.submit(record_reported, *reported)
            if killed_already:  # when that began was not seen, and stays null
                self._supervisor.stopped(self._grace_s)
        self._supervisor.stopping()

    def outcome(self) -> Ending:
        """By the workers alone. One that was stopped does not show why."""
        codes = {worker.exit_code() for worker in self._workers}
        if codes - {None, 0, *_STOPPED}:
            return "failed"
        return "succeeded" if codes == {0} else "unknown"

    def end_unclosed(self) -> None:
        """A launcher of another kind may leave its workers' context without closing it."""
        if self.outcome() == "succeeded":
            self._supervisor.finished()
        self._supervisor.stopping()
        self._supervisor.stopped(self._grace_s)
        self.release()

    def release(self) -> None:
        self._patches.undo()
        self._context, self._workers = None, []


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
