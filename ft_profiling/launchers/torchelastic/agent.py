"""Hooks on a SimpleElasticAgent."""

import contextlib
import os
import re
import sys
import traceback
from collections.abc import Callable, Iterator
from typing import Any

from ft_profiling.journal import records
from ft_profiling.launchers.torchelastic import rendezvous
from ft_profiling.launchers.torchelastic.ft_launcher import FtLauncherHooks, is_ft_launcher
from ft_profiling.launchers.torchelastic.patching import Patches, signal_of
from ft_profiling.launchers.torchelastic.workers import WorkerHooks, guard_for
from ft_profiling.model.events import signal_name
from ft_profiling.monitor.supervisor import Supervisor
from ft_profiling.recording.recorder import Recorder
from ft_profiling.system.notices import describe_error
from ft_profiling.worker.placement import entry_point

Method = Callable[..., Any]

HOOKED = ("_rendezvous", "_start_workers", "_monitor_workers", "_stop_workers", "_shutdown")


def check_fit(agent: Any) -> None:
    """Raises AttributeError for what we need and the agent lacks."""
    for name in HOOKED:
        getattr(agent, name)
    _ = agent._worker_group.spec.rdzv_handler


def _script_of(spec: Any) -> str:
    """Its arguments may hold secrets, and so may the code after `sh -c` or `python -c`."""
    program = os.path.basename(spec.get_entrypoint_name())
    words = list(map(str, spec.args)) if isinstance(spec.entrypoint, str) else []
    if program.startswith("python") or words[:1] == ["-u"]:
        return entry_point(words) or program
    wraps_a_script = words and re.fullmatch(r"[\w./-]+\.py", words[0])
    return os.path.basename(words[0]) if wraps_a_script and not program.endswith(".py") else program


class AgentEvents:
    """Records what several hooks may see, once. Each call only stamps and enqueues."""

    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._in_rendezvous = False
        self._noted_error: int | None = None

    def rendezvous_started(self) -> None:
        if not self._in_rendezvous:
            self._in_rendezvous = True
            self.recorder.record(records.RendezvousStarted(self.recorder.now()))

    def rendezvous_completed(self, record: records.RendezvousCompleted) -> None:
        self._in_rendezvous = False
        self.recorder.record(record)

    def agent_raised(self, error: BaseException) -> None:
        if id(error) == self._noted_error or (isinstance(error, SystemExit) and not error.code):
            return
        self._noted_error = id(error)
        with guard_for(self.recorder):
            at = self.recorder.now()
            failure = records.FailureRecord(at, type="agent_error", at=at)
            if number := signal_of(error):
                failure.type, failure.signal = "interrupted", signal_name(number)
            else:
                failure.message = describe_error(error)
                failure.traceback = "".join(traceback.format_exception(error))
            self.recorder.record(failure)


class AgentHooks:
    def __init__(self, agent: Any, events: AgentEvents, supervisor: Supervisor) -> None:
        self._agent, self._events, self._supervisor = agent, events, supervisor
        self._recorder = events.recorder
        self._group = agent._worker_group
        self._workers = WorkerHooks(events.recorder, supervisor)
        self._met_before = False
        self._error_before_run = sys.exc_info()[1]

    @contextlib.contextmanager
    def installed(self) -> Iterator[None]:
        patches = Patches()
        try:
            with guard_for(self._recorder):
                for name in HOOKED:
                    patches.wrap(self._agent, name, getattr(self, name))
                self._record_settings(self._group.spec)
                if is_ft_launcher(self._agent):
                    FtLauncherHooks(self._recorder).install(self._agent, patches)
            yield
        finally:
            patches.undo()
            self._workers.release()

    def _record_settings(self, spec: Any) -> None:
        settings = rendezvous.settings_from_handler(self._recorder.now(), spec.rdzv_handler)
        settings.entrypoint = _script_of(spec)
        settings.max_restarts = int(spec.max_restarts)
        settings.monitor_interval = float(spec.monitor_interval)
        self._recorder.record(settings)

    def _rendezvous(self, original: Method, *args: Any, **kwargs: Any) -> Any:
        """This ends once all nodes have their ranks, which is within milliseconds on each."""
        self._events.rendezvous_started()
        with self._recorder.giving_way():
            result = original(*args, **kwargs)
        with guard_for(self._recorder):
            group, handler = self._group, self._group.spec.rdzv_handler
            completed = records.RendezvousCompleted(
                self._recorder.now(),
                world_size=int(group.workers[0].world_size),
                group_rank=int(group.group_rank),
                node_count=int(group.group_world_size),
            )
            if (number := rendezvous.round_of(handler)) is not None:
                completed.round = number
            self._events.rendezvous_completed(completed)
            if not self._met_before:
                self._met_before = True
                agreement = rendezvous.LaunchAgreement(self._recorder, handler, group.store)
                self._recorder.submit(agreement.begin)
        return result

    def _start_workers(self, original: Method, *args: Any, **kwargs: Any) -> Any:
        self._recorder.record(records.WorkerStartStarted(self._recorder.now()))
        with self._recorder.giving_way(), self._workers.starting():
            result = original(*args, **kwargs)
        self._recorder.record(records.WorkerStartCompleted(self._recorder.now()))
        with guard_for(self._recorder):
            workers = self._group.workers
            self._workers.started({worker.local_rank: worker.global_rank for worker in workers})
        return result

    def _monitor_workers(self, original: Method, *args: Any, **kwargs: Any) -> Any:
        """torch's own agent has stopped the survivors by the time that this returns."""
        result = original(*args, **kwargs)
        with guard_for(self._recorder):
            if result.state.name in ("FAILED", "UNHEALTHY"):
                self._workers.failed(result.failures, hasattr(self._agent, "_pcontext"))
            elif result.state.name == "SUCCEEDED":
                self._supervisor.finished()
        return result

    def _stop_workers(self, original: Method, *args: Any, **kwargs: Any) -> Any:
        with guard_for(self._recorder):
            self._supervisor.stopping(nodes_waiting=self._group.state.name == "HEALTHY")
        return self._workers.stop(original, *args, **kwargs)

    def _shutdown(self, original: Method, *args: Any, **kwargs: Any) -> Any:
        """run() calls this as it unwinds, long before its exception reaches us."""
        error = sys.exc_info()[1]
        graceful = type(error).__name__ == "RendezvousGracefulExitError"
        if error is None or error is self._error_before_run or graceful:
            return original(*args, **kwargs)
        self._events.agent_raised(error)
        return self._workers.stop(original, *args, **kwargs)
