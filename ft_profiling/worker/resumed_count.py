"""The step that a job resumed at, by what its optimizer, its scheduler or its checkpoint says.

The first two survive a resume whatever the checkpoint's format. One that lies on a device is left
alone, since reading it would wait for that device.
"""

from __future__ import annotations

from ft_profiling.system.guard import catching
from ft_profiling.worker import slot
from ft_profiling.worker.complaints import debug
from ft_profiling.worker.progress import Progress

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

STEPS_LOOKED_AT = 3
_MOST_SCHEDULERS = 20
_FEWEST_STEPS = 2  # torch makes an optimizer's state by one step that trains nothing
_OF_A_COUNT = ("global_step", "num_updates", "step", "iteration", "iter_num", "iter")

in_the_checkpoint, was_restored = 0, False  # the optimizer; a fine-tuning takes only the weights
_schedulers: list[Any] = []  # weak references
_ahead: list[set[int]] = []  # for each step so far, how far the schedulers' counts were ahead


def noting_the_scheduler(function: Any) -> Any:
    def make_scheduler(scheduler: Any, *args: Any, **kwargs: Any) -> None:
        import weakref

        function(scheduler, *args, **kwargs)
        _schedulers[:] = [*_schedulers[-_MOST_SCHEDULERS:], weakref.ref(scheduler)]

    return make_scheduler


def read(loaded: object) -> None:
    """From weights and an optimizer's state. Plain SGD keeps no count of its own."""
    global in_the_checkpoint
    entries: Any = loaded
    counts = (dict.get(entries, key) for key in _OF_A_COUNT if issubclass(type(loaded), dict))
    in_the_checkpoint = next((count for count in counts if type(count) is int), 0)


def look(progress: Progress, optimizer: Any, steps: int) -> None:
    """After each of the first steps. A scheduler may count epochs, so it must keep pace."""
    with catching(Exception, then=debug):
        _ahead[steps - 1 :] = [{count + 1 - steps for count in _of_schedulers(optimizer)}]
        by_scheduler = set.intersection(*_ahead) if steps == STEPS_LOOKED_AT else set()
        by_optimizer = {count - steps for count in _of_optimizer(optimizer)}
        before = max(by_optimizer or by_scheduler or {in_the_checkpoint * was_restored})
        progress.cells[slot.RESUMED_AT] = before if before >= _FEWEST_STEPS else 0


def _of_optimizer(optimizer: Any) -> list[int]:
    states = (*optimizer.state.values(), *optimizer.param_groups)
    counts: Any = (state.get("step") for state in states if isinstance(state, dict))
    return [int(count) for count in counts if _is_on_the_host(count)]


def _is_on_the_host(count: Any) -> bool:
    plain_tensor = type(count).__name__ == "Tensor"
    return type(count) in (int, float) or (plain_tensor and count.is_cpu and count.numel() == 1)


def _of_schedulers(optimizer: Any) -> list[int]:
    own = (vars(scheduler) for known in _schedulers if (scheduler := known()) is not None)
    counts = (state.get("last_epoch") for state in own if state.get("optimizer") is optimizer)
    return [count for count in counts if type(count) is int]
