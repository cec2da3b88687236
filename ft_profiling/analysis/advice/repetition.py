"""Whether a job's latest failure would come again. The verdict and the advice both ask here."""

import re
from typing import NamedTuple

from ft_profiling.analysis import thresholds
from ft_profiling.analysis.advice.facts import JobFacts
from ft_profiling.analysis.recurrence import OF_THE_PROGRAM, error_of
from ft_profiling.analysis.signatures import recognise
from ft_profiling.analysis.time.rounds import Round
from ft_profiling.analysis.time.runs import Position, TrainingRun
from ft_profiling.model.report import Cause

OF_WORKERS = ("exception", "signal", "exit", "hang")

_NEAR_STEPS, _NEAR_SHARE = 2, 0.05  # of the steps since the resume: a loss diverges by degrees
# How likely a failure that may strike at any step can be to fall as near to the others. One with
# no words, such as a SIGKILL, has nothing else to show that it is the same.
_CHANCE_WITH_WORDS, _CHANCE_WITHOUT = 0.5, 0.1
_LAUNCHES = 3  # restarts come within seconds on the same nodes, so they prove less

NOT_RUNNABLE = re.compile(
    r"^(Syntax|Indentation|Tab|Name)Error\b"
    r"|: error: (unrecognized arguments|the following arguments|argument |ambiguous|one of the)"
)
NOT_INSTALLED = re.compile(r"^(Import|ModuleNotFound)Error\b|No module named|can't open file")
# One node can lack these, or have them broken, while the others are sound.
_OF_A_MACHINE = re.compile(
    r"(?i)\b(cuda|gpus?|hip|nvidia|driver|nccl)\b|device ordinal|lib(cuda|nvidia)"
)
_OF_ITS_FILES = re.compile(r"\[Errno \d|No such file|cannot open shared|FileNotFound")
# A server that is down, and the caches that ranks race to fill.
_MAY_PASS = re.compile(
    r"(?i)http(?!s?://)|for url|server error|connection|unavailable|too many requests"
    r"|transformers_modules|torchinductor|torch_extensions|/\.triton|__triton"
)


class Repetition(NamedTuple):
    since: float | None  # when the first of them began, if the job has got no further since
    how: str  # as in "the job failed ..."
    certain: bool  # it would fail so again


class _Failed(NamedTuple):
    summary: Round
    cause: Cause
    run: TrainingRun | None  # that it ended
    brief: bool  # its attempt cannot have got far unseen

    @property
    def steps_made(self) -> int | None:
        own = self.summary.teardown.step
        return None if own is None else own - (self.run.beginning.step if self.run else 0)


def repetition(facts: JobFacts) -> Repetition | None:
    failures = [_failed(facts, cycle.index, cause) for cycle, cause in facts.failures]
    if len(failures) < 2 or facts.report.job.outcome == "succeeded":
        return None
    last = failures[-1]
    cause, stale = last.cause, last.summary.teardown.on_stale_keys
    if cause.type not in OF_WORKERS or cause.category == "hardware" or stale:
        return None
    if _got_further(facts, last):
        return None
    streak = _at_the_same_place(failures)
    # Without a step or a message, two deaths have little in common.
    if len(streak) >= (2 if last.steps_made is not None or cause.type == "exception" else 3):
        return Repetition(streak[0].summary.start, _how(streak), _is_certain(facts, streak))
    errors = {error_of(failure.cause) for failure in failures}
    if len(failures) >= 3 and cause.type == "exception" and len(errors) == 1 and last.brief:
        return Repetition(None, f"{len(failures)} times with the same error", False)
    return None


def cannot_run(facts: JobFacts, cause: Cause) -> bool:
    """Whether one failure is enough to show that the program is wrong as it stands."""
    message, seen = cause.message or "", cause.certain or len(cause.ranks) > 1
    if not seen or cause.category != "user_code" or facts.breakdown.runs:
        return False
    wrong = NOT_RUNNABLE.search(message) or NOT_INSTALLED.search(message)
    return bool(wrong) and not _OF_A_MACHINE.search(message) and not may_pass(cause)


def _failed(facts: JobFacts, index: int, cause: Cause) -> _Failed:
    summary, before = facts.rounds[index], facts.rounds[index - 1]
    run = facts.breakdown.run_after.get(before)
    watched = run is not None or not before.may_have_trained
    soon = summary.start - before.end < thresholds.LASTING_ATTEMPT_S
    return _Failed(summary, cause, run, soon or (watched and "steps" not in facts.job.unobserved))


