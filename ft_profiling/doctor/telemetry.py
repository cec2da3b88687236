"""Each exporter, and the OTLP endpoints that the user has set."""

import os
import queue
import socket
import threading
from collections.abc import Iterator, Mapping, Sequence
from urllib.parse import urlsplit

from ft_profiling.doctor import Finding, note, ok, problem
from ft_profiling.doctor.software import is_installed
from ft_profiling.exporters import LIBRARIES
from ft_profiling.exporters.backend import ExportError, SwitchedOff
from ft_profiling.exporters.otlp.routes import read_routes
from ft_profiling.model.quantities import counted

_PATIENCE_S = 3.0
_ENDPOINT = "OTEL_EXPORTER_OTLP_ENDPOINT"
_ONE_LOGGER_CONFIG = "ONE_LOGGER_EXPORTER_CONFIG_PATH"


def check_exporters(chosen: Sequence[str], environ: Mapping[str, str]) -> Iterator[Finding]:
    if "elastic" in chosen:
        yield ok("elastic is on: it sends to torchelastic's metrics handler, if one is set.")
    else:
        yield ok("elastic is off.")
    checks = {"otlp": _check_otlp, "onelogger": _check_onelogger, "notify": _check_notify}
    for name in filter(LIBRARIES.get, LIBRARIES):
        if name not in chosen:
            yield ok(f"{name} is off.")
            continue
        if not all(map(is_installed, LIBRARIES[name].values())):
            remedy = f"pip install {' '.join(LIBRARIES[name])}"
            yield problem(f"{name} is on, but its library is not installed.", remedy)
        yield from checks[name](environ) if name in checks else [ok(f"{name} is on.")]


def _check_notify(environ: Mapping[str, str]) -> Iterator[Finding]:
    if not is_installed("apprise"):
        return
    from ft_profiling.exporters.notify.receivers import not_understood, read_receivers

    receivers = read_receivers(environ)
    if complaint := not_understood(receivers):
        yield problem(complaint, "Correct it; `apprise --details` lists each service's form.")
    else:
        yield ok(f"notify has {counted(len(receivers), 'receiver')}. No message was sent.")


def _check_onelogger(environ: Mapping[str, str]) -> Iterator[Finding]:
    path = environ.get(_ONE_LOGGER_CONFIG)
    if not path:
        yield ok("onelogger sends to the site's exporters, or else to the profile folder.")
    elif os.path.isfile(path) and os.access(path, os.R_OK):
        yield ok(f"onelogger takes its exporters from {path}.")
    else:
        yield problem(f"onelogger cannot read {path}.", f"Correct or unset {_ONE_LOGGER_CONFIG}.")


def _check_otlp(environ: Mapping[str, str]) -> Iterator[Finding]:
    try:
        signals = read_routes(environ)
    except SwitchedOff as why:
        yield note(str(why).replace("Nothing was sent", "otlp sends nothing"), "Unset it to send.")
        return
    except ExportError as error:
        yield problem(str(error), "Correct it; an endpoint looks like http://collector:4318.")
        return
    own = [f"OTEL_EXPORTER_OTLP_{signal.upper()}_ENDPOINT" for signal in signals]
    in_use = dict.fromkeys(name if environ.get(name, "").strip() else _ENDPOINT for name in own)
    given = {name: url for name in in_use if (url := environ.get(name, "").strip())}
    if not given:
        yield note(
            "otlp is on with no endpoint, so it would send to localhost. That was not tried.",
            f"Set {_ENDPOINT}.",
        )
    for name, url in given.items():
        yield _check_endpoint(name, url)


def _check_endpoint(name: str, url: str) -> Finding:
    """Only host and port are ever shown: the rest of a URL may hold a token."""
    address = _address(url)
    if address is None:
        return problem(f"{name} is not a URL.", "Set it like http://collector:4318.")
    host, port = address
    place = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    if reason := _why_unreachable(address):
        return problem(
            f"otlp cannot reach {place} directly: {reason}. A job would run, but send nothing.",
            f"Start the collector, or correct {name}. `ft-profile export` can send a job later.",
        )
    return ok(f"otlp: {place} accepts connections.")


def _address(url: str) -> tuple[str, int] | None:
    try:
        parts = urlsplit(url if "://" in url else f"//{url}")
        port = parts.port or {"http": 80}.get(parts.scheme, 443)
    except ValueError:
        return None
    usable = parts.scheme in ("", "http", "https")
    return (parts.hostname, port) if usable and parts.hostname else None


def _why_unreachable(address: tuple[str, int]) -> str | None:
    """Try to connect, on a thread, since looking up a name has no timeout."""
    answers: queue.SimpleQueue[str | None] = queue.SimpleQueue()

    def connect() -> None:
        try:
            socket.create_connection(address, _PATIENCE_S).close()
            answers.put(None)
        except (OSError, ValueError) as error:
            answers.put(getattr(error, "strerror", None) or type(error).__name__)

    threading.Thread(target=connect, daemon=True).start()
    try:
        return answers.get(timeout=_PATIENCE_S)
    except queue.Empty:
        return f"no answer in {_PATIENCE_S:g} s"
