"""Which accelerator a worker uses. Asking starts none, and makes no context on a device."""

from __future__ import annotations

import sys

from ft_profiling.system.guard import catching
from ft_profiling.worker.complaints import debug

_TORCH_DEVICES = ("cuda", "xpu", "mtia", "hpu", "npu", "mlu", "musa")  # ROCm goes by "cuda"


def in_use() -> bool:
    """Whether the host only queues the work of its steps, and so may run ahead of it."""
    with catching(Exception, then=debug):
        return _by_torch() or _by_jax() or "torch_xla" in sys.modules
    return False


def _by_torch() -> bool:
    names = vars(sys.modules["torch"]) if "torch" in sys.modules else {}
    devices = (names.get(name) for name in _TORCH_DEVICES)
    return any(getattr(device, "is_initialized", bool)() for device in devices)


def _by_jax() -> bool:
    backends = getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", ())
    return any(name != "cpu" for name in backends)


def cuda_devices() -> list[int]:
    """Those on which it has a context, the current one first. Using another would make one."""
    torch = sys.modules["torch"]
    if not torch.cuda.is_initialized():
        return []
    indexes = dict.fromkeys([torch.cuda.current_device(), *range(torch.cuda.device_count())])
    return list(filter(torch._C._cuda_hasPrimaryContext, indexes))
