"""Puts tracebacks together from their lines, which those of other workers may lie between."""

import re
from dataclasses import dataclass

from ft_profiling.sources.logs.held_errors import HeldErrors
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.worker_errors import LoggedError, exception_in, untangled

HEADER = "Traceback (most recent call last):"
MARKERS = (b"Traceback (most", b' File "', b"Exception ignored", b"Exception in ", b"Logging error")
_GIVEN_UP_AFTER = 50  # other lines without one of its own
_MOST_OPEN = 20_000
_CHAINS = ("During handling of the above exception", "The above exception was the direct cause")
_HARMLESS = ("Exception ignored", "Exception in thread", "--- Logging error ---")
_SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")
# As a DataLoader and a distributed checkpoint repeat another process's traceback.
_NESTED = re.compile(r"Original Traceback|\): \(RANK \d")
_TORCHS = re.compile(r"\[?[VIWEF]\d{3,4} ")
_FRAME = re.compile(r' {1,8}File "')
_OUTERMOST = re.compile(r"in (?:<module>|_run_module_as_main|_bootstrap$)")
_LAUNCHER_FRAME = re.compile(r'distributed/(?:run|launcher/api)\.py"|fault_tolerance/launcher\.py"')
_RICH_HEADER = re.compile(r"[╭┌+][─-]+ Traceback \(most recent call last\) [─-]+[╮┐+]$")
_RICH_FRAME = re.compile(r"[│|] (\S+):(\d+) in (\S+)")
_RICH_BOX = tuple("│|╰└+")
_BREAKS_OFF = "The log ends within a traceback."
_NCCLS_REASON = "Last error:"
# The further lines of NCCL's, HCCL's, JAX's and Ray's errors.
_DETAIL = re.compile(
    r"nccl\w+Error: |Last error:|Cuda failure|Duplicate GPU|EI\d{4}: |/job:\w+/replica:"
    r"|\t(?:class_name|actor_id|pid|name|namespace|ip): |The actor is dead because"
)

_Key = tuple[str, int | None, int | None, str]


@dataclass(slots=True)
class _OpenTraceback:
    """One worker's traceback in progress, or all of a node's where lines name no worker."""

    error: LoggedError
    column: int = 0  # the width of a prefix that we do not know
    unfinished: int = 1  # how many have begun and not reached their exception
    frames: int = 0
    headless: bool = False  # as a syntax error's is, or one whose beginning was cut off
    chained: bool = False  # the next header is its own
    superseded: bool = False  # and its message will give way to a later one
    last_was_a_frame: bool = False
    goes_on: bool = False  # its message does, on the next line
    box_width: int = 0  # of rich's box, at which it wraps the message


