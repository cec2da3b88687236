"""OTLP, to any collector."""

from collections.abc import Callable
from pathlib import Path

from ft_profiling.exporters.backend import Backend
from ft_profiling.exporters.otlp.routes import read_routes


def open_backend(stem: Path, warn: Callable[[str], None]) -> Backend:
    routes = read_routes()  # first, since one who has switched OTLP off needs no SDK
    from ft_profiling.exporters.otlp.sdk import Otlp

    return Otlp(routes)
