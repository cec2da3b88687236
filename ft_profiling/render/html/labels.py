"""The page's names for what the report spells as identifiers."""

from ft_profiling.model.report import Cycle
from ft_profiling.render.words import sentence as sentence

MEANINGS = {
    "training": "Between cycles, with its checkpoints and the steps that were redone later",
    "cycle": "A startup, restart or shutdown, too short at this scale to show its phases",
    "running": "Workers were up; no step was seen",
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
    "side_work": "Evaluation and the script's named phases",
    "slow": "What late ranks and waits for data added to ordinary steps",
    "degraded": "The missing ranks' share of the time, while the job trained without them",
}


def label(identifier: str) -> str:
    return sentence(identifier.replace("_", " "))


def cycle_name(cycle: Cycle) -> str:
    return {"startup": "Startup", "final": "Final cycle"}.get(cycle.kind, f"Restart {cycle.index}")
