"""What the end of a log shows to one who does not know the trainer's format.

A training repeats itself. It finished if its count came to the total that the log states, or if a
whole round was followed by closing words that no earlier round had.
"""

import re
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, pairwise

from ft_profiling.sources.logs.run import AT_THE_END
from ft_profiling.sources.logs.training import UNLOGGED_END

_HEAD_KEPT, _TAIL_KEPT = 128 << 10, 2 << 20
_MOST_LINES = 20_000
_LINE_READ, _COUNTS_READ = 400, 3  # of its characters, and of the counts in them
_ROUNDS, _STEPS_OF_A_PATTERN = 3, 20  # the epochs, or the lines of steps, that make a pattern
_LAST_WORDS = 5  # lines
_AS_LONG = 0.97  # of the shortest round, since a timer may decide how often a line is printed

_LINE = re.compile(r"[^\r\n]+")
_COUNT = re.compile(
    r"(?<![a-z_/.-])(?:(?P<epoch>epoch)|(?:global_)?(?:step|iter|iteration)|batch(?=\W{1,4}\d+/))"
    r"[ :=#\[(]{0,8}(?P<n>\d{1,9})(?![\w%]|[.,]\d)(?: ?(?:/|of) {0,8}(?P<total>\d{1,9}))?"
)
_BAR = re.compile(r"(?:%\|[^|]*\| *|^ *(?=[\d/]+ (?:\[[=>.]+\]|━)))(\d{1,10})/(\d{1,10}) ")
_BAR_OF_EPOCHS = re.compile(r"\W*(?:training )?epochs?\W*100%\|")
_NUMBER = re.compile(r"[-+]?\d[\d.,:]*(?:e[-+]?\d+)?|[^\w]+")
_SETTING = r"(?<![\w./-])(?:--|[\w.]{1,30}\.)?"
_OF_ALL = r"(?:(?:n|nb|num|number of|max|maximum|total|train|training|optimization)\.?[ _-]?)"
_IS = r"(?: for training)?['\"]?[ .]{0,60}[=: ] {0,60}(\d{1,9})(?![\w%/-]|\.\d)"
_EPOCHS = re.compile(rf"{_SETTING}{_OF_ALL}{{0,2}}epochs{_IS}|\bfor (\d{{1,6}}) epochs\b")
_EPOCH = re.compile(rf"{_SETTING}(?:{_OF_ALL}epoch|epoch(?:_?nums?|(?=['\"]? *[=:]))){_IS}")
_STEPS = re.compile(rf"{_SETTING}{_OF_ALL}{{1,2}}(?:steps|iter(?:ation)?s?){_IS}")
_RESULT = re.compile(r"loss|acc|err|score|\bval|time|took|done|finish|complete|\bend|saved")
_WITHIN = re.compile(r"batch\W{1,4}\d|\d/\d.*\d/\d")
_LOSS = re.compile(r"loss\W{1,4}\d")
_ENDS = re.compile(
    r"\bfinal(?!iz|ly)|_final|\b(?:finish(?:ed)?|completed?|done|ended|took)\b"
    r"|\b(?:total|training)\b[\w ]{0,20}\btime\b|完成|结束"
)
_OF_A_PART = re.compile(
    r"(?:epoch|step|iter\w{0,5}|fold|stage|phase|round|trial|task)\W{0,3}\d|轮"
    r"|^(?!.*final).*(?:load|sav|checkpoint|ckpt|eval|valid|init|warm|compil|sampl|cach)"
)
_SUMS_UP = re.compile(
    rf"{_ENDS.pattern}|\b(?:best|test|testing|results?|saved|accuracy|perplexity|score)\b"
)
_STOPS_EARLY = re.compile(r"^(?!.*(?:count|\d ?(?:/|of|out of) ?\d)).*(?:early[ _-]?stop|早停)")
_TROUBLE = re.compile(r"\w(?:error|exception)\b|\berror\W+[a-z]|fail|abort|interrupt|\bnan\b")
_NOISE = re.compile(r"warn|nccl info")  # NCCL logs "Abort COMPLETE" at any exit
_STOPPED = {
    "SIGTERM": re.compile(r"(?:^|\] *)terminated$|\d terminated {2}.*(?:python|torchrun)"),
    "SIGINT": re.compile(r"keyboard ?interrupt|interrupted by (?:the )?user|^\^c"),
}
_GAVE_UP = re.compile(
    r"(?i)\b(?:(?P<stopped>(?:job|training) (?:has |was )?(?:been )?"
    r"(?:timed out|preempted|cancell?ed|interrupted)|(?:received|caught) (?:signal )?sigterm)"
    r"|(?<!no )error (?:occurred )?during training|training (?:failed|crashed|aborted)"
    r"|(?:nan loss|loss (?:is|became) nan)\b.{0,60}?\b(?:stop|halt|abort|exit|terminat)\w*"
    r"|(?:job|training|script)\b.{0,60}?\bexit(?:ed with)? (?:code|status)\W{1,3}[1-9]\d{0,2})\b"
    r"(?!\W{1,3}\d)[^\r\n]{0,300}"  # with a number, it is a result
)


