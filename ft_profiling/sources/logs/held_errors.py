"""Workers' errors, held until the log shows whether they were fatal."""

from collections import Counter, deque
from dataclasses import dataclass, field

from ft_profiling.model.errors import InputError
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.worker_errors import LoggedError

MOST_ATTEMPTS = 100_000
TEXT_KEPT = 8 << 20
STEPS_KEPT = 100_000
JUST_BEFORE = 200  # lines of other output, for each node
_LONG_BEFORE = 5_000  # likewise, for an error that ended its process
_MOST_HELD = 20_000
_MOST_OF_A_NODE = 256
_MOST_WITH_FRAMES = 1_000


@dataclass
class MemoryBudget:
    """What bounds the memory that all the logs of one report may take."""

    attempts: int = MOST_ATTEMPTS
    text: int = TEXT_KEPT
    steps: int = STEPS_KEPT  # and saves
    _kept: dict[str, str] = field(default_factory=dict)

    def spend(self, file: str, attempts: int = 1) -> None:
        self.attempts -= attempts
        if self.attempts < 0:
            raise InputError(
                f"{file}: more than {MOST_ATTEMPTS:,} worker starts and failures, counted over "
                "all nodes, which is the limit; read the log in parts"
            )

    def keep(self, error: LoggedError) -> LoggedError:
        """Make the error fit to be held to the end."""
        error.message = self._text(error.message, fallback=200)
        error.kept = self._text(error.traceback)
        error.forget_lines()
        return error

    def _text(self, text: str | None, fallback: int = 0) -> str | None:
        if text is None or text in self._kept:
            return text and self._kept[text]
        self.text -= len(text.encode())
        return self._kept.setdefault(text, text) if self.text >= 0 else text[:fallback] or None


class HeldErrors:
    """The errors of one file, by the label of their node."""

    def __init__(self, file: str, budget: MemoryBudget) -> None:
        self.others = 0  # how many lines of other output there have been
        self.count = 0  # and how many errors
        self.labels: set[str] = set()
        self._file, self._budget = file, budget
        self._by_label: dict[str, list[LoggedError]] = {}
        self._with_frames: deque[LoggedError] = deque()
        self._held = 0

    def new(self, line: Line) -> LoggedError:
        if self._held >= _MOST_HELD:
            self._held -= len(self._by_label.pop(next(iter(self._by_label))))
        errors = self._by_label.setdefault(line.label, [])
        if len(errors) >= _MOST_OF_A_NODE:
            # The first that ended a process is likely the cause of a flood of others.
            first = errors[0]
            keep_first = first.uncaught and not first.spent and self._is_recent(first)
            del errors[1 if keep_first else 0]
            self._held -= 1
        self.count += 1
        error = LoggedError(line.rank, line.local_rank, origin=(self._file, line.label))
        error.index, error.seen_at = self.count, self.others
        errors.append(error)
        self._held += 1
        self._with_frames.append(error)
        if len(self._with_frames) > _MOST_WITH_FRAMES:
            self._with_frames.popleft().forget_lines()
        return error

    def lines_since(self, error: LoggedError) -> int:
        return (self.others - error.seen_at) // (len(self.labels) or 1)

    @property
    def unspent(self) -> list[LoggedError]:
        return [it for errors in self._by_label.values() for it in errors if not it.spent]

    def recent(self, label: str) -> list[LoggedError]:
        """Return the node's errors that could still explain a failure."""
        errors = self._by_label.get(label, [])
        kept = [error for error in errors if not error.spent and self._is_recent(error)]
        self._held -= len(errors) - len(kept)
        errors[:] = kept
        return [error for error in kept if error.message and not error.of_launcher]

    def claim(self, errors: list[LoggedError]) -> list[LoggedError]:
        """Put the errors down to a failure, so that they explain no later one."""
        _agree([error for error in errors if error.tangled and not error.blames_a_peer])
        for error in errors:
            error.spent, error.followed_by = True, self.lines_since(error)
        self._budget.spend(self._file, len(errors) // 4)
        return [self._budget.keep(error) for error in errors]

    def claim_all(self) -> list[LoggedError]:
        errors = [error for label in self._by_label for error in self.claim(self.recent(label))]
        # Those that are still being printed belong to what follows.
        self._by_label = {
            label: unfinished
            for label, held in self._by_label.items()
            if (unfinished := [error for error in held if not error.spent and not error.message])
        }
        self._held = sum(map(len, self._by_label.values()))
        return sorted(errors, key=lambda error: error.index)

    def _is_recent(self, error: LoggedError) -> bool:
        within = _LONG_BEFORE if error.uncaught else JUST_BEFORE
        return error.after_steps or self.lines_since(error) <= within


def _agree(tangled: list[LoggedError]) -> None:
    """Give errors that were printed at once the message that most of them came out with."""
    votes = Counter(error.message for error in reversed(tangled) if ": " in (error.message or ""))
    for message, _ in votes.most_common(1):
        for error in tangled:
            error.message = message
