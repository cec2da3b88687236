"""The calls in which a rank waits for data or for its peers.

They are wrapped only during a step that is split, so that other steps pay nothing.
"""

from __future__ import annotations

import sys

from ft_profiling.worker import slot
from ft_profiling.worker.dynamo import keep_eager
from ft_profiling.worker.progress import Progress
from ft_profiling.worker.wrapping import disguise

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterator
    from typing import Any

DATA, PEERS = 0, 1
# On gloo these only start the work. NCCL puts a blocking one straight into the current stream.
_COLLECTIVES = (
    *("allreduce", "allreduce_coalesced", "reduce", "broadcast", "barrier", "gather", "scatter"),
    *("allgather", "_allgather_base", "all_gather_single", "allgather_into_tensor_coalesced"),
    *("reduce_scatter", "_reduce_scatter_base", "reduce_scatter_single"),
    *("reduce_scatter_tensor_coalesced", "alltoall", "alltoall_base", "all_to_all_single"),
)


class WaitingCalls:
    def __init__(
        self, progress: Progress, begin: Callable[[], Any], end: Callable[[int, Any], None]
    ) -> None:
        self._progress, self._begin, self._end = progress, begin, end
        self._torch = sys.modules["torch"]
        self._calls: list[tuple[Any, str, Any, Any]] = []  # owner, name, original, wrapper
        self._wrapped = self._distributed = False
        keep_eager(self._holds_up_the_step, _compiles_autograd, _leave_the_traceback)

    def wrap(self, on_device: bool) -> None:
        if self._wrapped:
            return
        distributed = self._torch.distributed
        joined = distributed.is_available() and distributed.is_initialized()
        if not self._calls or joined != self._distributed:
            self._calls, self._distributed = list(self._find(joined, on_device)), joined
        self._wrapped = True
        for owner, name, original, wrapper in self._calls:
            if vars(owner).get(name) is original:
                setattr(owner, name, wrapper)
            else:
                self._distributed = not joined  # another library has wrapped it: look again

    def unwrap(self) -> None:
        """A wrapper that another library has wrapped in its turn stays, and does nothing."""
        if self._wrapped:
            self._wrapped = False
            for owner, name, original, wrapper in self._calls:
                if vars(owner).get(name) is wrapper:
                    setattr(owner, name, original)

    def _find(self, joined: bool, on_device: bool) -> Iterator[tuple[Any, str, Any, Any]]:
        for owner, name, wrap in self._places(joined, on_device):
            if (original := vars(owner).get(name)) is not None:
                wrapper = wrap(original)
                disguised = disguise(wrapper, original, traceable=True, native_owner=_native(owner))
                keep_eager(wrapper, type(disguised).__get__, and_their_calls=False)
                yield owner, name, original, disguised

    def _places(self, joined: bool, on_device: bool) -> Iterator[tuple[Any, str, Any]]:
        torch, for_data, for_peers = self._torch, self._timed(DATA), self._timed(PEERS)
        loaders = torch.utils.data.dataloader
        yield loaders._BaseDataLoaderIter, "__next__", for_data
        if not joined:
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
        if on_device:
            yield from ((c10d.ProcessGroup, name, for_peers) for name in _COLLECTIVES)
            yield torch.cuda.Stream, "wait_event", for_peers

    def _holds_up_the_step(self) -> bool:
        """On CUDA, the backward pass runs on a thread of its own."""
        return self._progress.trains_here or self._torch._C._current_graph_task_id() != -1

    def _timed(self, kind: int, point_to_point: bool = False) -> Callable[[Any], Any]:
        cells = self._progress.cells

        def wrap(function: Any) -> Any:
            def timed(*args: Any, **kwargs: Any) -> Any:
                begun = self._begin() if self._holds_up_the_step() else None
                if point_to_point and not cells[slot.STAGE]:
                    cells[slot.STAGE] = slot.UNKNOWN_STAGE
                try:
                    return function(*args, **kwargs)
                except BaseException as error:
                    _leave_the_traceback(error)
                    raise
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
            except BaseException as error:
                _leave_the_traceback(error)
                raise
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


def _leave_the_traceback(error: BaseException) -> None:
    if error.__traceback__ is not None:
        error.__traceback__ = error.__traceback__.tb_next
