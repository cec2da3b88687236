"""One agent's profile, from the making of its rendezvous handler to its summary."""

import threading
from collections.abc import Callable
from typing import Any

from ft_profiling import default, processes
from ft_profiling.elastic import rendezvous
from ft_profiling.elastic.agent import AgentHooks, check_fit
from ft_profiling.elastic.patching import Patches, signal_of
from ft_profiling.elastic.tracker import Tracker

_local = threading.local()  # .launched: a profile whose agent has yet to run on this thread
_running: set[int] = set()
_first_in_process = True


def begin_launch(directory: str | None, parameters: Any) -> "Profile | None":
    if not default.is_enabled():
        return None
    settings = rendezvous.settings_from_parameters(parameters)
    profile = _local.launched = Profile(directory)
    profile.tracker.record("settings", **settings)
    profile.tracker.rendezvous_started()
    return profile


def profile_for(agent: Any, directory: str | None) -> "Profile | None":
    """None if the agent is being profiled already, or profiling is switched off."""
    if id(agent) in _running:
        return None
    launched: Profile | None = vars(_local).pop("launched", None)
    try:
        check_fit(agent)
    except AttributeError:
        if launched:
            launched.tracker.abandon()
        raise
    if launched and not launched.tracker.recorder.closed:
        return launched
    return Profile(directory) if default.is_enabled() else None


class Profile:
    def __init__(self, directory: str | None) -> None:
        global _first_in_process
        self.tracker = Tracker(default.recorder_for_agent(directory))
        self._made_the_handler = False
        age = processes.own_age() if _first_in_process else None
        _first_in_process = False
        if age is not None:
            self.tracker.record("settings", process_started_at=self.tracker.recorder.now() - age)

    def create_handler(self, create: Callable[[], Any]) -> Any:
        try:
            with self.tracker.recorder.giving_way():
                handler = create()
        except BaseException as error:
            self.tracker.agent_raised(error)
            self.tracker.end(_outcome_of(error))
            self.tracker.close()
            raise
        self._made_the_handler = True
        return handler

    def run(self, agent: Any, run: Callable[[], Any]) -> Any:
        hooks, outcome = AgentHooks(agent, self.tracker), "unknown"
        _running.add(id(agent))
        try:
            with hooks.installed():
                result = run()
            with self.tracker.guard():
                if result is not None:  # None: the job ended while this node stood by as a spare
                    outcome = "failed" if result.is_failed() else "succeeded"
            return result
        except BaseException as error:
            outcome = _outcome_of(error)
            self.tracker.agent_raised(error)
            raise
        finally:
            _running.discard(id(agent))
            self.tracker.end(outcome)
            self._close(agent, now=outcome == "interrupted" or not self._made_the_handler)

    def _close(self, agent: Any, now: bool) -> None:
        """Peers wait until the launcher shuts the rendezvous down, so that comes first."""
        patches = Patches()

        def shutdown(original: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
            try:
                patches.undo()
                return original(*args, **kwargs)
            finally:
                self.tracker.close()

        if not now:
            with self.tracker.guard():
                patches.wrap(agent._worker_group.spec.rdzv_handler, "shutdown", shutdown)
                return
        self.tracker.close()


def _outcome_of(error: BaseException) -> str:
    asked_to_leave = isinstance(error, SystemExit) and not error.code
    return "interrupted" if signal_of(error) or asked_to_leave else "failed"
