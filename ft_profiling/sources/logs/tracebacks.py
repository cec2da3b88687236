"""What workers said as they died, held until a launcher's line shows whether it was fatal."""

import re
from collections import deque
from dataclasses import dataclass, field

from ft_profiling.analysis.signatures import recognise
from ft_profiling.model.events import MESSAGE_LIMIT, TRACEBACK_LIMIT, shorten
from ft_profiling.sources.logs.lines import Line

HEADER = "Traceback (most recent call last):"
JUST_BEFORE = 200  # lines of other output, from the same node
MOST_HELD = 20_000
_MOST_OF_A_NODE = 256
_MOST_WITH_FRAMES = 1_000
_MOST_FRAME_LINES = 400
_CHAINS = ("During handling of the above exception", "The above exception was the direct cause")
_HARMLESS = ("Exception ignored", "Exception in thread", "--- Logging error ---")
_SYNTAX_ERRORS = ("SyntaxError: ", "IndentationError: ", "TabError: ")
_EXCEPTION = re.compile(r"(?:[\w<>]{1,80}\.){0,12}(_?[A-Za-z]\w{0,80})(?::(?: |$)|$)")
_USUAL_NAME = re.compile(r"(?:Error|Exception|Interrupt|Exit|Iteration|Timeout|[a-z]error)$")
_CAMEL_CASE = re.compile(r"[A-Z]\w*[a-z][A-Z]")
_NATIVE = re.compile(
    r"what\(\): +(.+)|((?:Watchdog caught|Memory access fault|Fatal Python error:) .+)"
)
_LAUNCHER_FRAME = re.compile(r'distributed/(?:run|launcher/api)\.py"|fault_tolerance/launcher\.py"')
MARKERS = (b"Traceback", b"Error: ", b"what():", b"Watchdog", b"access fault", b"Python error")


