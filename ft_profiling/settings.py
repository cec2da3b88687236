"""The settings of an agent."""

import math
import os
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ft_profiling.exporters import BACKENDS, NOTIFY
from ft_profiling.model.events import NAME_LIMIT, shorten

DIRECTORY = "FT_PROFILING_DIR"
DEFAULT_DIRECTORY = "ft-profile"
_SWITCHES = ("FT_PROFILING_PROBE", "FT_PROFILING_DEVICE_TIMING", "FT_PROFILING_DEBUG")
_USER = ("SLURM_JOB_USER", "LOGNAME", "USER")  # not the user database, which may be remote
# What manifests call the downward API's spec.nodeName. Kubernetes itself tells a pod nothing.
_NODE_NAMES = ("NODE_NAME", "K8S_NODE_NAME", "KUBE_NODE_NAME", "MY_NODE_NAME")
_OTLP_ENDPOINTS = tuple(
    f"OTEL_EXPORTER_OTLP_{part}ENDPOINT" for part in ("", "TRACES_", "METRICS_")
)


@dataclass(frozen=True)
class Settings:
    directory: Path
    job_id: str | None
    node_id: str | None
    export: tuple[str, ...]
    probe: bool
    hang_s: float | None
    slurm_job: str | None
    slurm_restarts: int
    complaints: tuple[str, ...]  # one for each bad value, which was replaced by its default
    job_name: str | None = None
    user: str | None = None
    slurm_array: str | None = None
    in_a_pod: bool = False
    kubernetes_node: str | None = None


def read_settings(environ: Mapping[str, str] = os.environ) -> Settings:
    complaints: list[str] = []
    restarts = environ.get("SLURM_RESTART_COUNT", "")
    array = environ.get("SLURM_ARRAY_JOB_ID", ""), environ.get("SLURM_ARRAY_TASK_ID", "")
    # Where Slurm runs in pods, its names are the ones to go by.
    in_a_pod = "KUBERNETES_SERVICE_HOST" in environ and "SLURM_JOB_ID" not in environ
    return Settings(
        directory=absolute(environ.get(DIRECTORY) or DEFAULT_DIRECTORY),
        job_id=identifier(environ.get("FT_PROFILING_JOB_ID")),
        node_id=identifier(environ.get("FT_PROFILING_NODE_ID")),
        export=_export(environ, complaints) + ("notify",) * bool(environ.get(NOTIFY, "").strip()),
        probe=_switches(environ, complaints)["FT_PROFILING_PROBE"] != "0",
        hang_s=_hang_s(environ, complaints),
        slurm_job=identifier(environ.get("SLURM_JOB_ID")),
        slurm_restarts=int(restarts) if restarts.isdecimal() and len(restarts) < 10 else 0,
        complaints=tuple(complaints),
        job_name=identifier(environ.get("SLURM_JOB_NAME")),
        user=_first_of(_USER, environ),
        slurm_array=identifier("_".join(array)) if all(array) else None,
        in_a_pod=in_a_pod,
        kubernetes_node=_first_of(_NODE_NAMES, environ) if in_a_pod else None,
    )


def absolute(path: str | os.PathLike[str]) -> Path:
    """Fixed now, since the launcher may change its working directory."""
    try:
        return Path(os.path.abspath(os.path.expanduser(path)))
    except OSError:
        return Path(path)


def identifier(value: object) -> str | None:
    return None if value is None else shorten(str(value), NAME_LIMIT) or None


def _first_of(names: tuple[str, ...], environ: Mapping[str, str]) -> str | None:
    return identifier(next(filter(None, map(environ.get, names)), None))


def _export(environ: Mapping[str, str], complaints: list[str]) -> tuple[str, ...]:
    value = environ.get("FT_PROFILING_EXPORT", "")
    names = [name.strip().lower() for name in value.split(",") if name.strip()]
    if names == ["none"]:
        return ()
    if names and all(name in BACKENDS for name in names):
        return tuple(dict.fromkeys(names))
    if names:
        complaints.append(
            _complaint("FT_PROFILING_EXPORT", value, f"a list of {', '.join(BACKENDS)}, or none")
        )
    return ("elastic", "otlp") if any(map(environ.get, _OTLP_ENDPOINTS)) else ("elastic",)


def _switches(environ: Mapping[str, str], complaints: list[str]) -> dict[str, str]:
    """Workers read these by themselves, since they import next to nothing."""
    values = {name: environ.get(name, "").strip() for name in _SWITCHES}
    bad = {name: value for name, value in values.items() if value not in ("", "0", "1")}
    complaints += (_complaint(name, value, "0 or 1") for name, value in bad.items())
    return values


def _hang_s(environ: Mapping[str, str], complaints: list[str]) -> float | None:
    value = environ.get("FT_PROFILING_HANG_S", "").strip()
    if not value:
        return None
    try:
        if 0 < float(value) < math.inf:
            return float(value)
    except ValueError:
        pass
    complaints.append(_complaint("FT_PROFILING_HANG_S", value, "a positive number of seconds"))
    return None


def _complaint(name: str, value: str, expected: str) -> str:
    return f"{name}={shorten(value, 80)!r} is not {expected}; using the default."
