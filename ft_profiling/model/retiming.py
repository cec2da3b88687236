"""Every time that a history holds."""

from array import array
from collections.abc import Callable
from copy import copy
from typing import Any

from ft_profiling.model.history import NodeHistory


def convert_times(
    node: NodeHistory, convert: Callable[[float], float], shared: bool = False
) -> None:
    """Put a history on another clock. Facts that are `shared` with its original are replaced."""

    def move(fact: Any, *names: str) -> Any:
        for name in names:
            if isinstance(moment := getattr(fact, name), array):
                setattr(fact, name, array("d", map(convert, moment)))
            elif moment is not None:
                setattr(fact, name, convert(moment))
        return fact

    def moved(facts: Any, *names: str) -> Any:
        return type(facts)(move(copy(fact) if shared else fact, *names) for fact in facts)

    move(node, "started_at", "last_seen", "ended_at")
    node.machine_events = moved(node.machine_events, "at")
    node.spans = moved(node.spans, "start", "end")
    if node.forgotten_step:
        node.forgotten_step = node.forgotten_step[0], convert(node.forgotten_step[1])
    of_a_way = "first_step", "times", "until"
    for attempt in node.attempts:
        move(attempt, "rendezvous_started", "rendezvous_completed")
        move(attempt, "start_started", "start_completed", "finished_at", "first_left_at")
        attempt.stops = moved(attempt.stops, "detected", "terminated")
        attempt.failures = moved(attempt.failures, "at", "died_at")
        for name in ("saves", "side_work", "collections"):
            setattr(attempt, name, moved(getattr(attempt, name), "start", "end", "since"))
        attempt.splits = moved(attempt.splits, "start", "end")
        attempt.stalls = moved(attempt.stalls, "since", "seen_at", "worked_until")
        for stall in attempt.stalls:
            stall.ranks = moved(stall.ranks, "last_step_at", "since")
        attempt.unfinished = moved(attempt.unfinished, *of_a_way)
        attempt.slowest = attempt.slowest and move(copy(attempt.slowest), *of_a_way)
        attempt.steps = attempt.steps and move(copy(attempt.steps), "times")
