"""Whether what is being saved holds a model's weights, an optimizer's state, and NaN."""

from __future__ import annotations

import sys

from ft_profiling.system.guard import catching

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

WEIGHTS, OPTIMIZER = 1, 2
BOTH = WEIGHTS | OPTIMIZER
_MOST_LOOKED_AT = 500
_MOST_OF_ONE = 50  # of a container's items, so that a long history leaves room for the rest
_MODELS_READ, _TENSORS_READ = 4, 8


def contents_of(*saved: Any) -> int:
    """It runs none of the script's code. What it does not find may be there all the same."""
    found = 0
    with catching(AttributeError, RuntimeError):  # no torch, or a dict changes as we look
        for _, kind in _parts(saved):
            found |= kind
    return found


def has_diverged(*saved: Any) -> bool:
    """One NaN in a gradient soon fills all that is trained, so a few numbers are enough."""
    with catching(AttributeError, RuntimeError):
        weights = (
            it for it, kind in _parts(saved) if kind == WEIGHTS and issubclass(type(it), dict)
        )
        for _, part in zip(range(_MODELS_READ), weights, strict=False):
            numbers = _samples(_first(reversed(dict.values(part))))
            if sum(number != number for number in numbers) > max(1, len(numbers) / 2):
                return True
    return False


def _samples(values: list[Any]) -> list[float]:
    """A number from each of some tensors. Those on a device are left alone."""
    torch = sys.modules["torch"]
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        plain = (it for it in values if type(it) in (torch.Tensor, torch.nn.Parameter))
        dense = (
            it for it in plain if it.is_cpu and it.layout == torch.strided and not it.is_nested
        )
        floats = [it for it in dense if it.is_floating_point() and it.dim() and it.numel()]
        return [it.detach()[(0,) * it.dim()].item() for it in floats[:_TENSORS_READ]]


def _parts(saved: tuple[Any, ...]) -> Iterator[tuple[Any, int]]:
    torch, queue = sys.modules.get("torch"), list(saved)
    for _, part in zip(range(_MOST_LOOKED_AT), queue, strict=False):
        yield part, (kind := _kind_of(part, torch))
        for container, values in ((dict, dict.values), (list, list.__iter__)):
            if kind != OPTIMIZER and issubclass(type(part), container):
                queue += _first(values(part))
        if type(part) is tuple:
            queue += _first(part)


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
