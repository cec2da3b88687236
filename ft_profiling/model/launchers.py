"""What each kind of launcher has, so that nothing else need know one by its name."""

from collections.abc import Mapping
from typing import Any, NamedTuple


class Launcher(NamedTuple):
    """The defaults are those of a user's own launcher, of which we know only its events."""

    name: str | None = None
    has_rendezvous: bool = True
    has_agents: bool = True  # each notices a failure and stops its node's workers, as we watch
    to_stop_restarts: str = "do not restart the job"
    on_slow_exits: str = ""


TORCHRUN = Launcher(
    "torchrun",
    to_stop_restarts="pass --max-restarts 0",
    on_slow_exits=" --shutdown-timeout does not shorten a restart.",
)
EXEC = Launcher(
    "exec",
    has_rendezvous=False,
    has_agents=False,
    to_stop_restarts="do not requeue the job",
    on_slow_exits=" The launcher must also stop them, as srun --kill-on-bad-exit=1 does.",
)
_BY_NAME = {launcher.name: launcher for launcher in (TORCHRUN, EXEC)}


def launcher_of(settings: Mapping[str, Any]) -> Launcher:
    """Only torchelastic has a back end. Its agents' lines in a log may be another launcher's."""
    name = settings.get("launcher") or ("torchrun" if settings.get("backend") else None)
    unnamed = TORCHRUN if settings.get("torchelastic") else Launcher()
    return _BY_NAME.get(name) or unnamed._replace(name=name)
