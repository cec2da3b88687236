"""A cause with its evidence, in words."""

from ft_profiling.model.events import shorten
from ft_profiling.model.report import Cause
from ft_profiling.render.words import plain

_MOST_REASONS = 2
_SOURCES = {
    "kernel_log": "Kernel log",
    "nvml": "NVML",
    "slurm": "Slurm",
    "kubernetes": "Kubernetes",
    "cgroup": "Why",
}


def reasons(cause: Cause) -> list[str]:
    """Return the lines to go under a cause and its message: what those do not already say."""
    waits = [it for it in cause.evidence if it.source in ("flight_recorder", "stacks")]
    beside = [it for it in cause.evidence if it.source in _SOURCES]
    lines = [f"Why: {item.text}" for item in waits[:_MOST_REASONS]]
    if cause.type == "exception" and cause.where and " " not in (cause.message or ""):
        lines.append(f"Where: {cause.where}")  # a bare AssertionError says nothing else
    lines += [
        f"{_SOURCES[item.source]}: {item.text}"
        for item in beside[:_MOST_REASONS]
        if item.text not in (cause.message or "")
    ]
    return [shorten(plain(line), 300) for line in lines]
