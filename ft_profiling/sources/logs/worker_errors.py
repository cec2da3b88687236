"""An error that a worker printed, and what its text alone says about it."""

import re
from dataclasses import dataclass, field
from typing import Literal

from ft_profiling.analysis.signatures import awaited_ranks, is_a_victims
from ft_profiling.model.events import MESSAGE_LIMIT, TRACEBACK_LIMIT, shorten

_MOST_FRAME_LINES = 400
_EXCEPTION = re.compile(r"(?:[\w<>]{1,80}\.){0,12}(_?[A-Za-z]\w{0,80})(?::(?: |$)|$)")
_USUAL_NAME = re.compile(r"(?:Error|Exception|Interrupt|Exit|Iteration|Timeout|[a-z]error)$")
_CAMEL_CASE = re.compile(r"[A-Z]\w*[a-z][A-Z]")
_NAME = re.compile(r"[A-Z][A-Za-z]{0,60}?(?:Error|Exception|Interrupt)")
_OF_A_SIGNAL = re.compile(
    r"KeyboardInterrupt|SignalException|.{0,60}killed by signal: (?:Terminated|Interrupt)"
)
_WAITS = {  # the seconds in a unit, by what is said before and after the number
    re.compile(rf"{before} (\d{{1,10}}) ?{after}", re.ASCII): unit
    for before, after, unit in (
        ("ran for", "milliseconds before timing out", 0.001),
        ("Timed out waiting", "ms for", 0.001),
        ("wait timeout after", "ms", 0.001),
        ("monitoredBarrier in", "ms", 0.001),
        ("watchdog got stuck for", "seconds", 1),
        ("Timed out after", "seconds waiting for clients", 1),
    )
}
_LONGEST_WAIT_S = 30 * 86_400


@dataclass(slots=True, eq=False)
class LoggedError:
    rank: int | None = None
    local_rank: int | None = None
    message: str | None = None
    type: Literal["exception", "signal", "exit"] = "exception"
    signal: str | None = None
    exit_code: int | None = None  # the one that it leads to, if that is known
    at: float | None = None  # if its line has a time
    uncaught: bool = False  # it ended its process
    after_steps: bool = False  # so only further steps can show that it was not the end
    native: bool = False  # not from Python
    of_launcher: bool = False
    spent: bool = False  # harmless, or already put down to a failure
    tangled: bool = False  # several workers printed at once
    copies: int = 1  # how many of them it stands for
    origin: tuple[str, str] = ("", "")  # the file, and the node's label in it
    index: int = 0  # among the errors of its file
    seen_at: int = 0  # in its file's count of other lines
    followed_by: int = 0  # other lines, for each node
    lines: list[str] = field(default_factory=list)
    size: int = 0
    keeps_lines: bool = True
    kept: str | None = None  # the traceback, once the lines are given up

    @property
    def traceback(self) -> str | None:
        if not self.lines:
            return self.kept
        return shorten("\n".join([*self.lines, ""]), TRACEBACK_LIMIT)

    @property
    def blames_a_peer(self) -> bool:
        return is_a_victims(self.message)

    @property
    def echoes_a_signal(self) -> bool:
        return bool(_OF_A_SIGNAL.match(self.message or ""))

    @property
    def waited_s(self) -> float | None:
        for pattern, unit in _WAITS.items():
            if found := pattern.search(self.message or ""):
                waited = int(found[1]) * unit
                return waited if waited < _LONGEST_WAIT_S else None
        return 0.0 if awaited_ranks(self.traceback) else None  # it says for whom, not how long

    @property
    def is_full(self) -> bool:
        return not self.keeps_lines or len(self.lines) >= _MOST_FRAME_LINES // 2

    def say(self, message: str) -> None:
        self.message = shorten(message, MESSAGE_LIMIT)

    def forget_lines(self) -> None:
        self.lines, self.size, self.keeps_lines = [], 0, False

    def add(self, text: str) -> None:
        if not self.keeps_lines:
            return
        self.lines.append(shorten(text, MESSAGE_LIMIT))
        self.size += len(self.lines[-1])
        while self.size > TRACEBACK_LIMIT or len(self.lines) > _MOST_FRAME_LINES:
            self.size -= len(self.lines.pop(len(self.lines) // 2))


def exception_in(text: str, after_a_frame: bool = False, alone: bool = False) -> str | None:
    """Return the message if this is a traceback's last line, and not another rank's output.

    `alone` says that no other rank's line can lie between the frames and this one.
    """
    found = _EXCEPTION.match(text)
    if not found:
        return None
    like_a_class = "." in found[0] or _CAMEL_CASE.match(found[1]) or (alone and text[0].isupper())
    if _USUAL_NAME.search(found[1]) or (after_a_frame and like_a_class):
        return text[found.start(1) :]
    return None


def untangled(text: str, begun: str | None) -> str | None:
    """Return the message in a line of several workers' pieces. `begun` is the one before it.

    Python writes an exception's module, name, colon and text one by one.
    """
    found = _NAME.search(text, 0, 120)
    pieces = found and re.fullmatch(r"[\w.:^ ]*", text[: found.start()]) and text[0] != " "
    if found and pieces and " " not in text[: found.start()].strip(": "):
        name = found[0]
    elif begun and (text.startswith(":") or begun.endswith(":") or ":" not in begun):
        name = begun.partition(":")[0]
    else:
        return None
    parts = (part.strip(":^ ") for part in text[:MESSAGE_LIMIT].split(name))
    said = next((part for part in parts if (part and not part.endswith(".")) or " " in part), "")
    said = said[: (said + said).find(said, 1)] if said else ""  # once, if it is there twice
    return f"{name}: {said}" if said else name
