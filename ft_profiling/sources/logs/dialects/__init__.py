"""The lines of each launcher, scheduler and library. The first rule that matches one has it."""

from ft_profiling.sources.logs.dialects import (
    accelerate,
    deepspeed,
    ft_launcher,
    lightning,
    native,
    ray,
    shell,
    slurm,
    spawn,
    summary,
    torchrun,
)

RULES = (
    *ft_launcher.RULES,
    *torchrun.RULES,
    *slurm.RULES,
    *summary.RULES,
    *deepspeed.RULES,
    *accelerate.RULES,
    *lightning.RULES,
    *spawn.RULES,
    *ray.RULES,
    *native.RULES,
    *shell.RULES,
)

# What begins or ends a run, and so is looked for even in a flood of other lines with markers.
VITAL = (
    b"OMP_NUM_THREADS env",
    b"Rendezvous",
    b"worker group",
    b"closing signal SIG",
    b"death signal",
    b"failed (exitcode",
    b"(local_rank: ",
    b"Cycle: ",
    b"srun: ",
    b" CANCELLED AT ",
    b"[launch.py:",
    b" terminated with ",
    b"[FailurePolicy]",
    b"[ft_profiling] ",
)
