"""What a failure of each kind asks of the job's owner before the next launch."""

import re

from ft_profiling.analysis.advice.repetition import NOT_INSTALLED, NOT_RUNNABLE, may_pass
from ft_profiling.analysis.blame.stacks import inside_a_library, waits_for_a_loader
from ft_profiling.analysis.blame.stall_suspects import THREAD_DIED
from ft_profiling.analysis.recurrence import ranks_differ
from ft_profiling.analysis.signatures import LOADER_DIED, OUT_OF_TIME, SHARED_MEMORY_IS_FULL
from ft_profiling.model.report import Cause

_RANKS_DIFFER = (
    "First see that all ranks take as many steps and call the same collectives, or it will fail "
    "again. The usual reasons are a call that only some ranks make, and uneven batches."
)
_EVALUATING = re.compile(r", in _?(run_)?(validat|evaluat)")
_FITTED_BEFORE = (
    "for a leak or an oversized sample, since earlier steps fitted. Failing that, use a smaller "
    "batch, or ask for more memory."
)
_CRASHES = ("SIGSEGV", "SIGILL", "SIGFPE")
_BY_WORDS = {
    **dict.fromkeys(
        SHARED_MEMORY_IS_FULL,
        "First enlarge /dev/shm, as with docker's --shm-size, or use fewer loader workers.",
    ),
    'key(s) in state_dict: "module.': (
        "First make the keys fit as you load it: those of DDP's wrapper begin with `module.`, and "
        "those of the model inside do not. The checkpoint itself can be used."
    ),
    "Error(s) in loading state_dict": (
        "First make the model fit its checkpoint again, unless you meant to train anew."
    ),
    "Weights only load failed": (
        "First allow the classes in the checkpoint with torch.serialization.add_safe_globals, or "
        "load it with weights_only=False if you trust it."
    ),
    "Address already in use": (
        "First end what holds that port, such as an earlier launch, or choose another."
    ),
    "File too large": "First raise the limit on a file's size: `ulimit -f`, or the file system's.",
    "Too many open files": "First see that it closes what it opens, or raise `ulimit -n`.",
    "find_unused_parameters=True`": (
        "First make every parameter take part in the loss, or let DDP find the unused ones."
    ),
}
_BY_SIGNAL: dict[str | None, str] = {
    "SIGTERM": "First find out what stopped it: a time limit, if it has one, will do so again.",
    "SIGXFSZ": "First raise the limit on a file's size, `ulimit -f`.",
    "SIGXCPU": "First raise the limit on CPU time, `ulimit -t`.",
    "SIGBUS": "First check that /dev/shm has room, and that no mapped file was changed.",
}
_BY_CATEGORY: dict[str | None, str] = {
    "out_of_memory": "First use less memory, as with a smaller batch, or ask for more.",
    "numerical": (
        "First find the last checkpoint at which the loss was sound, and look at the data and the "
        "learning rate after it."
    ),
    "storage": (
        "First check the storage: its space, its limits and quota, and that it can be reached."
    ),
    "hardware": "First have the machine checked, if you can tell which it was.",
}


def precaution(cause: Cause) -> str | None:
    """None where a failure of this kind seldom comes again."""
    place = cause.where.removesuffix(" in <module>") if cause.where else None
    if ranks_differ(cause):
        return _RANKS_DIFFER
    if cause.type == "hang" and any(THREAD_DIED in item.text for item in cause.evidence):
        return "First look at the error that ended that thread, and at the data that it was on."
    if cause.type == "hang" and waits_for_a_loader(cause.traceback):
        return "First look at what the data set reads: one of the DataLoader's workers is stuck."
    if cause.type == "hang":
        return place and f"First look at what it waited for at {place}."
    said = f"{cause.message}{cause.traceback}".lower()
    for words, care in _BY_WORDS.items():
        if words.lower() in said:
            return care
    if cause.category == "out_of_memory" and (cause.step or 0) > 1:
        there = f"at what {place} asks for, and " if place else ""
        return f"First look {there}{_FITTED_BEFORE}"
    if cause.category in _BY_CATEGORY:
        return _BY_CATEGORY[cause.category]
    return _after_a_death(cause, place) or _after_an_error(cause, place)


def _after_a_death(cause: Cause, place: str | None) -> str | None:
    if OUT_OF_TIME in (cause.message or ""):
        return (
            "First find out what sent the SIGTERM, such as a time limit, and let the script stop "
            "sooner or give it longer."
        )
    if cause.signal == "SIGKILL":
        ask = f"First find out what killed {'it' if cause.rank is None else f'rank {cause.rank}'}"
        denied = any(item.source == "cgroup" for item in cause.evidence)
        return f"{ask}." if denied else f"{ask}: a lack of memory is the usual reason."
    if cause.type == "signal" and cause.signal in _BY_SIGNAL:
        return _BY_SIGNAL[cause.signal]
    if cause.signal == "SIGABRT" and not cause.message:
        return "First read that rank's last output: native code says there why it aborted."
    if cause.type == "node_lost":
        return f"First see that {cause.node or 'each node'} is sound again, or replace it."
    if cause.signal in _CRASHES:
        if place:
            return f"First look at the native code that is called at {place}."
        return (
            "First set PYTHONFAULTHANDLER=1, if it is not set, so that a crash prints its line. If "
            "it crashes after the same step again, suspect the data."
        )
    return None


def _after_an_error(cause: Cause, place: str | None) -> str | None:
    if cause.category == "crash" and LOADER_DIED in (cause.message or ""):
        return (
            "First look at the data set's code, and at the samples after that step: what ends a "
            "DataLoader's worker often comes again. With num_workers=0 it shows in the rank itself."
        )
    if cause.type == "exit" and not cause.message:
        return "First read that rank's last output, since it exited by itself and we saw no error."
    if cause.type == "exit" and cause.exit_code and not cause.category:
        return "First look at why the script gave up."
    if cause.type == "exception" and not may_pass(cause) and cause.category != "crash":
        return _after_the_programs_error(cause, place)
    return None


def _after_the_programs_error(cause: Cause, place: str | None) -> str:
    code = "the error" if not place or inside_a_library(cause.traceback) else place
    if NOT_INSTALLED.search(cause.message or ""):
        return f"First install what is missing, or mend the import{f' at {place}' * bool(place)}."
    if NOT_RUNNABLE.search(cause.message or ""):
        return f"First mend {code}."
    if (cause.message or "").startswith("FileNotFoundError"):
        return "First put the missing file or folder in place, or mend its path."
    data = "" if cause.step is None else f"what follows step {cause.step:,}"
    if _EVALUATING.search(cause.traceback or ""):
        data = "what is evaluated"
    alone = len(cause.ranks) <= 1  # each rank has other data
    if_the_data = f" If data can cause it, check {data}." if data and alone else ""
    return f"First look at {code}: such an error often comes again.{if_the_data}"