class Ends:
    """Keeps the first and the last blocks of a log."""

    def __init__(self) -> None:
        self._head = b""
        self._tail: deque[bytes] = deque()
        self._size = 0

    def keep(self, blocks: Iterable[bytes]) -> Iterator[bytes]:
        for block in blocks:
            self._tail.append(block)
            self._size += len(block)
            while self._size > _TAIL_KEPT and len(self._tail) > 1:
                oldest = self._tail.popleft()
                self._size -= len(oldest)
                self._head += oldest[: _HEAD_KEPT - len(self._head)]
            yield block

    @property
    def last(self) -> bytes:
        return b"".join(list(self._tail)[-2:])

    def last_lines(self, count: int) -> "LastLines":
        tail = b"".join(self._tail)
        start = len(tail) - tail.endswith(b"\n")
        for _ in range(min(count, _MOST_LINES)):
            start = tail.rfind(b"\n", 0, max(0, start))
        parts = self._head + tail[: start + 1], tail[start + 1 :]
        return LastLines(*(part.decode(errors="replace") for part in parts))


@dataclass(slots=True)
class _Counter:
    """The lines that count in the same words, since the count last went back."""

    words: str
    of_epochs: bool
    total: int | None = None
    values: list[int] = field(default_factory=list)
    starts: list[int] = field(default_factory=list)  # the first line of each value
    sizes: list[int] = field(default_factory=list)  # and how many lines have it
    last: int = 0
    went_back: bool = False
    began_at_zero: bool = False

    def add(self, line: int, value: int, total: int | None) -> None:
        if self.values and (value < self.values[-1] or total != self.total):
            self.values, self.starts, self.sizes, self.went_back = [], [], [], True
        if self.values[-1:] != [value]:
            self.values.append(value)
            self.starts.append(line)
            self.sizes.append(0)
        self.sizes[-1] += 1
        self.began_at_zero |= value == 0
        self.last, self.total = line, total

    @property
    def stride(self) -> int:
        return self.values[-1] - self.values[-2] if len(self.values) > 1 else 1

    def left_of(self, total: int, from_zero: bool = False) -> int:
        from_zero = (from_zero or self.began_at_zero) and self.values[-1] < total
        return total - self.values[-1] - from_zero


