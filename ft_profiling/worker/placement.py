"""What a launcher's variables say about a process, before torch.distributed says anything."""

from __future__ import annotations

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence

# The rank, the number of ranks, and how many are on this host. A launcher that is started by
# another inherits that one's variables, so the likely inner ones come first.
_LAUNCHERS = (
    ("RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE"),
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALNRANKS"),
)


def number(environ: Mapping[str, str], name: str) -> int | None:
    value = environ.get(name, "")
    return int(value) if value.isdecimal() and len(value) < 10 else None


def placement(environ: Mapping[str, str]) -> tuple[int | None, int | None, int | None]:
    """The rank, the world size and the number of ranks on this host; each None if not given."""
    task, tasks = number(environ, "SLURM_PROCID"), number(environ, "SLURM_NTASKS")
    neighbours = environ.get("SLURM_GTIDS")
    tasks_here = neighbours.count(",") + 1 if neighbours else None
    for names in _LAUNCHERS:
        rank, world_size, here = (number(environ, name) for name in names)
        if rank is not None:
            from_slurm = tasks_here if (rank, world_size) == (task, tasks) else None
            return rank, world_size, here or number(environ, "LOCAL_SIZE") or from_slurm
    # A batch script has SLURM_PROCID and the job's SLURM_NTASKS too, but is no task of a step.
    in_batch_script = "SLURM_JOB_NODELIST" in environ and "SLURM_STEP_ID" not in environ
    if task is not None and tasks != 1 and not in_batch_script:
        return task, tasks, tasks_here
    if "LOCAL_RANK" in environ and not number(environ, "NODE_RANK"):
        return number(environ, "LOCAL_RANK"), number(environ, "WORLD_SIZE"), None
    return None, None, None


def entry_point(words: Sequence[str]) -> str | None:
    """The script or module on a Python's command line. Its arguments may hold secrets."""
    rest = iter(words)
    for word in rest:
        if word == "--check-hash-based-pycs":
            next(rest, None)
        elif word == "-" or not word.startswith("-"):
            return None if word == "-" else word.rstrip("/").rpartition("/")[2]
        elif not word.startswith("--"):
            # Flags may be joined, as in -uc. The first that takes a value has the rest of the word.
            flag = next((letter for letter in word if letter in "cmWX"), None)
            value = flag and (word.partition(flag)[2] or next(rest, None))
            if flag in ("c", "m"):
                return value if flag == "m" else None
    return None
