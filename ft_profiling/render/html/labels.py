"""The pages' names for what the report spells as identifiers."""

import time

from ft_profiling.model.report import Cycle, Report
from ft_profiling.render.answer import hangs_now, is_a_restart
from ft_profiling.render.figures import is_timed, time_of_day
from ft_profiling.render.places import part_in_words
from ft_profiling.render.words import sentence

MEANINGS = {
    "training": "With its checkpoints, and the steps that were redone later",
    "cycle": "Too short at this scale to show its phases",
    "running": "Workers were up; no step was seen",
    "hang": "No step was made, and nothing stopped the workers",
    "detection": "Some node had not noticed the failure yet",
    "termination": "The old workers were being stopped",
    "rescheduling": "Waiting for the next launch",
    "rendezvous": "Nodes were gathering for the next round",
    "worker_start": "Worker processes were being started",
    "initialization": "From the workers' start to their first step",
    "productive": "Steps that were kept",
    "redone": "Steps that a failure undid",
    "startup": "From the launch until the job first ran",
    "restart": "From a failure until the job ran again, or ended",
    "checkpoint": "Blocked in saving a checkpoint",
    "stalled": "Pauses between steps that passed",
    "side_work": "Evaluation, what looks like one, and the script's named phases",
    "slow": "What late ranks and waits for data added to ordinary steps",
    "degraded": "The missing ranks' share of the time, while the job trained without them",
}
_LABELS = {
    "cycle": "startup or restart",
    "running": "workers up",
    "rescheduling": "between launches",
    "side_work": "evaluation and other work",
}


def label(identifier: str) -> str:
    return sentence(_LABELS.get(identifier) or part_in_words(identifier).replace("_", " "))


def cycle_name(cycle: Cycle, report: Report) -> str:
    if is_a_restart(cycle, report.job):
        return f"Restart {cycle.index}"
    if cycle.kind == "startup":
        return "Startup"
    return "Hanging now" if hangs_now(report) else "End"


def began_at(cycle: Cycle, report: Report) -> str:
    unseen = not is_timed(report.job) or (cycle.kind == "startup" and cycle.total_s is None)
    return "" if unseen else time_of_day(cycle.started_at, report.job)


def zones(*moments: float) -> str:
    """Those of the times of day. There are two if the clocks were changed."""
    return " and ".join(dict.fromkeys(time.strftime("%Z", time.localtime(at)) for at in moments))
