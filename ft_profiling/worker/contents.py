"""Whether what is being saved holds a model's weights, and an optimizer's state."""

from __future__ import annotations

import sys

from ft_profiling.system.guard import catching

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

WEIGHTS, OPTIMIZER = 1, 2
BOTH = WEIGHTS | OPTIMIZER
_MOST_LOOKED_AT = 500
_MOST_OF_ONE = 50  # of a container's items, so that a long history leaves room for the rest


def contents_of(*saved: Any) -> int:
    """It runs none of the script's code. What it does not find may be there all the same."""
    torch, found, queue = sys.modules.get("torch"), 0, list(saved)
    with catching(AttributeError, RuntimeError):  # no torch, or a dict changes as we look
        for _, part in zip(range(_MOST_LOOKED_AT), queue, strict=False):
            if kind := _kind_of(part, torch):
                found |= kind
            for container, values in ((dict, dict.values), (list, list.__iter__)):
                if kind != OPTIMIZER and issubclass(type(part), container):
                    queue += _first(values(part))
            if type(part) is tuple:
                queue += _first(part)
    return found


def _first(items: Any) -> list[Any]:
    return [item for _, item in zip(range(_MOST_OF_ONE), items, strict=False)]


def _kind_of(part: Any, torch: Any) -> int:
    kind = type(part)
    if not issubclass(kind, dict):
        is_optimizer = issubclass(kind, torch.optim.Optimizer)
        return OPTIMIZER if is_optimizer else WEIGHTS * issubclass(kind, torch.nn.Module)
    if dict.__contains__(part, "param_groups"):
        return OPTIMIZER
    tensors = (
        key for key, value in _first(dict.items(part)) if issubclass(type(value), torch.Tensor)
    )
    return WEIGHTS * any(type(key) is str and ("." in key or key == "weight") for key in tensors)
