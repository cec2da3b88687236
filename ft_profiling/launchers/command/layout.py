"""Where this host stands in its launch, and how its journal is matched with the other hosts'."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import dataclass
from operator import attrgetter

from ft_profiling.launchers.command.descendants import Descendant
from ft_profiling.launchers.command.host import LAUNCH_VARIABLES
from ft_profiling.worker.placement import number, placement


@dataclass(frozen=True)
class Layout:
    world_size: int | None
    node_count: int | None
    group_rank: int
    endpoint: str | None  # of the process group, where other hosts are in it


def layout_of(ranks: Mapping[int, Descendant], environ: Mapping[str, str]) -> Layout:
    """Hosts are taken to have equally many ranks, unless Slurm says how many there are."""
    task, tasks, tasks_here = placement(environ)
    by_trust = sorted(ranks.values(), key=attrgetter("joined", "in_group"), reverse=True)
    world_size = next((process.world_size for process in by_trust if process.world_size), tasks)
    if world_size is None and any(process.stepped for process in by_trust):
        world_size = max(ranks) + 1
    here = max(len(ranks), tasks_here or 1, *(process.local_size or 1 for process in by_trust))
    node_count = world_size and math.ceil(world_size / here)
    lowest = min(ranks, default=task or 0)
    group_rank = max(lowest // here, 1) if lowest and node_count != 1 else 0
    if node_count != 1 and (hosts := _hosts_of_step(environ)):
        node_count, group_rank = hosts, number(environ, "SLURM_NODEID") or 0
    endpoint = next((process.endpoint for process in by_trust if process.endpoint), None)
    return Layout(world_size, node_count, group_rank, endpoint if node_count != 1 else None)


def _hosts_of_step(environ: Mapping[str, str]) -> int | None:
    """Only if there are several. mpirun starts its daemons as a step, on the other hosts alone."""
    hosts = number(environ, "SLURM_STEP_NUM_NODES") or 1
    return hosts if hosts > 1 and "OMPI_COMM_WORLD_RANK" not in environ else None


def shared_launch(environ: Mapping[str, str], program: int) -> str | None:
    """The id that all hosts of an srun or an mpirun arrive at, for its n-th program."""
    _, tasks, tasks_here = placement(environ)
    if "OMPI_COMM_WORLD_RANK" in environ and tasks != tasks_here:
        names = [name for name in LAUNCH_VARIABLES if not name.startswith("SLURM_")]
        names += ["SLURM_JOB_ID", "SLURM_RESTART_COUNT"]
    elif _hosts_of_step(environ):
        names = [name for name in LAUNCH_VARIABLES if name.startswith("SLURM_")]
    else:
        return None
    digest = hashlib.sha256(ascii([program, *map(environ.get, names)]).encode()).hexdigest()
    return f"{environ.get('SLURM_JOB_ID', 'mpi')[:40]}-{digest[:8]}"
