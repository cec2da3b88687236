"""One agent's profile, from the making of its rendezvous handler to its summary."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from typing import Any

from ft_profiling import profiler
from ft_profiling.journal.records import SettingsRecord
from ft_profiling.launchers.torchelastic import rendezvous
from ft_profiling.launchers.torchelastic.agent import AgentEvents, AgentHooks, check_fit
from ft_profiling.launchers.torchelastic.patching import Patches, signal_of
from ft_profiling.launchers.torchelastic.without_agent import WorkerProfile, starts_ranks
from ft_profiling.launchers.torchelastic.workers import guard_for
from ft_profiling.model.vocabulary import Ending
from ft_profiling.monitor.supervisor import Supervisor
from ft_profiling.system import notices, processes
from ft_profiling.system.state import state
from ft_profiling.worker import announcements
from ft_profiling.worker.attachment import WAYS_IN
from ft_profiling.worker.slot import FOLDER_VARIABLE

_MET_NOTHING = "This launcher ran no torchelastic agent that we know, so "


def begin_launch(parameters: Any) -> "AgentProfile | None":
    if not profiler.is_enabled():
        return None
    settings = rendezvous.settings_from_parameters(0.0, parameters)  # first, since it may raise
    profile = state.awaiting_agent[threading.get_ident()] = AgentProfile()
    settings.t = profile.recorder.now()
    profile.recorder.record(settings)
    profile.events.rendezvous_started()
    atexit.register(_withdraw_those_without_workers)
    return profile


def _withdraw_those_without_workers() -> None:
    """An `exec` around the launcher was not told to stand back, and has watched them."""
    while state.awaiting_agent:
        _, profile = state.awaiting_agent.popitem()
        if not profile.recorder.closed:
            profile.recorder.withdraw()
            watched = os.environ.get(FOLDER_VARIABLE)
            rest = "only its workers were watched." if watched else f"it has no profile. {WAYS_IN}"
            notices.warn_once(_MET_NOTHING + rest)


def profile_for(agent: Any) -> "AgentProfile | None":
    """None if the agent is being profiled already, or profiling is switched off."""
    if id(agent) in state.profiled_agents:
        return None
    check_fit(agent)
    return _launched() or (AgentProfile() if profiler.is_enabled() else None)


def profile_without_agent(context: Any) -> WorkerProfile | None:
    """None where something else records these workers: an `exec`, an agent, or their launcher."""
    if not starts_ranks(context) or state.profiled_agents:
        return None
    if state.worker_profile is None:
        profile = _launched()
        watched = state.recorders or state.has_had_agent or os.environ.get(FOLDER_VARIABLE)
        if profile is None and (watched or not profiler.is_enabled()):
            return None
        profile = profile or AgentProfile()
        announcements.take_over()
        state.worker_profile = WorkerProfile(profile.recorder, profile.supervisor)
    found: WorkerProfile = state.worker_profile
    return found


def _launched() -> "AgentProfile | None":
    profile: AgentProfile | None = state.awaiting_agent.pop(threading.get_ident(), None)
    return profile if profile and not profile.recorder.closed else None


class AgentProfile:
    def __init__(self) -> None:
        self.recorder = profiler.recorder_for_agent()
        self.events, self.supervisor = AgentEvents(self.recorder), Supervisor(self.recorder)
        self._made_the_handler = False
        if not state.has_had_agent and (age := processes.own_age()) is not None:
            settings = SettingsRecord(now := self.recorder.now(), process_started_at=now - age)
            settings.import_torch_s = state.import_torch_s
            self.recorder.record(settings)
        state.has_had_agent = True

    def create_handler(self, create: Callable[[], Any]) -> Any:
        try:
            with self.recorder.giving_way():
                handler = create()
        except BaseException as error:
            announcements.take_over()
            self.events.agent_raised(error)
            self.recorder.close(_outcome_of(error))
            raise
        self._made_the_handler = True
        return handler

    def run(self, agent: Any, run: Callable[[], Any]) -> Any:
        announcements.take_over()
        hooks = AgentHooks(agent, self.events, self.supervisor)
        outcome: Ending = "unknown"
        state.profiled_agents.add(id(agent))
        try:
            with hooks.installed():
                result = run()
            with guard_for(self.recorder):
                if result is not None:  # None: the job ended while this node stood by as a spare
                    outcome = "failed" if result.is_failed() else "succeeded"
            return result
        except BaseException as error:
            outcome = _outcome_of(error)
            self.events.agent_raised(error)
            raise
        finally:
            state.profiled_agents.discard(id(agent))
            self.supervisor.end(outcome)
            self._close(agent, outcome)

    def _close(self, agent: Any, outcome: Ending) -> None:
        """Peers wait until the launcher shuts the rendezvous down, so that comes first."""
        patches = Patches()

        def shutdown(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            try:
                patches.undo()
                return original(*args, **kwargs)
            finally:
                self.recorder.close(outcome)

        if outcome != "succeeded":
            atexit.register(self._say_verdict)
        if self._made_the_handler and outcome != "interrupted":
            with guard_for(self.recorder):
                patches.wrap(agent._worker_group.spec.rdzv_handler, "shutdown", shutdown)
                return
        self.recorder.close(outcome)

    def _say_verdict(self) -> None:
        """torch's traceback and its "Root Cause" come after our summary, and bury it."""
        if (verdict := self.recorder.verdict) and hasattr(sys, "last_value"):
            notices.say(verdict)


def _outcome_of(error: BaseException) -> Ending:
    asked_to_leave = isinstance(error, SystemExit) and not error.code
    return "interrupted" if signal_of(error) or asked_to_leave else "failed"
