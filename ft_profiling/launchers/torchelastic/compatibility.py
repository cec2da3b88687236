"""Whether the installed torchelastic has what our hooks rely on."""

import inspect
from dataclasses import dataclass


@dataclass(frozen=True)
class Compatibility:
    version: str
    lacks: list[str]
    loads_plugins: bool  # so that FT_PROFILING_DIR alone switches us on


def examine() -> Compatibility:
    """Raises whatever importing torch raises."""
    import torch

    if not torch.distributed.is_available():
        return Compatibility(torch.__version__, ["torch.distributed"], False)
    from torch.distributed.elastic.agent.server import api as agents
    from torch.distributed.elastic.multiprocessing import api as contexts
    from torch.distributed.elastic.rendezvous import registry
    from torch.distributed.launcher import api as launcher

    from ft_profiling.launchers.torchelastic.agent import HOOKED

    needs = {
        (registry, ""): ("get_rendezvous_handler",),
        (launcher, ""): ("launch_agent",),
        (agents, "SimpleElasticAgent"): ("run", "_worker_group", *HOOKED),
        (agents, "WorkerSpec"): ("rdzv_handler", "max_restarts", "get_entrypoint_name"),
        (agents, "WorkerGroup"): ("workers", "store", "group_rank", "group_world_size", "state"),
        (agents, "Worker"): ("local_rank", "global_rank", "world_size"),
        (contexts, "PContext"): ("start", "close", "entrypoint", "envs", "error_files", "stderrs"),
        (contexts, "SubprocessContext"): ("subprocess_handlers",),
        (contexts, "MultiprocessContext"): ("_pc",),
    }
    lacks = [
        f"{owner or module.__name__}.{name}"
        for (module, owner), names in needs.items()
        for name in names
        if not _has(getattr(module, owner, None) if owner else module, name)
    ]
    return Compatibility(
        torch.__version__, lacks, hasattr(registry, "_register_out_of_tree_handlers")
    )


def _has(owner: object, name: str) -> bool:
    """What only instances have shows among the names that the constructor uses."""
    constructor = inspect.unwrap(owner.__init__) if isinstance(owner, type) else None  # type: ignore[misc]
    code = getattr(constructor, "__code__", None)
    return hasattr(owner, name) or (code is not None and name in code.co_names)