@dataclass(slots=True, eq=False)
class LoggedError:
    rank: int | None
    local_rank: int | None
    message: str | None = None
    lines: list[str] = field(default_factory=list)
    native: bool = False  # not a Python exception
    of_launcher: bool = False
    spent: bool = False  # harmless, or already put down to a failure
    seen_at: int = 0  # in its node's count of other lines
    size: int = 0

    @property
    def traceback(self) -> str | None:
        return shorten("\n".join([*self.lines, ""]), TRACEBACK_LIMIT) if self.lines else None

    @property
    def blames_a_peer(self) -> bool:
        signature = recognise(self.message)
        return signature is not None and signature.victim

    def add(self, text: str) -> None:
        self.lines.append(shorten(text, MESSAGE_LIMIT))
        self.size += len(self.lines[-1])
        while self.size > TRACEBACK_LIMIT or len(self.lines) > _MOST_FRAME_LINES:
            self.size -= len(self.lines.pop(len(self.lines) // 2))


def names_an_exception(text: str, after_a_frame: bool = False) -> bool:
    """Say whether this is a traceback's last line, and not another rank's output."""
    found = _EXCEPTION.match(text)
    if not found:
        return False
    unusual = "." in found[0] or _CAMEL_CASE.match(found[1])
    return bool(_USUAL_NAME.search(found[1]) or (after_a_frame and unusual))


@dataclass(slots=True)
class _OpenTraceback:
    """One worker's traceback in progress, or all of a node's where lines name no rank."""

    error: LoggedError
    column: int = 0  # the width of a prefix that we do not know
    in_frames: bool = True
    chained: bool = False
    last_was_a_frame: bool = False


@dataclass(slots=True)
class _NodeOutput:
    errors: list[LoggedError] = field(default_factory=list)
    by_worker: dict[tuple[int | None, int | None], _OpenTraceback] = field(default_factory=dict)
    others: int = 0


class Tracebacks:
    def __init__(self) -> None:
        self._nodes: dict[str, _NodeOutput] = {}
        self._with_frames: deque[LoggedError] = deque()
        self._held = 0
        self._harmless: Line | None = None

    def __bool__(self) -> bool:
        return bool(self._nodes)

    def recent(self, label: str) -> list[LoggedError]:
        node = self._nodes.get(label)
        errors = node.errors if node else []
        return [e for e in errors if e.message and not e.spent and not e.of_launcher]

    def interrupt(self, label: str) -> None:
        """Close finished tracebacks, since nothing after a launcher's line continues them."""
        if node := self._nodes.get(label):
            node.by_worker = {key: v for key, v in node.by_worker.items() if v.in_frames}

    def add(self, line: Line) -> LoggedError | None:
        """Returns the launcher's own error, if this line completes one."""
        node, text = self._nodes.get(line.label), line.text
        current = node.by_worker.get((line.rank, line.local_rank)) if node else None
        if text.endswith(HEADER):
            self._begin(line, current)
        elif node and current and _continues(current, line):
            current.error.seen_at = node.others
            if current.error.of_launcher and not current.in_frames:
                return current.error
        elif text.startswith(_HARMLESS):
            self._harmless = line
        elif text.startswith(_SYNTAX_ERRORS):  # in the script itself, it has no header
            self._hold(line).message = shorten(text, MESSAGE_LIMIT)
        elif native := _NATIVE.search(text):
            error = self._hold(line)
            error.message, error.native = shorten(native[1] or native[2], MESSAGE_LIMIT), True
        elif node and not line.overwritten:
            node.others += 1
            if node.others - node.errors[0].seen_at > JUST_BEFORE:
                self._forget(line.label, node.errors[0])
        return None

    def _begin(self, line: Line, current: _OpenTraceback | None) -> None:
        if current and (current.chained or line.text.startswith("Original ")):
            current.in_frames, current.chained = True, False
        else:
            current = _OpenTraceback(self._hold(line), len(line.text) - len(HEADER))
            self._nodes[line.label].by_worker[line.rank, line.local_rank] = current
            if self._harmless and self._harmless.label == line.label:
                current.error.spent, self._harmless = True, None
            self._with_frames.append(current.error)
            if len(self._with_frames) > _MOST_WITH_FRAMES:
                oldest = self._with_frames.popleft()
                oldest.lines, oldest.size = [], 0
        current.error.add(HEADER)

    def _hold(self, line: Line) -> LoggedError:
        if self._held >= MOST_HELD:
            label = next(iter(self._nodes))
            self._forget(label, self._nodes[label].errors[0])
        node = self._nodes.setdefault(line.label, _NodeOutput())
        if len(node.errors) >= _MOST_OF_A_NODE:
            first, second = node.errors[:2]
            # The first that blames no peer is likely the cause of a flood of those that do.
            self._forget(line.label, second if second.blames_a_peer and not first.spent else first)
        node.errors.append(LoggedError(line.rank, line.local_rank, seen_at=node.others))
        self._held += 1
        return node.errors[-1]

    def _forget(self, label: str, error: LoggedError) -> None:
        node, key = self._nodes[label], (error.rank, error.local_rank)
        node.errors.remove(error)
        self._held -= 1
        if key in node.by_worker and node.by_worker[key].error is error:
            del node.by_worker[key]
        if not node.errors:
            del self._nodes[label]


def _continues(current: _OpenTraceback, line: Line) -> bool:
    error, text = current.error, line.text
    if current.column and len(error.lines) == 1 and not text.startswith("  File ", current.column):
        current.column = 0  # the header only followed on from a progress bar
    text = text[current.column :]
    if current.in_frames:
        return _within_frames(current, text)
    if text.startswith(_CHAINS):
        current.chained = True
        error.add(f"\n{text}\n")
        return True
    if line.rank is not None and text[:1] != "[" and len(error.lines) < _MOST_FRAME_LINES // 2:
        error.add(text)  # torch puts the rank before each line of a message
    return False


def _within_frames(current: _OpenTraceback, text: str) -> bool:
    error, after_a_frame = current.error, current.last_was_a_frame
    current.last_was_a_frame = text.startswith(("  File ", "    ", "  [Previous line"))
    if current.last_was_a_frame:
        error.of_launcher = error.of_launcher or bool(_LAUNCHER_FRAME.search(text))
    elif names_an_exception(text, after_a_frame):
        current.in_frames = False
        qualified, colon, said = text.partition(":")
        error.message = shorten(qualified.rpartition(".")[2] + colon + said, MESSAGE_LIMIT)
    else:
        return False
    error.add(text)
    return True
