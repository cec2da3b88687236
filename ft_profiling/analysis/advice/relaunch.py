"""What to see to before a job is launched again, from how it failed and what it left."""

import os
import re

from ft_profiling.analysis.advice.checkpoints import (
    diverged_checkpoint,
    failed_in_loading,
    failed_saves,
    lacking_a_piece,
    left_incomplete,
    loading_the_latest,
    mending_a_checkpoint,
    saved_with_it,
    when_it_diverged,
)
from ft_profiling.analysis.advice.facts import JobFacts
from ft_profiling.analysis.advice.precautions import precaution
from ft_profiling.analysis.decisive import decisive_cycle
from ft_profiling.analysis.recurrence import error_of
from ft_profiling.model.report import Cause, Job

_NUMBER = re.compile(r"\d")
_FAILED_SAVES = "Check the storage's space and quota, and move away what the failed saves left."
_UNREADABLE = (
    "First check the checkpoint that it could not load, and move it away if it is damaged."
)


def relaunching(facts: JobFacts, ending: Cause | None, repeated: str | None) -> str:
    """`repeated` is as in "the job failed ..."."""
    launch = f"it again{_from(facts.report.job)}."
    if first := before_a_relaunch(facts, ending):
        again = f"The job has failed {repeated}. " if repeated else ""
        return f"{again}{' '.join(first)} Then launch {launch}"
    if ending and not ending.is_failure and not ending.reason:
        return f"Unless someone cancelled it on purpose, launch {launch}"
    return f"{_why_not(facts, ending, repeated)} Launch {launch}"


def _from(job: Job) -> str:
    """The script may have to be told, if it would load another."""
    if job.weights and job.weights.path:
        return f" from a copy of the weights in {os.path.basename(job.weights.path)}"
    if (saved := job.checkpoint) is None:
        return ""
    if saved.files and saved.step is not None:
        return f" from the files of step {saved.step:,}"
    folder, name = os.path.split(saved.path or "") if not saved.files else ("", "")
    if name and (folder := os.path.basename(folder))[-1:].isdigit() and not _NUMBER.search(name):
        name = f"{folder}/{name}"
    return f" from `{name}`" if name and not name.isdigit() else " from its checkpoint"


def before_a_relaunch(facts: JobFacts, ending: Cause | None) -> list[str]:
    of_nan, first = _of_nan(facts), _first(facts, ending)
    causes = of_nan, _as_a_second(first) if of_nan else first
    to_resume = _cut_save(facts), loading_the_latest(facts), _for_restarts_to_work(facts)
    return list(filter(None, [*causes, *to_resume]))


def _as_a_second(care: str | None) -> str | None:
    return care and care.replace("First ", "Also ", 1)


def after_a_flawed_success(facts: JobFacts) -> str | None:
    """For a job that ran to its end, but with NaN for weights, or without saving them."""
    again = f"launch it again{_from(facts.report.job)}."
    if cure := _of_nan(facts):
        return f"Do not use its result. {cure} Then {again}"
    if failed_saves(facts):
        return f"{_FAILED_SAVES} Unless it saved its result by other means, {again}"
    return None


def _of_nan(facts: JobFacts) -> str | None:
    when = when_it_diverged(facts)
    return when and (
        f"Look at the data and the learning rate where the weights became NaN, {when}, and move "
        "away the checkpoints that hold NaN."
    )


def _why_not(facts: JobFacts, ending: Cause | None, repeated: str | None) -> str:
    if ending is None:
        return "Nothing shows why the job ended, or that it would fail again."
    if ending.is_failure and not ending.certain and _lacks_nodes(facts):
        return "Only some nodes' records were read, so look at the whole job's before you go on."
    if ending.category == "peer_lost":
        return "It only lost a peer, whose own failure we did not see. Read the others' output."
    if not ending.is_failure:
        return "The scheduler interrupted it."
    if repeated:
        return f"The job failed {repeated}. That may pass, but look for its reason first."
    if sum(error_of(cause) == error_of(ending) for _, cause in facts.failures) > 1:
        return "It may come again, but nothing shows that the job cannot get past it."
    return "Nothing shows that this failure would come again."


def _lacks_nodes(facts: JobFacts) -> bool:
    """The last cycle of a failed job has no nodes that run."""
    return any(summary.nodes_seen for summary in facts.rounds[-2:])


def _cut_save(facts: JobFacts) -> str | None:
    """One that the last attempt left, and that no attempt has yet failed to load."""
    run = facts.breakdown.runs[-1] if facts.breakdown.runs else None
    if run is None or mending_a_checkpoint(facts):
        return None
    if failed_saves(facts):
        return _FAILED_SAVES
    if path := left_incomplete(run):
        others = ", ".join(it for it in saved_with_it(run) if not f"{it}/".startswith(f"{path}/"))
        too = others and f", and {others}"
        return f"The save of {path} was cut short, so move away what it left{too}."
    if cure := lacking_a_piece(run):
        return cure
    path = max(run.unfinished.items(), default=(0, None))[1]
    return path and f"The save of {path} was not seen to finish, so move that away."


def _for_restarts_to_work(facts: JobFacts) -> str | None:
    teardown = facts.rounds[-1].teardown
    if not (teardown.hung_in_rejoining or teardown.on_stale_keys):
        return None
    how = "failed on" if teardown.on_stale_keys else "hung, probably on"
    left = "what an earlier attempt left in torch's store"
    return f"Its restart {how} {left}. {facts.for_a_fresh_store}"


def _first(facts: JobFacts, ending: Cause | None) -> str | None:
    last = facts.report.cycles[-1].cause
    if ending and ending.category == "numerical" and diverged_checkpoint(facts):
        return None
    if facts.rounds[-1].of_restarting and (own := decisive_cycle(facts.report).cause):
        return precaution(own)
    if last and last.type == "hang" and (care := precaution(last)):
        return care  # and not whatever put an end to the hang
    if ending is None or not ending.is_failure:
        return None
    if not failed_in_loading(ending):
        return precaution(ending)
    care = _UNREADABLE if ending.category == "storage" else precaution(ending)
    return " ".join(filter(None, [mending_a_checkpoint(facts) or care, _for_the_one_before(facts)]))


def _for_the_one_before(facts: JobFacts) -> str | None:
    """What ended the last training still waits, once the job can load again."""
    ended_by = facts.breakdown.runs[-1].ended_by if facts.breakdown.runs else None
    if ended_by is None or ended_by is facts.rounds[-1]:
        return None
    cause = facts.report.cycles[ended_by.cycle.index].cause
    care = precaution(cause) if cause and cause.is_failure else None
    return care and care.replace("First ", "For the earlier failure, ", 1)
