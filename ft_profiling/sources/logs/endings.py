"""How a launch ended, where more than its agents tell of it: the scheduler, a stall, a wait."""

import math
import re
from collections.abc import Iterator, Sequence

from ft_profiling.analysis.signatures import blames_a_peer, recognise
from ft_profiling.model.history import Failure, Observation
from ft_profiling.sources.logs.agent import LoggedAgent
from ft_profiling.sources.logs.blame import AFTER_ALL_ERRORS, MAYBE_HANDLED
from ft_profiling.sources.logs.run import Run
from ft_profiling.sources.verdicts import NOTICED_WITHIN_S

_LOST_A_CHILD = re.compile(r"abruptly|unexpectedly|killed by signal|SIGKILL|has died")
_WORTH_SAYING_S = 60.0
_UNSEEN_KILL = "Slurm counted an OOM kill, but the log does not show of which process, or when."
_BY_STACKS = "the rank is the one that the stall's line suspects."


def outside_failures(run: Run, failures: Sequence[Failure], at: float) -> Iterator[Failure]:
    """Yield those that are no worker's word, and add what Slurm saw to the others."""
    own = [it for it in failures if it.type != "interrupted" and not blames_a_peer(it)]
    if text := run.slurm.out_of_memory:
        seen = (Observation(text, "out_of_memory"),)
        killed = [failure for failure in failures if _was_killed(failure)]
        for failure in killed:
            failure.observations = seen
        if not killed and not own:
            yield Failure(
                "signal", at, False, signal="SIGKILL", observations=seen, doubt=_UNSEEN_KILL
            )
            return
    if run.stall and run.stall.seconds > 0 and all(it.type == "interrupted" for it in failures):
        message = f"No step completed in its last {run.stall.seconds:.0f} s."
        hang = Failure("hang", at, rank=run.stall.rank, message=message, waited_s=run.stall.seconds)
        hang.doubt = None if hang.rank is None else _BY_STACKS
        yield hang


def add_broken_link(failures: Sequence[Failure], run: Run) -> None:
    """NCCL only warns of a link that fails. The ranks that use it time out much later."""
    for failure in failures if run.broken_link else ():
        if blames_a_peer(failure):
            failure.observations += (Observation(run.broken_link or ""),)


def lost_its_peers(agent: LoggedAgent, reported_at: float) -> float:
    """Return when its ranks missed a node that Slurm went on to report, or else `reported_at`.

    Their launcher's tries to start them again without that node were no restarts.
    """
    attempts, latest = agent.node.attempts, agent.run.trainings[-1:]
    stepped_at = max((span[1] for it in latest if (span := it.span)), default=-math.inf)
    lost_at = reported_at
    for attempt in reversed(attempts[:]):
        own = [it for it in attempt.failures if it.type != "interrupted"]
        at = min((failure.at for failure in own), default=lost_at)
        if not all(map(blames_a_peer, own)) or at < max(reported_at - NOTICED_WITHIN_S, stepped_at):
            break
        if own:
            lost_at = at
            del attempts[attempt.ordinal + 1 :]
    return lost_at


def _was_killed(failure: Failure) -> bool:
    by_signal = failure.signal == "SIGKILL" or failure.exit_code == 137
    return by_signal or bool(_LOST_A_CHILD.search(failure.message or ""))


def interruption(run: Run, at: float) -> Failure:
    failure = Failure("interrupted", at, order=2 * AFTER_ALL_ERRORS)
    explain(failure, run)
    return failure


def explain(failure: Failure, run: Run) -> None:
    """Give an interruption the scheduler's words."""
    if cancel := run.cancel:
        failure.message, failure.reason, failure.scheduler = cancel.text, cancel.reason, "slurm"
        failure.signal = failure.signal or cancel.signal


def time_outlived_errors(failures: Sequence[Failure], start: float | None, run: Run) -> None:
    """Time the errors that the job outlived, until something stopped it. They have no time."""
    errors = [it for it in failures if it.message and it.type in ("exception", "exit")]
    for failure in errors:
        if failure.rank is None:
            failure.doubt = failure.doubt or MAYBE_HANDLED
        signature = recognise(failure.message, failure.traceback)
        if start is not None and signature and signature.at_start:
            failure.at, failure.timed = min(start, failure.at), True
            run.notes["outlived"] = (
                "The error has no time, but is of a kind that comes before the first step. "
                "So all the time until the job was stopped counts as lost."
            )
        elif start is not None and failure.at - start > _WORTH_SAYING_S:
            run.notes.setdefault(
                "outlived",
                "The error has no time, and the job ran on until it was stopped. "
                f"So up to {(failure.at - start) / 60:,.0f} min more may have been lost.",
            )