def _got_further(facts: JobFacts, last: _Failed) -> bool:
    later = facts.rounds[last.summary.cycle.index :]
    if "steps" in facts.job.unobserved:
        return last.summary.cycle.kind != "final"
    for run in filter(None, map(facts.breakdown.run_after.get, later)):
        reached, failed_at = Position(run, run.progress.last).number, last.cause.step
        if reached is None or failed_at is None:
            reached, failed_at = run.progress.last - run.beginning.step, last.steps_made or 0
        if reached > failed_at or (last.cause.step is None and run.checkpoints):
            return True
    return False


def _at_the_same_place(failures: list[_Failed]) -> list[_Failed]:
    first = len(failures) - 1
    while first and _comes_again(failures[first - 1], failures[first], failures[-1]):
        first -= 1
    return failures[first:]


def _comes_again(earlier: _Failed, later: _Failed, last: _Failed) -> bool:
    if earlier.cause.type not in OF_WORKERS:
        return False
    if earlier.cause.step is not None and last.cause.step is not None and later.run:
        resumed = later.run.beginning.number
        near = max(_NEAR_STEPS, _NEAR_SHARE * (last.steps_made or 0))
        passed = resumed is not None and resumed >= earlier.cause.step
        return abs(earlier.cause.step - last.cause.step) <= near and not passed
    if last.steps_made is not None:
        # Counted from an attempt's start, equal steps are the same only if nothing was saved.
        saved = any(failure.run and failure.run.checkpoints for failure in (earlier, later))
        return earlier.steps_made == last.steps_made and not saved
    alike = last.cause.type != "signal" and error_of(earlier.cause) == error_of(last.cause)
    return alike and earlier.steps_made is None and later.brief


def _how(streak: list[_Failed]) -> str:
    steps = sorted(failure.cause.step for failure in streak if failure.cause.step is not None)
    if len(steps) == len(streak):
        first, last = steps[0], steps[-1]
        where = (
            f"after step {first:,}" if first == last else f"between steps {first:,} and {last:,}"
        )
    elif (made := streak[-1].steps_made) is not None:
        where = f"after {made:,} steps of an attempt"
    else:
        where = "in the same way"
    return f"{len(streak)} times {where}"


def _is_certain(facts: JobFacts, streak: list[_Failed]) -> bool:
    cause = streak[-1].cause
    alike = [failure for failure in streak if error_of(failure.cause) == error_of(cause)]
    if len(alike) < 2 or may_pass(cause):
        return False
    # A log may show only every hundredth step, and a bad GPU can fail twice between two of those.
    too_coarse = facts.job.unobserved and (cause.type != "exception" or cause.category == "crash")
    return (_follows_the_step(alike) and not too_coarse) or _is_the_programs(facts, alike)


def may_pass(cause: Cause) -> bool:
    """Trouble outside the job comes again only for as long as it lasts."""
    signature = recognise(cause.message, cause.traceback)
    if cause.type == "hang":
        return False
    if cause.category in ("network", "peer_lost", "collective_timeout"):
        return True
    if cause.category == "storage":
        return signature is not None and signature.restart_helps
    sent = cause.signal in ("SIGTERM", "SIGINT", "SIGHUP") or cause.exit_code in (129, 130, 143)
    return sent or bool(_MAY_PASS.search(cause.message or ""))


def _follows_the_step(alike: list[_Failed]) -> bool:
    """A broken machine fails at once or at any time, and not after as many steps each time."""
    cause, made = alike[-1].cause, alike[-1].steps_made
    steps = [failure.cause.step for failure in alike if failure.cause.step is not None]
    has_words = cause.type == "exception"
    # Where saves go unseen, a leak ends each attempt after as many steps, and the job gets on.
    if not made or (len(steps) < len(alike) and (not has_words or cause.kind == "out_of_memory")):
        return False
    spread = max(steps, default=0) - min(steps, default=0)
    chance = min(1.0, (spread + 1) / made) ** (len(alike) - 1)
    return chance <= (_CHANCE_WITH_WORDS if has_words else _CHANCE_WITHOUT)


def _is_the_programs(facts: JobFacts, alike: list[_Failed]) -> bool:
    """An error at the start may be one machine's, until another machine has it too."""
    cause, message = alike[-1].cause, alike[-1].cause.message or ""
    if not message or cause.type not in ("exception", "exit"):
        return False
    was_installed = facts.breakdown.runs and NOT_INSTALLED.search(message)
    local = was_installed or _OF_A_MACHINE.search(message) or _OF_ITS_FILES.search(message)
    if cause.category == "user_code" and not local:
        return True
    hosts = {failure.summary.teardown.host for failure in alike} - {None}
    if cause.category in OF_THE_PROGRAM and len(hosts) > 1:
        return True
    between = facts.rounds[alike[0].summary.cycle.index : alike[-1].summary.cycle.index]
    requeues = sum(any(phase.name == "rescheduling" for phase in r.phases) for r in between)
    return cause.category in (None, *OF_THE_PROGRAM) and requeues + 1 >= _LAUNCHES
