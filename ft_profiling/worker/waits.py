"""The calls in which a rank waits for data or for its peers.

They are wrapped only during a step that is split, so that other steps pay nothing.
"""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable, Iterator
from typing import Any

from ft_profiling.worker import slot
from ft_profiling.worker.dynamo import keep_eager
from ft_profiling.worker.progress import Progress
from ft_profiling.worker.wrapping import proxy

DATA, PEERS = 0, 1
# On gloo these only start the work. NCCL puts a blocking one straight into the current stream.
_COLLECTIVES = (
    *("allreduce", "allreduce_coalesced", "reduce", "broadcast", "barrier", "gather", "scatter"),
    *("allgather", "_allgather_base", "all_gather_single", "allgather_into_tensor_coalesced"),
    *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"),
    *("reduce_scatter_tensor_coalesced", "alltoall", "alltoall_base", "all_to_all_single"),
    *("allgather_coalesced", "all_gather_single_coalesced", "reduce_scatter_single_coalesced"),
    *("gather_single", "gather_into_tensor", "_end_coalescing"),
)


class Sight(enum.Enum):
    """Which waits the clock in use can show."""

    HOST = enum.auto()
    DATA_ONLY = enum.auto()  # the host's clock, while an accelerator does the waiting for peers
    DEVICE = enum.auto()


class WaitingCalls:
    def __init__(
        self, progress: Progress, begin: Callable[[], Any], end: Callable[[int, Any], None]
    ) -> None:
        self._progress, self._begin, self._end = progress, begin, end
        self._torch = sys.modules["torch"]
        self._calls: list[tuple[Any, str, Any, Any]] = []  # owner, name, original, wrapper
        self._wrapped = False
        self._found_for: tuple[bool, Sight] | None = None
        keep_eager(self._holds_up_the_step, _compiles_autograd)

    def wrap(self, sight: Sight) -> None:
        if self._wrapped and self._found_for and self._found_for[1] is sight:
            return
        self.unwrap()
        distributed = self._torch.distributed
        joined = distributed.is_available() and distributed.is_initialized()
        if self._found_for != (joined, sight):
            self._calls, self._found_for = list(self._find(joined, sight)), (joined, sight)
        self._wrapped = True
        for owner, name, original, wrapper in self._calls:
            if vars(owner).get(name) is original:
                setattr(owner, name, wrapper)
            else:
                self._found_for = None  # another library has wrapped it: look again

    def unwrap(self) -> None:
        """A wrapper that another library has wrapped in its turn stays, and does nothing."""
        if self._wrapped:
            self._wrapped = False
            for owner, name, original, wrapper in self._calls:
                if vars(owner).get(name) is wrapper:
                    setattr(owner, name, original)

    def _find(self, joined: bool, sight: Sight) -> Iterator[tuple[Any, str, Any, Any]]:
        for owner, name, wrap in self._places(joined, sight):
            if (original := vars(owner).get(name)) is not None:
                wrapper = wrap(original)
                replacement = proxy(wrapper, original, traceable=True, native_owner=_native(owner))
                keep_eager(wrapper, type(replacement).__get__, and_their_calls=False)
                yield owner, name, original, replacement

    def _places(self, joined: bool, sight: Sight) -> Iterator[tuple[Any, str, Any]]:
        torch, for_data, for_peers = self._torch, self._timed(DATA), self._timed(PEERS)
        loaders = torch.utils.data.dataloader
        yield loaders._BaseDataLoaderIter, "__next__", for_data
        if not joined or sight is Sight.DATA_ONLY:
            return
        c10d = torch.distributed
        yield c10d.Work, "wait", for_peers
        yield c10d, "_broadcast_coalesced", for_peers
        yield torch.autograd, "_engine_run_backward", self._with_its_end_timed
        for name in ("send", "recv"):
            yield c10d.ProcessGroup, name, self._timed(PEERS, point_to_point=True)
        # Compiled code calls the operator itself. torch.compile does not look this deep.
        if operator := getattr(torch.ops._c10d_functional, "wait_tensor", None):
            yield operator.default, "_op", for_peers
            yield operator, "_op", for_peers
        if sight is Sight.DEVICE:
            yield from ((c10d.ProcessGroup, name, for_peers) for name in _COLLECTIVES)
            for name in ("wait_event", "wait_stream"):
                yield (
                    torch.cuda.Stream,
                    name,
                    self._timed(PEERS, only_from="torch.distributed.fsdp"),
                )

    def _holds_up_the_step(self) -> bool:
        """On CUDA, the backward pass runs on a thread of its own."""
        return self._progress.trains_here or self._torch._C._current_graph_task_id() != -1

    def _timed(
        self, kind: int, point_to_point: bool = False, only_from: str = ""
    ) -> Callable[[Any], Any]:
        """FSDP waits for the streams of its collectives, but a script may wait for any other."""
        cells = self._progress.cells

        def wrap(function: Any) -> Any:
            def timed(*args: Any, **kwargs: Any) -> Any:
                caller = sys._getframe(1).f_globals.get("__name__", "") if only_from else ""
                counts = caller.startswith(only_from) and self._holds_up_the_step()
                begun = self._begin() if counts else None
                if point_to_point and not cells[slot.STAGE]:
                    cells[slot.STAGE] = slot.UNKNOWN_STAGE
                try:
                    return function(*args, **kwargs)
                finally:
                    if begun:
                        self._end(kind, begun)

            return timed

        return wrap

    def _with_its_end_timed(self, run_backward: Any) -> Any:
        """DDP waits in native code, in a callback that the engine runs after the last gradient.

        Callbacks run in the order in which they came, so one that is queued at the root marks
        where that wait begins.
        """
        engine = self._torch.autograd.Variable._execution_engine

        def backward(roots: Any, *args: Any, **kwargs: Any) -> Any:
            marks: list[Any] = []

            def at_the_root(gradients: object) -> None:
                engine.queue_callback(lambda: marks.append(self._begin()))

            root = getattr(roots[0], "grad_fn", None) if roots else None
            counts = root and kwargs.get("accumulate_grad") and not _compiles_autograd()
            hook = root.register_prehook(at_the_root) if root and counts else None
            try:
                return run_backward(roots, *args, **kwargs)
            finally:
                if hook:
                    hook.remove()
                for begun in filter(None, marks):
                    self._end(PEERS, begun)

        return backward


def _native(owner: Any) -> type | None:
    return owner if type(owner).__name__.startswith("pybind11") else None


def _compiles_autograd() -> bool:
    """It would trace our hook into its graph."""
    compiler = sys.modules.get("torch._dynamo.compiled_autograd")
    return bool(getattr(compiler, "compiled_autograd_enabled", False))
