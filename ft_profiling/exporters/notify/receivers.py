"""The receivers of FT_PROFILING_NOTIFY. A URL is a secret, so each is known by its place."""

import contextlib
import re
import time
from collections.abc import Callable, Mapping, Sequence
from functools import partial

import apprise

from ft_profiling.exporters import NOTIFY
from ft_profiling.exporters.backend import ExportError
from ft_profiling.exporters.notify.messages import Message
from ft_profiling.exporters.quiet import quieted
from ft_profiling.system.threads import TaskThread

_BETWEEN_URLS = re.compile(r"[\s,;]+(?=[A-Za-z0-9]+://)")  # a URL may hold commas of its own
_LIBRARIES = ("apprise", "urllib3", "requests")
_LAST_WITHIN_S = 10.0


def read_receivers(environ: Mapping[str, str]) -> list[apprise.Apprise | None]:
    """None stands for a URL that Apprise does not take."""
    found = []
    for url in _BETWEEN_URLS.split(environ.get(NOTIFY, "").strip(", \t\r\n")):
        with quieted(*_LIBRARIES):
            receiver = apprise.Apprise(asset=apprise.AppriseAsset(async_mode=False))
            found.append(receiver if receiver.add(url) else None)
    return found


def not_understood(receivers: Sequence[apprise.Apprise | None]) -> str | None:
    places = [str(place) for place, receiver in enumerate(receivers, 1) if receiver is None]
    return f"Apprise does not understand URL {', '.join(places)} of {NOTIFY}." if places else None


class Receivers:
    """Each has a thread, so that a dead one holds up no other."""

    def __init__(self, environ: Mapping[str, str], warn: Callable[[str], None]) -> None:
        receivers = read_receivers(environ)
        if complaint := not_understood(receivers):
            if all(receiver is None for receiver in receivers):
                raise ExportError(complaint)
            warn(complaint)
        self._refused: set[int] = set()
        self._threads = {
            place: (receiver, TaskThread("notify", partial(self._note_refusal, place)))
            for place, receiver in enumerate(receivers, 1)
            if receiver is not None
        }

    def post(self, messages: Sequence[Message]) -> None:
        for receiver, thread in self._threads.values():
            for message in messages:
                thread.post(partial(_deliver, receiver, message))

    def check(self, last: bool) -> None:
        """Raise if one has refused a message. The `last` of a job is waited for."""
        deadline = time.monotonic() + _LAST_WITHIN_S
        for place, (_, thread) in self._threads.items():
            if last and not thread.drain(deadline):
                self._refused.add(place)
        refused, self._refused = self._refused, set()
        if refused:
            raise ExportError(f"URL {min(refused)} of {NOTIFY} did not take a message.")

    def close(self) -> None:
        for _, thread in self._threads.values():
            thread.finish(0.0)

    def _note_refusal(self, place: int, error: Exception) -> None:
        self._refused.add(place)


def _deliver(receiver: apprise.Apprise, message: Message) -> None:
    with quieted(*_LIBRARIES), contextlib.suppress(Exception):  # their errors quote the URL
        if receiver.notify(message.body, message.title, message.severity, body_format="text"):
            return
    raise ExportError("A receiver did not take a message.")
