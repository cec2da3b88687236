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
