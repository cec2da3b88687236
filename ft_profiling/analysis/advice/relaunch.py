"""What to see to before a job is launched again, where the verdict is `restart`."""

from ft_profiling.analysis.advice.checkpoints import (
    diverged_checkpoint,
    failed_in_loading,
    left_incomplete,
    loading_the_latest,
    mending_a_checkpoint,
)
from ft_profiling.analysis.advice.facts import JobFacts
from ft_profiling.analysis.advice.repetition import may_pass
from ft_profiling.analysis.decisive import decisive_cycle
from ft_profiling.analysis.recurrence import error_of, ranks_differ
from ft_profiling.analysis.signatures import SHARED_MEMORY_IS_FULL
from ft_profiling.model.report import Cause

_RANKS_DIFFER = (
    "First see that all ranks take as many steps and call the same collectives, or it will fail "
    "again. The usual reasons are a call that only some ranks make, and uneven batches."
)
_UNREADABLE = (
    "First check the checkpoint that it could not load, and move it away if it is damaged."
)
_DIVERGED = "Move away the checkpoints that hold NaN."
_DOES_NOT_FIT = "First make the model fit its checkpoint again, or move that away to start anew."
_CRASHES = ("SIGSEGV", "SIGILL", "SIGFPE")
_LOADER_DIED = "DataLoader worker (pid"
_BY_CATEGORY: dict[str | None, str] = {
    "out_of_memory": "First use less memory, as with a smaller batch, or ask for more.",
    "numerical": (
        "First find the last checkpoint at which the loss was sound, and look at the data and the "
        "learning rate after it."
    ),
    "storage": "First check the storage: its space, its quota, and that it can be reached.",
    "hardware": "First have the machine checked, if you can tell which it was.",
}


def relaunching(facts: JobFacts, ending: Cause | None, repeated: str | None) -> str:
    """`repeated` is as in "the job failed ..."."""
    spoilt = _cut_save(facts), _DIVERGED if diverged_checkpoint(facts) else None
    to_resume = loading_the_latest(facts), _for_restarts_to_work(facts)
    launch = "it again from its checkpoint." if facts.report.job.checkpoint else "it again."
    if first := list(filter(None, [_first(facts, ending), *spoilt, *to_resume])):
        again = f"The job has failed {repeated}. " if repeated else ""
        return f"{again}{' '.join(first)} Then launch {launch}"
    return f"{_why_not(facts, ending, repeated)} Launch {launch}"


def _why_not(facts: JobFacts, ending: Cause | None, repeated: str | None) -> str:
    if ending is None:
        return "Nothing shows why the job ended, or that it would fail again."
    if not ending.is_failure:
        unsure = "Nothing here tells a cancel from a preemption or a time limit."
        return "The scheduler interrupted it." if ending.reason else unsure
    if repeated:
        return f"The job failed {repeated}, but it is not certain that it would again."
    if sum(error_of(cause) == error_of(ending) for _, cause in facts.failures) > 1:
        return "It may come again, but nothing shows that the job cannot get past it."
    return "Nothing shows that this failure would come again."


def _cut_save(facts: JobFacts) -> str | None:
    """One that the last attempt left, and that no attempt has yet failed to load."""
    run = facts.breakdown.runs[-1] if facts.breakdown.runs else None
    if run is None or mending_a_checkpoint(facts):
        return None
    path = left_incomplete(run)
    return path and f"The save of {path} was cut short, so move that away."


def _for_restarts_to_work(facts: JobFacts) -> str | None:
    if facts.rounds[-1].teardown.hung_in_rejoining:
        return f"Its restart hung, as on old keys in torch's store. {facts.for_a_fresh_store}"
    if not facts.rounds[-1].teardown.on_stale_keys:
        return None
    return f"Its restart failed on old keys in torch's store. {facts.for_a_fresh_store}"


def _first(facts: JobFacts, ending: Cause | None) -> str | None:
    last = facts.report.cycles[-1].cause
    if ending and ending.category == "numerical" and diverged_checkpoint(facts):
        return "First look at the data and the learning rate after the last sound checkpoint."
    if facts.rounds[-1].of_restarting and (own := decisive_cycle(facts.report).cause):
        return _care(own)
    if ending is None or not ending.is_failure:
        return _care(last) if last and last.type == "hang" else None
    if failed_in_loading(ending) and (cure := _with_what_cut_it(facts)):
        return cure
    if failed_in_loading(ending) and ending.category == "storage":
        return _UNREADABLE
    return _care(ending)


def _with_what_cut_it(facts: JobFacts) -> str | None:
    cure = mending_a_checkpoint(facts)
    ended_by = facts.breakdown.runs[-1].ended_by if cure else None
    care = _care(ended_by.cause) if ended_by and ended_by.cause else None
    return " ".join(filter(None, [cure, care]))


def _care(cause: Cause) -> str | None:
    """Where a failure of this kind often comes again."""
    place = cause.where.removesuffix(" in <module>") if cause.where else None
    if ranks_differ(cause):
        return _RANKS_DIFFER
    if cause.type == "hang":
        return place and f"First look at what it waited for at {place}."
    if any(words in f"{cause.message}{cause.traceback}" for words in SHARED_MEMORY_IS_FULL):
        return "First enlarge /dev/shm, as with docker's --shm-size, or use fewer loader workers."
    if "Error(s) in loading state_dict" in (cause.message or ""):
        return _DOES_NOT_FIT
    if cause.category in _BY_CATEGORY:
        return _BY_CATEGORY[cause.category]
    if cause.signal == "SIGKILL":
        if any(item.source == "cgroup" for item in cause.evidence):
            return "First find out what killed it."
        return "First find out what killed it: a lack of memory is the usual reason."
    if cause.type == "signal" and cause.signal == "SIGTERM":
        return "First find out what stopped it: a time limit, if it has one, will do so again."
    if cause.type == "node_lost":
        return f"First see that {cause.node or 'each node'} is sound again, or replace it."
    if cause.signal in _CRASHES:
        if place:
            return f"First look at the native code that is called at {place}."
        return "First set PYTHONFAULTHANDLER=1, so that another crash prints its line."
    if cause.category == "crash" and _LOADER_DIED in (cause.message or ""):
        return (
            "First look at the data set's code, and at the samples after that step: what ends a "
            "DataLoader's worker often comes again."
        )
    if cause.type == "exit" and not cause.message:
        return "First read that rank's last output, since it exited by itself and we saw no error."
    if cause.type == "exception" and not may_pass(cause) and cause.category != "crash":
        return (
            f"First look at {place or 'the error'}: an error of the program or its data often "
            "comes again."
        )
    return None
