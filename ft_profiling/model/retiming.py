"""Every time that a history holds."""

from array import array
from collections.abc import Callable

from ft_profiling.model.history import NodeHistory


def convert_times(node: NodeHistory, convert: Callable[[float], float]) -> None:
    """Put every time in a history on another clock."""

    def move(fact: object, *names: str) -> None:
        for name in names:
            if (moment := getattr(fact, name)) is not None:
                setattr(fact, name, convert(moment))

    move(node, "started_at", "last_seen", "ended_at")
    for event in node.machine_events:
        move(event, "at")
    for span in node.spans:
        move(span, "start", "end")
    for attempt in node.attempts:
        move(attempt, "rendezvous_started", "rendezvous_completed")
        move(attempt, "start_started", "start_completed", "finished_at")
        for stop in attempt.stops:
            move(stop, "detected", "terminated")
        for failure in attempt.failures:
            move(failure, "at", "died_at")
        for stretch in (*attempt.saves, *attempt.side_work, *attempt.collections):
            move(stretch, "start", "end", "since")
        for window in attempt.splits:
            move(window, "start", "end")
        for stall in attempt.stalls:
            move(stall, "since", "seen_at")
            for state in stall.ranks:
                move(state, "last_step_at", "since")
        for init in filter(None, (attempt.slowest, *attempt.unfinished)):
            move(init, "first_step")
            init.times = array("d", map(convert, init.times))
        if attempt.steps:
            attempt.steps.times = array("d", map(convert, attempt.steps.times))
