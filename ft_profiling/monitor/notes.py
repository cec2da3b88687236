"""The rare things that a probed Python writes into its notes. Times come out as Unix time."""

import ast
import contextlib
from dataclasses import dataclass
from typing import Any, NamedTuple


@dataclass
class RaisedError:
    at: float
    message: str | None
    traceback: str | None


class Recovery(NamedTuple):
    """A return to training inside the process."""

    stepped_at: float
    steps_before: int
    began: float | None  # to join its peers or to load
    interrupted_at: float | None
    error: RaisedError | None
    parts: list[list[Any]]
    loaded: str | None  # the keys of those files
    same_state: bool
    carried_on: bool = False  # from its error, before it went back


class Notes:
    def __init__(self, path: str, epoch: float, spawned_at: float) -> None:
        self._path, self._epoch, self._spawned_at, self._offset = path, epoch, spawned_at, 0
        self.raised: RaisedError | None = None
        self.signals: list[tuple[float, int]] = []  # the last that it handled: when, and which
        self.unseen: str | None = None  # why it has no slot, though it should
        self.replica: tuple[str, str] | None = None  # its group's lighthouse, and its name there
        self.steps_to_a_turn = 0  # of the counted optimizer, for each of another's, if not 1
        self.exit_words: tuple[int, str] | None = None  # its count of steps, and sys.exit()'s text
        self.moments: dict[str, float | None] = {}
        self.parts: dict[int, list[Any]] = {}  # of initialization: a name, a start and an end
        self.recoveries: list[Recovery] = []  # that have yet to begin an attempt

    def read(self) -> None:
        with open(self._path, "rb") as notes:
            notes.seek(self._offset)
            for line in notes:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    with contextlib.suppress(SyntaxError, ValueError, KeyError):
                        self._take(ast.literal_eval(line.decode()))

    def _placed(self, at: Any) -> Any:
        return at and round(at + self._epoch, 6)

    def _recovery_in(self, note: dict[str, Any]) -> Recovery:
        placed, error = self._placed, note["error"]
        return Recovery(
            placed(note["recovered"]),
            note["index"],
            placed(note["began"]),
            placed(note["interrupted"]),
            error and RaisedError(placed(error[0]), *error[1:]),
            [[name, placed(start), placed(end)] for name, start, end in note["parts"]],
            note["keys"],
            note["same_state"],
            note["carried_on"],
        )

    def _take(self, note: dict[str, Any]) -> None:
        if "raised" in note:
            at = self._placed(note["raised"])
            self.raised = RaisedError(at, note["message"], note["traceback"])
        elif "signalled" in note:
            at = self._placed(note["signalled"])
            self.signals = [*self.signals[-7:], (at, note["number"])]
        elif "recovered" in note:
            self.recoveries.append(self._recovery_in(note))
        elif "lighthouse" in note:
            self.replica = note["lighthouse"], note["replica"]
        elif "interpreter" in note:
            self.parts[0] = ["interpreter", self._spawned_at, note["interpreter"] + self._epoch]
        elif "start" in note:
            self.parts[note["part"]] = [note["name"], note["start"] + self._epoch, None]
        elif "end" in note:
            self.parts[note["part"]][2] = note["end"] + self._epoch
        elif "steps_to_a_turn" in note:
            self.steps_to_a_turn = note["steps_to_a_turn"]
        elif "exits" in note:
            self.exit_words = note["steps"], note["exits"]
        elif "unseen" in note:
            self.unseen = note["unseen"]
        else:
            if "attached" in note:  # perhaps again, after an exec
                self.moments.clear()
            self.moments |= {name: self._placed(at) for name, at in note.items()}