class LastLines:
    """`text` follows the log's last error and launcher's start."""

    def __init__(self, before: str, text: str) -> None:
        self._as_written, text = text[-AT_THE_END * _LINE_READ :], text.lower()
        self._before, self._text = before.lower(), text
        self._last = re.split(r"[\r\n]", text[-4 * _LINE_READ :].rstrip("\r\n"))[-1]
        self._lines = list(deque(_without_redraws(text), _MOST_LINES))
        counters = sorted(_counters(self._lines), key=lambda it: it.last)
        epochs = next((it for it in reversed(counters) if it.of_epochs), None)
        steps = next((it for it in reversed(counters) if not it.of_epochs), None)
        if epochs and steps and steps.last < epochs.starts[0]:
            steps = None
        if epochs and steps and steps.starts[0] > epochs.last:
            epochs = epochs if steps.total or steps.went_back else None  # they are of later work
        self._epochs, self._steps = epochs, steps

    @property
    def stopped_by(self) -> str | None:
        """The signal that the shell or the script names last."""
        after = max((it.last + 1 for it in (self._epochs, self._steps) if it), default=0)
        lines = (*self._lines[after:][-_LAST_WORDS:], self._last)
        return next((name for name, it in _STOPPED.items() if any(map(it.search, lines))), None)

    @property
    def gave_up(self) -> re.Match[str] | None:
        """The script's own words that its training failed or, in the group `stopped`, was ended."""
        if self.trains and any(map(_GAVE_UP.search, self._closing[-AT_THE_END:])):
            return next(reversed(list(_GAVE_UP.finditer(self._as_written))), None)
        return None

    @property
    def open_bar(self) -> int | None:
        """The total of the bar that the log ends in, if it is short of that."""
        bar = _BAR.search(self._last)
        return int(bar[2]) if bar and int(bar[1]) + 1 < int(bar[2]) else None

    @property
    def stops_in_a_later_training(self) -> bool:
        """Whether the epochs began again and just stop, short of the total that they name."""
        epochs = self._epochs
        if not (epochs and epochs.went_back and epochs.total and self._epochs_left):
            return False
        last = self._lines[epochs.starts[-1] :]
        return not self._closing and not any(map(_STOPS_EARLY.match, last))

    @property
    def trains(self) -> bool:
        counting = (it for it in self._lines if _LOSS.search(it) and _COUNT.search(it))
        return len(list(islice(counting, _LAST_WORDS))) == _LAST_WORDS

    @property
    def finished(self) -> bool:
        closing = self._closing
        if self._steps_are_short() or any(map(_TROUBLE.search, closing)):
            return False
        if self._steps_ran_out() or any(map(_BAR_OF_EPOCHS.match, closing)):
            return True
        epochs, left = self._epochs, self._epochs_left
        words = set(closing).intersection(self._lines[-AT_THE_END:])
        said = any(_ENDS.search(it) and not _OF_A_PART.search(it) for it in words)
        if epochs and len(epochs.values) == 1:
            return left == 0 and (said or self._is_a_summary(epochs))
        if epochs and not self._is_whole(epochs):
            return False
        said = said or any(map(_STOPS_EARLY.match, words))
        return left == 0 or said or (self._may_end_anywhere() and any(map(_SUMS_UP.search, words)))

    def _may_end_anywhere(self) -> bool:
        """Say whether it has shown its pattern, and no total that it is short of."""
        if self._epochs:
            return len(self._epochs.values) >= _ROUNDS and self._epochs_left is None
        steps = self._steps
        return bool(steps and len(steps.values) >= _STEPS_OF_A_PATTERN and not self._planned(steps))

    def _steps_are_short(self) -> bool:
        epochs, steps = self._epochs, self._steps
        if not steps or not steps.total or steps.left_of(steps.total) <= 2 * steps.stride:
            return False
        # A count over all epochs may be far from a limit that the epochs reach first.
        return not epochs or steps.went_back or steps.last > epochs.last

    def _is_whole(self, epochs: _Counter) -> bool:
        """Say whether the last epoch printed as much as those before it."""
        usual = min(epochs.sizes[1:-1] or epochs.sizes[:1])  # the first may be cut off
        if "100%|" in self._lines[epochs.last] or self._is_a_summary(epochs):
            return True
        if usual > 1:
            return epochs.sizes[-1] >= _AS_LONG * usual
        shortest = min(b - a for a, b in pairwise(epochs.starts))
        return len(self._lines) - len(self._closing) - epochs.starts[-1] >= _AS_LONG * shortest

    def _is_a_summary(self, epochs: _Counter) -> bool:
        """Say whether its line comes once, after an epoch's steps."""
        steps, facts = self._steps, self._lines[epochs.last].partition("epoch")[2]
        if max(epochs.sizes) > 1 or (steps and steps.last > epochs.last and not steps.total):
            return False
        return bool(_RESULT.search(facts)) and not _WITHIN.search(facts)

    @cached_property
    def _epochs_left(self) -> int | None:
        if not (epochs := self._epochs):
            return None
        total = epochs.total or self._setting(_EPOCHS, epochs)
        if not total and not epochs.went_back:  # or `epoch: 5` may be an earlier training's count
            total = self._setting(_EPOCH, epochs)
        if not total or total < epochs.values[-1]:
            return None
        first_lines = list(islice(_without_redraws(self._before), _MOST_LINES))
        earlier = (it for it in _counters(first_lines) if it.words == epochs.words)
        return epochs.left_of(total, from_zero=any(it.began_at_zero for it in earlier))

    def _steps_ran_out(self) -> bool:
        """Totals in the steps' own lines are for trainer_lines.py, which knows them better."""
        steps = self._steps
        if not steps or steps.total or not (total := self._planned(steps)):
            return False
        return 0 <= steps.left_of(total) < max(1, min(steps.stride, UNLOGGED_END * total))

    def _planned(self, steps: _Counter) -> int | None:
        return steps.total or self._setting(_STEPS, steps)

    def _setting(self, pattern: re.Pattern[str], counter: _Counter) -> int | None:
        """Return the last that was printed before the count began."""
        begun = self._text.find(self._lines[counter.starts[0]])
        lines = (it[0] for it in _LINE.finditer(self._before + self._text[:begun]))
        named = (it for it in lines if "epoch" in it or "step" in it or "iter" in it)
        found = (pattern.search(it) for it in named if not _LOSS.search(it))
        numbers = [n for it in found if it and (n := int(it[it.lastindex or 0])) > 1]
        return numbers[-1] if numbers else None

    @cached_property
    def _closing(self) -> list[str]:
        """The lines after the training's last that are unlike all of its own."""
        lasts = [it.last for it in (self._epochs, self._steps) if it]
        lasts = lasts or [at for at, it in enumerate(self._lines) if _LOSS.search(it)][_ROUNDS:]
        if not lasts:
            return [it for it in self._lines if _BAR_OF_EPOCHS.match(it)]
        usual = set(map(_shape, self._lines[: max(lasts)]))
        after = self._lines[max(lasts) + 1 :]
        return [it for it in after if _shape(it) not in usual and not _NOISE.search(it)]


