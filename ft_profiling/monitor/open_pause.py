"""A stretch without a step that still lasts, and what the ranks have been seen to do in it."""

from collections import deque

from ft_profiling.analysis.blame.stacks import are_at_work
from ft_profiling.model.history import RankState, Stall
from ft_profiling.monitor import rank_state

_MOVED_WITHIN_LOOKS = 3
_MOST_LOOKS = 60


class OpenPause:
    def __init__(self, since: float, noticed_at: float, stepped: bool) -> None:
        self.since, self.noticed_at, self.stepped = since, noticed_at, stepped
        self.looked_at = float("-inf")
        self.states: dict[int, RankState] = {}
        self.operations: dict[int, int] = {}
        self.phases: set[str] = set()
        self.steady: Stall | None = None  # the last look in which nobody had moved, or the first
        self.reporting = False
        self.reported_at: float | None = None
        self.logged = self.mentioned = False
        self.worked_until: float | None = None
        self.looks: deque[Stall] = deque(maxlen=_MOST_LOOKS)
        self._looks_since_a_move: dict[int, int] = {}

    def stall(self, at: float) -> Stall:
        reported = self.reported_at is not None
        states = [rank_state.shortened(state, reported) for _, state in sorted(self.states.items())]
        return Stall(self.since, at, reported, states, self.worked_until)

    def see(
        self,
        state: RankState,
        operations: int | None = None,
        busy: bool = False,
        moves: bool = False,
    ) -> None:
        """`busy` and `moves` say whether it used a CPU during the look, and its stack moved."""
        known, before = self.states.get(state.rank), self.operations.get(state.rank)
        state.moving = operations is not None and before is not None and operations != before
        still = known and not state.moving and rank_state.stands_still(known, state)
        state.since = known.since if known and still else self.looked_at
        looks = self._looks_since_a_move.get(state.rank, _MOVED_WITHIN_LOOKS) + 1
        self._looks_since_a_move[state.rank] = looks = (
            0 if moves or (known and not still) else looks
        )
        state.working = busy and looks < _MOVED_WITHIN_LOOKS and state.absence != "left"
        self.states[state.rank] = state
        if operations is not None:
            self.operations[state.rank] = operations

    @property
    def at_work(self) -> bool:
        return are_at_work(self.states.values(), self.stepped)

    def end_look(self) -> None:
        stall = self.stall(self.looked_at)
        self.looks.append(stall)
        if self.steady is None or all(state.since != self.looked_at for state in stall.ranks):
            self.steady = stall
        if self.at_work and 0 in self._looks_since_a_move.values():
            self.worked_until = self.looked_at

    def idle_s(self, now: float) -> float:
        """Before the first step only standing still counts: by a rank that waits, or by all."""
        if self.stepped:
            return now - (self.worked_until or self.since)
        waiting = [state.since or now for state in self.states.values() if state.waiting]
        everyone = (state.since or now for state in self.states.values())
        return now - min(waiting, default=max(everyone, default=now))
