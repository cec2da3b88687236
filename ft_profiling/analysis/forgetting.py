"""Drops from the nodes' histories what their job's settled rounds have summed up."""

import math
from array import array
from bisect import bisect_left
from collections.abc import Mapping

from ft_profiling.analysis.blame.hang_detection import USUAL_OF_STEPS, longest_pauses, longest_steps
from ft_profiling.analysis.fold import FoldState, JobFold
from ft_profiling.analysis.timeline.parts import between
from ft_profiling.analysis.timeline.resume_keys import loaded_at_first
from ft_profiling.model.history import Attempt, NodeHistory
from ft_profiling.worker.saved_files import DAMAGED, key_of

RECENT_WINDOWS = 3  # `status` shows them, also while the job restarts


def forget(job: JobFold, state: FoldState, originals: Mapping[str, NodeHistory]) -> None:
    """`job` was made from copies of `originals`, which are by source and on their own clocks."""
    *settled, following = job.timeline.downtimes[: len(state.rounds) - len(job.state.rounds) + 1]
    for attempt in (attempt for downtime in settled for attempt in downtime.transition.begun):
        node = originals[attempt.node.source]
        node.folded, node.clock_offset = attempt.ordinal + 1, attempt.node.clock_offset
        node.clock_error = 0.0 if node.clock_offset else attempt.node.clock_error
    for aligned in job.nodes if settled else ():
        node = originals[aligned.source]
        ahead = node.started_at - aligned.started_at
        _forget_rounds(node, following.start + ahead, node.source in state.running)
    for attempt in following.transition.running if state.begun.training else ():
        node = originals[attempt.node.source]
        index = attempt.ordinal - node.attempts[0].ordinal
        cut = state.begun.until + (node.started_at - attempt.node.started_at)
        node.attempts[index] = _from(node.attempts[index], cut)
    trainings = [state.begun.training, *(summary.training for summary in state.rounds)]
    made = [training.checkpoints for training in trainings if training]
    saved = [key for own in made for key in own.saved]
    saved += (key_of(DAMAGED, path) for own in made for path in own.cut.values() if path)
    originals[job.nodes[0].source].forgotten_saves = tuple(saved)


def _forget_rounds(node: NodeHistory, until: float, ended_next: bool) -> None:
    """Its last attempt among them stays. If the next cycle ends it, that needs to know how."""
    node.spans = [span for span in node.spans if span.end is None or span.end >= until]
    if not node.folded:
        return
    index = node.folded - 1 - node.attempts[0].ordinal
    dropped, last = node.attempts[:index], node.attempts[index]
    node.forgotten_loads = tuple(dict.fromkeys(loaded_at_first(node)))
    if steps := next((attempt.steps for attempt in reversed(dropped) if attempt.steps), None):
        node.forgotten_step = steps.numbers[-1], steps.times[-1]
    kept = _from(last, math.inf)
    kept.forgotten_pauses = longest_pauses([*dropped, kept])
    if ended_next:
        kept.splits, kept.stalls = last.splits[-RECENT_WINDOWS:], last.stalls[-1:]
    else:
        kept.failures = ()
    node.attempts[: index + 1] = [kept]
    node.resources = {cycle: used for cycle, used in node.resources.items() if cycle >= node.folded}


def _from(attempt: Attempt, moment: float) -> Attempt:
    """Of the earlier steps, a hang is judged by the first, the longest and the latest."""
    rest = between(attempt, moment, math.inf)
    rest.forgotten_pauses = longest_pauses([attempt])
    if steps := rest.steps:
        recent = range(max(0, bisect_left(steps.times, moment) - USUAL_OF_STEPS), len(steps.times))
        kept = sorted({0, *recent, *(n - back for _, n in longest_steps(steps) for back in (0, 1))})
        steps.numbers = array("q", [steps.numbers[n] for n in kept])
        steps.times = array("d", [steps.times[n] for n in kept])
        steps.long = steps.long and {n: steps.long[n] for n in steps.numbers if n in steps.long}
    return rest
