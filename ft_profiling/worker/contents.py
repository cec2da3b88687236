"""Whether what is being saved holds networks' weights, an optimizer's state, and NaN."""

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
_NETWORKS_READ, _TENSORS_READ = 4, 8


class Contents:
    """It runs none of the script's code. What it does not find may be there all the same."""

    holds, diverged = 0, False
    networks: frozenset[int] = frozenset()  # told apart by the sizes of their tensors

    def __init__(self, *saved: Any) -> None:
        with catching(AttributeError, RuntimeError):  # no torch, or a dict changes as we look
            weights = []
            for part, kind in _parts(saved):
                self.holds |= kind
                weights += [part] * (kind == WEIGHTS and issubclass(type(part), dict))
            for network in weights[:_NETWORKS_READ]:
                self._read(_first(reversed(dict.values(network))))

    def _read(self, values: list[Any]) -> None:
        """One NaN in a gradient soon fills all that is trained, so a few numbers are enough."""
        torch = sys.modules["torch"]
        with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
            plain = (it for it in values if type(it) in (torch.Tensor, torch.nn.Parameter))
            dense = (it for it in plain if it.layout == torch.strided and not it.is_nested)
            floats = [it for it in dense if it.is_floating_point() and it.dim() and it.numel()]
            on_the_host = [it for it in floats if it.is_cpu][:_TENSORS_READ]
            numbers = [it.detach()[(0,) * it.dim()].item() for it in on_the_host]
            if floats:
                self.networks |= {hash(tuple(it.numel() for it in floats))}
        self.diverged |= sum(number != number for number in numbers) > max(1, len(numbers) / 2)


def kinds_in(*objects: Any) -> int:
    """As `Contents.holds`, without reading a tensor, whose file may be only mapped."""
    found = 0
    with catching(AttributeError, RuntimeError):
        for _, kind in _parts(objects):
            found |= kind
    return found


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
    of_a_module = kind.__name__ == "OrderedDict" and "_metadata" in vars(part)
    tensors = (
        key for key, value in _first(dict.items(part)) if issubclass(type(value), torch.Tensor)
    )
    names = (key for key in tensors if type(key) is str)
    return WEIGHTS * any(of_a_module or "." in name or name == "weight" for name in names)
