"""Which signals go out, and by which protocol. The SDK reads the other OTEL_* variables itself."""

import os
from collections.abc import Mapping
from typing import NamedTuple
from urllib.parse import urlsplit

from ft_profiling.exporters.backend import ExportError, SwitchedOff

_SIGNALS = ("TRACES", "METRICS")
_PREFIX = "OTEL_EXPORTER_OTLP_"
_GRPC, _HTTP = "grpc", "http/protobuf"


class Route(NamedTuple):
    grpc: bool
    place: str  # host and port alone: the rest of a URL may hold a token


def read_routes(environ: Mapping[str, str] = os.environ) -> dict[str, Route]:
    """By signal: "traces" and "metrics"."""
    if environ.get("OTEL_SDK_DISABLED", "").strip().lower() == "true":
        raise SwitchedOff("Nothing was sent, since OTEL_SDK_DISABLED is true.")
    # With an endpoint for one signal only, the other would go to a localhost that nobody named.
    addressed = [signal for signal in _SIGNALS if _setting(environ, signal, "ENDPOINT")]
    routes = {
        signal.lower(): _route(environ, signal)
        for signal in addressed or _SIGNALS
        if environ.get(f"OTEL_{signal}_EXPORTER", "").strip().lower() != "none"
    }
    if not routes:
        raise SwitchedOff("Nothing was sent, since OTEL_*_EXPORTER is none.")
    return routes


def _setting(environ: Mapping[str, str], signal: str, name: str) -> str:
    return (environ.get(f"{_PREFIX}{signal}_{name}") or environ.get(_PREFIX + name, "")).strip()


def _route(environ: Mapping[str, str], signal: str) -> Route:
    endpoint = _setting(environ, signal, "ENDPOINT")
    has_scheme = "://" in endpoint
    try:
        url = urlsplit(endpoint if has_scheme else f"//{endpoint}")
        port = url.port
        # After a password with a slash in it, what seems to be the host is the user's name.
        if "@" in url.path + url.query + url.fragment:
            raise ValueError
    except ValueError:
        raise ExportError(f"The OTLP endpoint for {signal.lower()} is not a URL.") from None
    looks_like_grpc = port == 4317 or (endpoint and not has_scheme)
    protocol = _setting(environ, signal, "PROTOCOL").lower()
    protocol = protocol or (_GRPC if looks_like_grpc else _HTTP)
    if protocol not in (_GRPC, _HTTP):
        raise ExportError(f"{_PREFIX}PROTOCOL must be {_GRPC} or {_HTTP}, not {protocol[:40]!r}.")
    return Route(protocol == _GRPC, url.netloc.rpartition("@")[2] or "localhost")
