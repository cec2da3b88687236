"""`torchrun --logs-specs ft_profiling`, the only plug-in that torch 2.4 loads."""

from torch.distributed.elastic.multiprocessing.api import DefaultLogsSpecs

from ft_profiling.launchers.torchelastic.install import install

__all__ = ["DefaultLogsSpecs"]

install()