def _shape(text: str) -> str:
    return _NUMBER.sub("", text)


def _without_redraws(text: str) -> Iterator[str]:
    """Of a bar, only that it came to its end says something of the log's pattern."""
    drawn = None
    for line in (it[0] for it in _LINE.finditer(text)):
        bar = _BAR.search(line, 0, _LINE_READ) if "/" in line else None
        if bar is None:
            if line.strip():
                yield line[:_LINE_READ]
        elif (state := (line[: bar.start()].rstrip("0123456789 "), bar[1] == bar[2])) != drawn:
            drawn = state
            yield line[:_LINE_READ]


def _counters(lines: list[str]) -> Iterator[_Counter]:
    by_words: dict[str, _Counter] = {}
    for number, line in enumerate(lines):
        if "early" in line and _STOPS_EARLY.match(line) and not _LOSS.search(line):
            continue  # it is a closing word, though it names an epoch
        for it in islice(_COUNT.finditer(line), _COUNTS_READ):
            if "best" not in (words := _shape(line[: it.start("n")])):
                counter = by_words.setdefault(words, _Counter(words, bool(it["epoch"])))
                counter.add(number, int(it["n"]), int(it["total"]) if it["total"] else None)
    return (it for it in by_words.values() if len(it.values) > 1 or it.went_back or it.total)
