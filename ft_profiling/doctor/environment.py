"""Our own settings, and those known to break or slow restarts."""

import re
from collections.abc import Iterator, Mapping

from ft_profiling.doctor import Finding, note, ok, problem
from ft_profiling.settings import Settings

_SHARE = "TORCH_DISABLE_SHARE_RDZV_TCP_STORE"
_BUFFER_SIZES = ("TORCH_FR_BUFFER_SIZE", "TORCH_NCCL_TRACE_BUFFER_SIZE")
_RECORDS_BY_DEFAULT = (2, 13)  # at the latest


def check_own_settings(settings: Settings) -> Iterator[Finding]:
    for complaint in settings.complaints:
        yield problem(complaint, f"Correct or unset {complaint.partition('=')[0]}.")
    if not settings.probe:
        yield note(
            "FT_PROFILING_PROBE=0: only steps that call ft_profiling.step() are seen.",
            "Unset it to have initialization, optimizer steps and exceptions timed.",
        )
    elif not settings.complaints:
        yield ok("The FT_PROFILING_* settings are valid.")


def check_restarts(environ: Mapping[str, str]) -> Iterator[Finding]:
    if environ.get(_SHARE) == "1":
        yield ok(f"{_SHARE}=1: under --rdzv-backend c10d, each attempt gets a fresh store.")
    else:
        yield problem(
            f"{_SHARE} is not 1. Restarts with gloo then die on the last attempt's store keys, "
            "and a node that joins can end the job.",
            f"export {_SHARE}=1, and use --rdzv-backend c10d.",
        )
    yield from _check_torchrun(environ)
    yield from _check_nccl(environ)


def _check_torchrun(environ: Mapping[str, str]) -> Iterator[Finding]:
    """torchrun takes each flag's default from PET_<FLAG>."""
    if not _number(environ.get("PET_MAX_RESTARTS")):
        yield note("torchrun allows no restart unless told to.", "Pass --max-restarts 3.")
    if environ.get("PET_RDZV_BACKEND", "static") == "static":
        yield note(
            "Under torchrun's default, static back end, a healthy node learns of a failure "
            "elsewhere only when its own workers fail.",
            "With several nodes, pass --rdzv-backend c10d.",
        )
    if (interval := _number(environ.get("PET_MONITOR_INTERVAL"))) > 1:
        yield problem(
            f"PET_MONITOR_INTERVAL lets a failure go unnoticed for up to {interval:g} s.",
            "Set it to 0.1.",
        )
    if re.search(r"(^|,)\s*timeout\s*=", environ.get("PET_RDZV_CONF", "")):
        yield problem("c10d ignores timeout= in PET_RDZV_CONF.", "Use join_timeout= instead.")


def _check_nccl(environ: Mapping[str, str]) -> Iterator[Finding]:
    blocking = "1" in (environ.get("TORCH_NCCL_BLOCKING_WAIT"), environ.get("NCCL_BLOCKING_WAIT"))
    name = "TORCH_NCCL_ASYNC_ERROR_HANDLING"
    if environ.get(name) in ("0", "2") and not blocking:
        yield problem(
            f"{name}={environ[name]}: a collective that times out does not end its worker, "
            "so nothing restarts.",
            "Unset it, or set it to 1.",
        )
    if environ.get("TORCH_NCCL_ENABLE_MONITORING") == "0":
        yield problem(
            "TORCH_NCCL_ENABLE_MONITORING=0: a worker whose watchdog is stuck hangs for good.",
            "Unset it.",
        )


def check_flight_recorder(environ: Mapping[str, str], torch: str | None) -> Iterator[Finding]:
    """`torch` is its version. It takes the first of the two variables that is set."""
    name = next((name for name in _BUFFER_SIZES if name in environ), None)
    release = tuple(map(int, re.findall(r"\d+", torch or "")[:2]))
    without = "A hang is then judged by stacks alone, which on NCCL often name no rank."
    if name and _number(environ[name]) <= 0:
        yield problem(
            f"Flight Recorder is off: {name}={environ[name]}. {without}",
            f"Unset {name}, or set it to 2000.",
        )
    elif name or release >= _RECORDS_BY_DEFAULT:
        yield ok("Flight Recorder is on, so a hang shows who waited for whom.")
    elif release:
        yield note(
            f"Flight Recorder may be off, as it is by default in older torch. {without}",
            f"export {_BUFFER_SIZES[1]}=2000",
        )


def _number(value: str | None) -> float:
    try:
        return float(value or 0)
    except ValueError:
        return 0.0
