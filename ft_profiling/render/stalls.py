"""What the log and `status` say while a job hangs."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from ft_profiling.analysis.blame.stacks import are_at_work, group_by_likeness, is_waiting, place_of
from ft_profiling.analysis.blame.stall_suspects import Suspects, suspects_among
from ft_profiling.model.history import RankState
from ft_profiling.model.quantities import duration
from ft_profiling.model.ranks import ranks_in_words
from ft_profiling.render.words import plain

_MOST_GROUPS = 6
_MOST_FRAMES = 8
_ABSENCES = {"stopped": "stopped", "silent": "not answering", "left": "leaving"}


def stall_text(states: Sequence[RankState], idle_s: float, world_size: int | None) -> str:
    """Describe a stall, given the ranks of all nodes."""
    if are_at_work(states):
        return work_text(states, idle_s)
    suspects = suspects_among(states, world_size)
    return _text(states, suspects, idle_s, suspect_in_words(suspects))


def work_text(states: Sequence[RankState], idle_s: float) -> str:
    at_work = next(state for state in states if state.moving or state.working)
    doing = _state_in_words(replace(at_work, waiting=False, comms=None, stack=None))
    return f"No step for {duration(idle_s)}, but the ranks are at work{plain(doing)}."


def stall_text_of_a_node(states: Sequence[RankState], idle_s: float, verdict: str) -> str:
    """Describe a stall by one node's ranks, which cannot show who is at fault."""
    if all(map(is_waiting, states)):
        ranks = ranks_in_words(state.rank for state in states)
        return f"Stall: no step for {duration(idle_s)}; waiting in a collective here: {ranks}."
    busy = suspects_among([state for state in states if not is_waiting(state)], None)
    return _text(states, Suspects(phase=busy.phase), idle_s, verdict)


def _text(states: Sequence[RankState], suspects: Suspects, idle_s: float, verdict: str) -> str:
    title = f"Stall in {plain(suspects.phase)}" if suspects.phase else "Stall"
    title = (
        f"{title}: no step for {duration(idle_s)}. {verdict}".rstrip() + " The job is left alone."
    )
    return "\n".join([title, *rank_states_in_words(states, suspects, _MOST_FRAMES)])


def suspect_in_words(suspects: Suspects) -> str:
    if not suspects.ranks:
        return "Nothing shows one rank to be behind."
    verb = "suspect is" if len(suspects.ranks) == 1 else "suspects are"
    return f"The {verb} {ranks_in_words(suspects.ranks)}." + (
        "" if suspects.certain else " That is not certain."
    )


def rank_states_in_words(
    states: Sequence[RankState], suspects: Suspects, frames: int
) -> Iterator[str]:
    """Yield why they are suspects, and where each group of ranks stands, the suspects first."""
    yield from (f"  Why: {plain(item.text)}" for item in suspects.evidence[:2])
    named = set(suspects.ranks)
    groups = sorted(group_by_likeness(states), key=lambda it: named.isdisjoint(s.rank for s in it))
    for group in groups[:_MOST_GROUPS]:
        line = (
            f"  {ranks_in_words(state.rank for state in group)}{plain(_state_in_words(group[0]))}"
        )
        yield f"{line}:" if frames else line
        for frame in (group[0].stack or "").split("\n")[-frames:] if frames else ():
            yield f"  {plain(frame)}"
    if len(groups) > _MOST_GROUPS:
        yield f"  ... and {len(groups) - _MOST_GROUPS} more stacks"


def _state_in_words(state: RankState) -> str:
    pending = state.comms.pending if state.comms else ()
    call = (pending[0].kind if pending else None) or state.call
    place = place_of(state)
    facts = [
        f"in {state.phase}" if state.phase else "",
        f"at {place}" if place else "",
        ("waiting" + (f" in {call}" if call else "")) if is_waiting(state) else "",
        _ABSENCES.get(state.absence or "", ""),
        f"after {state.error}" if state.error else "",
    ]
    return "".join(f", {fact}" for fact in facts if fact)