class Tracebacks:
    def __init__(self, held: HeldErrors) -> None:
        self._held = held
        self._open: dict[_Key, _OpenTraceback] = {}
        self._harmless: tuple[str, int] | None = None  # where a line said that the next one is
        self._ranks_on_all_lines = False

    def add(self, line: Line) -> LoggedError | None:
        """Return the error that the line belongs to, or None if it is other output."""
        text, current = line.text, self._current(line)
        if HEADER in text:
            current = self._header(line, current)
        elif text.endswith(("╮", "┐", "-+")) and (box := _RICH_HEADER.search(text)):
            current = self._header(line._replace(text=HEADER), current)
            current.box_width = len(box[0])
        elif current and self._continues(current, line):
            pass
        elif _FRAME.match(text):
            current = self._begin(line, headless=True)
            _frame(current, text)
        else:
            if text.startswith(_HARMLESS):
                self._harmless = line.label, self._held.others
            elif line.rank is not None and not self._held.count and not _TORCHS.match(text):
                self._ranks_on_all_lines = True
            return None
        current.error.seen_at = self._held.others
        return current.error

    def completed(self, line: Line) -> bool:
        """Say whether the line, which has just been added, was its traceback's exception."""
        current = self._open.get(_key(line))
        return current is not None and not current.unfinished and not current.chained

    def error_of(self, line: Line) -> LoggedError | None:
        current = self._current(line)
        return current.error if current else None

    def frames(self, line: Line) -> str:
        """Return the unfinished traceback that this line would continue."""
        current = self._current(line)
        return "\n".join(current.error.lines) if current and current.unfinished else ""

    def discard(self, line: Line) -> None:
        """End the line's traceback: it only passes on what a worker did."""
        current = self._open.pop(_key(line), None)
        if current and current.unfinished and (current.chained or not current.error.tangled):
            current.error.spent = True

    def reaches_the_top(self, line: Line) -> None:
        """Note that nothing has caught the line's traceback, if it is the driver's."""
        if current := self._current(line):
            current.error.uncaught = current.error.uncaught or not line.actor

    def interrupt(self, line: Line) -> None:
        """Close a finished traceback, since nothing after a launcher's line continues it."""
        key = line.label, None, None, ""
        current = self._open.get(key)
        if current and current.error.message and (current.error.tangled or not current.unfinished):
            del self._open[key]

    def log_ends(self) -> None:
        """Take a traceback in which the log breaks off as an error, if it shows no other."""
        errors = [it.error for it in self._open.values() if it.frames and not it.headless]
        recent = [e for e in errors if not e.spent and not self._held.lines_since(e)]
        if not any(error.message or error.of_launcher for error in recent):
            for error in recent[-1:]:
                error.say(_BREAKS_OFF)
                error.uncaught = True
                error.forget_lines()  # whose last is not where it was raised

    def launcher_was_cut_short(self, label: str) -> bool:
        current = self._open.get((label, None, None, ""))
        return current is not None and current.error.of_launcher and current.unfinished > 0

    def _current(self, line: Line) -> _OpenTraceback | None:
        current = self._open.get(_key(line))
        if current and self._held.lines_since(current.error) > _GIVEN_UP_AFTER:
            del self._open[_key(line)]
            return None
        return current

    def _header(self, line: Line, current: _OpenTraceback | None) -> _OpenTraceback:
        count = line.text.count(HEADER)
        begun = current is not None and not current.headless and not self._was_cut_short(current)
        if current and begun and (current.chained or _NESTED.search(line.text)):
            current.unfinished, current.chained, current.frames = current.unfinished + 1, False, 0
        elif current and begun and current.unfinished and _may_be_several(line):
            current.unfinished += count
            current.error.tangled = True
        else:
            current = self._begin(line)
            current.column = line.text.index(HEADER)
            current.unfinished, current.error.tangled = count, count > 1
            # torch puts the rank before an exception only when nothing has caught it.
            torchs = line.local_rank is not None or not self._ranks_on_all_lines
            current.error.uncaught = line.rank is not None and torchs and not current.column
            current.error.spent = not current.error.uncaught and self._was_called_harmless(line)
        current.error.add(HEADER)
        return current

    def _was_cut_short(self, current: _OpenTraceback) -> bool:
        """A harmless one that other output has followed must not swallow the next."""
        stale = current.error.spent and self._held.lines_since(current.error) > 0
        return stale and not current.chained

    def _was_called_harmless(self, line: Line) -> bool:
        if self._harmless is None or self._harmless[0] != line.label:
            return False
        (_, then), self._harmless = self._harmless, None
        return self._held.others - then <= _GIVEN_UP_AFTER

    def _begin(self, line: Line, headless: bool = False) -> _OpenTraceback:
        if len(self._open) >= _MOST_OPEN:
            del self._open[next(iter(self._open))]
        current = self._open[_key(line)] = _OpenTraceback(self._held.new(line), headless=headless)
        return current

    def _continues(self, current: _OpenTraceback, line: Line) -> bool:
        error, text = current.error, line.text
        if current.column and not current.frames and not _FRAME.match(text, current.column):
            current.column = 0  # the header only followed on from a progress bar
        text = text[current.column :]
        if not text:
            return True
        if text.startswith(_CHAINS):
            current.chained = current.superseded = True
            error.add(f"\n{text}\n")
            return True
        if current.unfinished:
            return _frame(current, text) or self._exception(current, line, text)
        return _after_the_exception(current, line, text)

    def _exception(self, current: _OpenTraceback, line: Line, text: str) -> bool:
        error = current.error
        message = exception_in(text, current.last_was_a_frame, alone=line.rank is not None)
        if error.tangled or (current.headless and text.lstrip(": ").startswith(_SYNTAX_ERRORS)):
            message = untangled(text, error.message) or message
        current.last_was_a_frame = False
        if message is None:
            return False
        if error.tangled and error.message and not error.of_launcher:
            earlier, error = error, self._held.new(line)
            earlier.copies, earlier.spent = 1, earlier.spent or current.superseded
            error.tangled, error.uncaught, current.error = True, earlier.uncaught, error
        error.say(message)
        error.add(text)
        current.superseded = False
        error.uncaught = error.uncaught or message.startswith(_SYNTAX_ERRORS)
        error.copies = current.unfinished
        current.unfinished -= not error.tangled or ": " in message
        current.goes_on = _goes_on(current, text)
        return True


def listed_in(line: Line) -> list[Line]:
    """Return the lines of a traceback that was printed as the list of `format_exception`."""
    if (start := line.text.find(f"['{HEADER}\\n")) < 0:
        return []
    text = re.sub(r"""\\n['"](?:, ['"]|\].*)""", r"\\n", line.text[start + 2 :])
    return [line._replace(text=part.replace("\\'", "'")) for part in text.split("\\n") if part]


def _key(line: Line) -> _Key:
    return line.label, line.rank, line.local_rank, line.actor


def _may_be_several(line: Line) -> bool:
    return line.rank is None and line.local_rank is None and not line.actor


def _frame(current: _OpenTraceback, text: str) -> bool:
    """Take in a line of the frames, and say whether it was one."""
    error = current.error
    if current.box_width and text.startswith(_RICH_BOX):
        current.last_was_a_frame = True
        if not (found := _RICH_FRAME.match(text)):
            return True
        text = f'  File "{found[1]}", line {found[2]}, in {found[3]}'
    elif not text.startswith((" File ", "  File ", "    ", "  [Previous line")):
        return False
    if 'File "' in text:
        if not current.frames and not current.column and _OUTERMOST.search(text):
            error.uncaught = True
        error.of_launcher = error.of_launcher or bool(_LAUNCHER_FRAME.search(text))
        current.frames += 1
    current.last_was_a_frame = True
    error.add(text)
    return True


def _goes_on(current: _OpenTraceback, text: str) -> bool:
    wrapped = current.box_width and len(text) > current.box_width - 20
    return bool(wrapped) or (text.endswith(":") and not current.error.of_launcher)


def _after_the_exception(current: _OpenTraceback, line: Line, text: str) -> bool:
    error = current.error
    ours = line.rank is not None and text[0] != "["  # torch puts the rank before each line
    if current.goes_on and not _FRAME.match(text) and (ours or _may_be_several(line)):
        error.say(f"{error.message} {text.strip()}")
        current.goes_on = bool(current.box_width) and _goes_on(current, text)
    elif text.startswith(": ") and ":" not in (error.message or ":"):
        error.say(f"{error.message}{text}")  # srun labels each piece that Python writes
    elif not ours and not _DETAIL.match(text):
        return False
    elif text == _NCCLS_REASON:
        error.say(f"{error.message} {text}")
        current.goes_on = True
    if error.is_full:
        return False
    error.add(text)
    return True
