"""Tracing a CUDA device in a way that leaves the job as it was.

Kineto leaves CUPTI attached after a trace, which is reported to slow a job by 10 to 20% for good.
TEARDOWN_CUPTI=1 detaches it, but before CUDA 12.6 that crashes a job that uses CUDA graphs.
"""

import contextlib
import os
from collections.abc import Callable, Iterator
from typing import Any

from ft_profiling.worker import accelerators

_TEARDOWN = "TEARDOWN_CUPTI"
_DETACHES_SAFELY_FROM = (12, 6)


def device_to_trace(torch: Any, warn: Callable[[str], None]) -> int | None:
    """A job that sets the variable itself has made its choice. ROCm has no CUPTI."""
    if not (devices := accelerators.cuda_devices()):
        return None
    version = torch.version.cuda
    old = version and tuple(map(int, version.split(".")[:2])) < _DETACHES_SAFELY_FROM
    if old and _TEARDOWN not in os.environ:
        warn(
            f"the GPU was not traced, because on CUDA {version} that could slow the job for good; "
            f"to accept that, start the job with {_TEARDOWN}=0"
        )
        return None
    return devices[0]


def warn_if_it_stays(device: int | None, warn: Callable[[str], None]) -> None:
    """As a trace starts, torch sets the variable itself if it has compiled CUDA graphs."""
    if device is not None and os.environ.get(_TEARDOWN, "1") != "1":
        warn(f"with {_TEARDOWN}=0, CUPTI stays attached, which may slow the job until it restarts")


def on_device(torch: Any, device: int | None) -> contextlib.AbstractContextManager[object]:
    """The profiler waits for the current device. That is GPU 0 in a rank that never set its own."""
    return contextlib.nullcontext() if device is None else torch.cuda.device(device)


@contextlib.contextmanager
def detaching(wanted: bool) -> Iterator[None]:
    """Around the profiler's stop only, so that the script's own profiler is as without us."""
    ours = wanted and _TEARDOWN not in os.environ
    try:
        if ours:
            os.environ[_TEARDOWN] = "1"
        yield
    finally:
        if ours:
            os.environ.pop(_TEARDOWN, None)
