"""The ways in. Whichever meets an agent first profiles it; the others then stand back."""

import atexit
import functools
import os
import sys
import threading
from collections.abc import Callable
from typing import Any, TypeVar

from ft_profiling.launchers.torchelastic.patching import guard, hook_once
from ft_profiling.system.state import state
from ft_profiling.worker.attachment import WAYS_IN, warn_once_on_host
from ft_profiling.worker.imports import ImportWatch
from ft_profiling.worker.slot import FOLDER_VARIABLE

Agent = TypeVar("Agent")

_LAST_OF_THE_AGENTS_PACKAGE = "torch.distributed.elastic.agent.server.local_elastic_agent"


def install() -> None:
    """Profile every torchelastic agent that this process runs from now on."""
    with guard(_does_not_fit):
        hook_launcher()
        _hook_agents()
    if os.environ.get("FT_PROFILING_DIR") and not os.environ.get(FOLDER_VARIABLE):
        # A rank starts no agent. Of any other process that is known only as it exits.
        if "LOCAL_RANK" in os.environ:
            _warn_if_unused()
        else:
            atexit.register(_warn_if_unused)


def _warn_if_unused() -> None:
    if state.enabled and not state.has_had_agent:
        warn_once_on_host(
            "install() profiles the torchelastic agents that this process runs, and it runs none. "
            + WAYS_IN
        )


def instrument(agent: Agent) -> Agent:
    """Profile this SimpleElasticAgent when it runs. Returns it."""
    with guard(_does_not_fit):
        _hook_contexts()
        run = agent.run  # type: ignore[attr-defined]
        agent.run = functools.partial(_profiled_run, agent, run)  # type: ignore[attr-defined]
    return agent


def hook_launcher() -> None:
    """Imports no more of torch than the registry, so it is safe midway through torch's imports."""
    from torch.distributed.elastic.rendezvous import registry

    # Here, since reaching the store can fail before any agent exists.
    hook_once(registry, "get_rendezvous_handler", _profiled_handler)


def hook_agents_once_imported() -> None:
    """For an agent with a rendezvous handler of its own, which never asks the registry."""

    def imported(module: object) -> None:
        sys.meta_path[:] = [finder for finder in sys.meta_path if finder is not watch]
        _hook_agents()

    watch = ImportWatch({_LAST_OF_THE_AGENTS_PACKAGE: imported}, {}, lambda package: {})
    watch.install()


def _hook_agents() -> None:
    """A subclass may have a `run` of its own, and is known at the latest when one is made."""
    from torch.distributed.elastic.agent.server.api import SimpleElasticAgent

    def construct(original: Callable[..., Any], agent: Any, *args: Any, **kwargs: Any) -> Any:
        with guard(_does_not_fit):
            _hook_runs(type(agent))
        return original(agent, *args, **kwargs)

    hook_once(SimpleElasticAgent, "__init__", construct)
    _hook_runs(SimpleElasticAgent)
    _hook_contexts()


def _hook_runs(kind: type[object]) -> None:
    def around(run: Callable[..., Any], agent: Any, *args: Any, **kwargs: Any) -> Any:
        return _profiled_run(agent, functools.partial(run, agent), *args, **kwargs)

    hook_once(kind, "run", around)
    for subclass in kind.__subclasses__():
        _hook_runs(subclass)


def _hook_contexts() -> None:
    from torch.distributed.elastic.multiprocessing.api import PContext

    hook_once(PContext, "start", _profiled_start)


def _profiled_start(original: Callable[..., Any], context: Any, *args: Any, **kwargs: Any) -> Any:
    start, profile = functools.partial(original, context, *args, **kwargs), None
    if hooks := state.starting_workers.get(threading.get_ident()):
        hooks.prepare(context)
        return start()
    with guard(_does_not_fit):
        from ft_profiling.launchers.torchelastic.profile import profile_without_agent

        profile = profile_without_agent(context)
    return start() if profile is None else profile.start(context, start)


def _profiled_handler(create: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Reaching the store is part of the rendezvous, and can fail before any agent exists."""
    profile = None
    with guard(_does_not_fit):
        _hook_agents()
        if sys._getframe(2).f_code.co_name == "launch_agent":
            from ft_profiling.launchers.torchelastic.profile import begin_launch

            profile = begin_launch((*args, *kwargs.values())[0])
    if profile is None:
        return create(*args, **kwargs)
    return profile.create_handler(functools.partial(create, *args, **kwargs))


def _profiled_run(agent: Any, run: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    profile = None
    with guard(_does_not_fit):
        from ft_profiling.launchers.torchelastic.profile import profile_for

        profile = profile_for(agent)
    if profile is None:
        return run(*args, **kwargs)
    return profile.run(agent, functools.partial(run, *args, **kwargs))


def _does_not_fit(error: Exception) -> None:
    from ft_profiling.system.notices import describe_error, warn_once

    warn_once(
        f"This agent is not profiled: torchelastic is not as expected ({describe_error(error)})."
    )
