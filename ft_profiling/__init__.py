"""Says what each failure of a training job cost, and who caused it."""

# Every worker imports this package as it starts, so all else is loaded on first use.
from ft_profiling.version import __version__
from ft_profiling.worker.annotations import phase, step

TYPE_CHECKING = False
if TYPE_CHECKING:
    from ft_profiling.launchers.torchelastic.install import install, instrument
    from ft_profiling.model.events import ProfilingEvent
    from ft_profiling.model.report import Report
    from ft_profiling.profiler import (
        FaultToleranceProfiler,
        disable,
        enable,
        get_profiler,
        is_enabled,
        log_profiling_summary,
        record_profiling_event,
    )
    from ft_profiling.sources.fleet.loading import load_all
    from ft_profiling.sources.loading import load

__all__ = [
    "FaultToleranceProfiler",
    "ProfilingEvent",
    "Report",
    "__version__",
    "disable",
    "enable",
    "get_profiler",
    "install",
    "instrument",
    "is_enabled",
    "load",
    "load_all",
    "log_profiling_summary",
    "phase",
    "record_profiling_event",
    "step",
]

_HOMES = {
    "ProfilingEvent": "model.events",
    "Report": "model.report",
    "install": "launchers.torchelastic.install",
    "instrument": "launchers.torchelastic.install",
    "load": "sources.loading",
    "load_all": "sources.fleet.loading",
}

if not TYPE_CHECKING:

    def __getattr__(name):
        if name not in __all__:
            raise AttributeError(f"module 'ft_profiling' has no attribute {name!r}")
        home = __import__(f"ft_profiling.{_HOMES.get(name, 'profiler')}", fromlist=[name])
        globals()[name] = getattr(home, name)
        return globals()[name]


def __dir__() -> list[str]:
    return __all__
