"""The entry point that stock torchrun loads.

torch loads it in every process that imports its rendezvous package, midway through that import.
"""

import os
from typing import NoReturn


def load() -> object:
    """torch wants a maker of rendezvous handlers in return."""
    if os.environ.get("FT_PROFILING_DIR"):
        from ft_profiling.launchers.torchelastic import install

        install.hook_launcher()
        install.hook_agents_once_imported()
    return _no_handler


def _no_handler(parameters: object) -> NoReturn:
    raise ValueError("ft_profiling is not a rendezvous back end; set FT_PROFILING_DIR instead")
