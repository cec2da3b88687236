"""The job's totals, as a worker gets them from its agent through their node-local folder."""

import json
import os
import time

from ft_profiling.system.guard import catching
from ft_profiling.worker.slot import FOLDER_VARIABLE

# Both lie in the attempt's folder. A second question beside it is all that an idle agent looks for.
QUESTION, ANSWER = "totals.wanted", "totals.json"
VERSION = 1
NAMES = ("restarts", "lost_s", "goodput")

_FIRST_ANSWER_WITHIN_S = 1.5
_READ_EVERY_S = 0.25


class Subscription:
    """After one question the agent keeps its answer fresh."""

    def __init__(self) -> None:
        self._totals: dict[str, float | None] = dict.fromkeys(NAMES)
        self._answered = False
        self._asked_at, self._read_at = time.monotonic(), float("-inf")
        self._answer: str | None = None
        if attempt := os.environ.get(FOLDER_VARIABLE):
            with catching(OSError):
                for folder in (attempt, os.path.dirname(attempt)):
                    open(os.path.join(folder, QUESTION), "w").close()
                self._answer = os.path.join(attempt, ANSWER)

    def latest(self) -> dict[str, float | None]:
        """Waits only while the question is new and has no answer yet."""
        if self._answer and time.monotonic() - self._read_at >= _READ_EVERY_S:
            self._read(self._answer)
            while not self._answered and time.monotonic() < self._asked_at + _FIRST_ANSWER_WITHIN_S:
                time.sleep(0.02)
                self._read(self._answer)
            self._read_at = time.monotonic()
        return self._totals

    def _read(self, path: str) -> None:
        with catching(OSError, ValueError, KeyError, TypeError), open(path) as file:
            answer = json.load(file)
            if answer["version"] == VERSION:
                self._totals, self._answered = {name: answer[name] for name in NAMES}, True
