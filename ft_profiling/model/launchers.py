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
    on_hangs: str = ""
    keeps_spares: bool = False  # it runs with its fewest nodes, and the others stand by


TORCHRUN = Launcher(
    "torchrun",
    to_stop_restarts="pass --max-restarts 0",
    on_slow_exits=" --shutdown-timeout does not shorten a restart.",
)
FT_LAUNCHER = Launcher(
    "ft_launcher",
    to_stop_restarts="pass --max-restarts 0",
    on_slow_exits=" --workers-stop-timeout sets how long they may take.",
    on_hangs=" If the script sends heartbeats, a lower --ft-rank-heartbeat-timeout does as well.",
    keeps_spares=True,
)
WITHOUT_AGENT = Launcher("start_processes", has_rendezvous=False)
EXEC = Launcher(
    "exec",
    has_rendezvous=False,
    has_agents=False,
    to_stop_restarts="do not requeue the job",
    on_slow_exits=" If nothing stops them, the launcher must, as srun --kill-on-bad-exit=1 does.",
)
_BY_NAME = {launcher.name: launcher for launcher in (TORCHRUN, FT_LAUNCHER, WITHOUT_AGENT, EXEC)}


def launcher_of(settings: Mapping[str, Any]) -> Launcher:
    """Only torchelastic has a back end. Its agents' lines in a log may be another launcher's."""
    name = settings.get("launcher") or ("torchrun" if settings.get("backend") else None)
    unnamed = TORCHRUN if settings.get("torchelastic") else Launcher()
    return _BY_NAME.get(name) or unnamed._replace(name=name)
