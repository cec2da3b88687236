"""What the log says while a job hangs."""

from collections.abc import Sequence

from ft_profiling.analysis.blame import hangs
from ft_profiling.model.history import RankState
from ft_profiling.render.words import duration, plain, ranks_in_words

_MOST_GROUPS = 6
_MOST_FRAMES = 8


def stall_line(states: Sequence[RankState], idle_s: float) -> str:
    ranks = ranks_in_words(state.rank for state in states)
    return f"Stall: no step for {duration(idle_s)}; waiting in a collective here: {ranks}."


def stall_text(states: Sequence[RankState], idle_s: float) -> str:
    behind = hangs.suspects(states)
    phase = hangs.stall_name(behind or states)
    title = f"Stall in {plain(phase)}" if phase else "Stall"
    if behind:
        suspect = f"The suspect is {ranks_in_words(state.rank for state in behind)}."
    else:
        suspect = "Nothing shows one rank to be behind."
    lines = [f"{title}: no step for {duration(idle_s)}. {suspect} The job is left alone."]
    groups = sorted(hangs.group_by_likeness(states), key=lambda group: group[0] not in behind)
    for group in groups[:_MOST_GROUPS]:
        lines.append(f"  {ranks_in_words(state.rank for state in group)}{_standing(group[0])}:")
        frames = (group[0].stack or "").split("\n")[-_MOST_FRAMES:]
        lines += [f"  {plain(frame)}" for frame in frames]
    if len(groups) > _MOST_GROUPS:
        lines.append(f"  ... and {len(groups) - _MOST_GROUPS} more stacks")
    return "\n".join(lines)


def _standing(state: RankState) -> str:
    facts = [
        f"in {plain(state.phase)}" if state.phase else "",
        "" if state.collectives is None else f"at collective {state.collectives}",
        "waiting" if hangs.is_waiting(state) else "",
    ]
    return "".join(f", {fact}" for fact in facts if fact)
