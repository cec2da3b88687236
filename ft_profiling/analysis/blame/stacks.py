"""What a rank's stack says: where the user's code stands, and whether it waits for its peers."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from functools import lru_cache

from ft_profiling.model.history import RankState

_FRAME = re.compile(r'^[ |]*File "(.*)", line (\d+),? in (.+)$', re.MULTILINE)
_PYTHONS_OR_TORCHS = re.compile(
    r"^<(?!string>|stdin>)|/lib(64)?/python\d[\d.]*t?/(?!site-packages|dist-packages)"
    r"|(^|/)torch/|/ft_profiling/worker/|/torchinductor_|/bin/[^/.]+$"
)
_INSTALLED = re.compile(r"/(site|dist)-packages/")
_PACKAGE = re.compile(r"-packages/([^/]+)/")
_IN_TORCH_DISTRIBUTED = re.compile(
    r"torch/distributed/(distributed_c10d|c10d_logger|rendezvous|utils)\.py"
    r"|torch/nn/parallel/distributed\.py|in _wait_batch_p2p$"
)
# DDP waits for its all-reduce inside the backward pass, with no frame of torch.distributed.
_MAY_WAIT = re.compile(r"in (_engine_run_backward|synchronize)$")


@lru_cache(maxsize=1024)
def where(stack: str | None) -> str | None:
    """Return the innermost frame of the user's own code, as "data.py:58 in read_shard".

    If all the code is installed as packages, it is the innermost frame outside Python and torch.
    """
    frames = [it for it in _FRAME.findall(stack or "") if not _PYTHONS_OR_TORCHS.search(it[0])]
    own = [frame for frame in frames if not _INSTALLED.search(frame[0])] or frames
    return _place(*own[-1]) if own else None


def inside_a_library(stack: str | None) -> str | None:
    """Where the user's innermost line only starts a trainer, the library's says more."""
    frames = _FRAME.findall(stack or "")
    outside = [it for it in frames if not _PYTHONS_OR_TORCHS.search(it[0])]
    if not outside or _place(*outside[-1]) == where(stack):
        return None
    called = frames[-1][2].strip()
    telling = outside[-1] != frames[-1] and not called.startswith(("_", "<"))
    whose = f"{package[1]}'s " if (package := _PACKAGE.search(outside[-1][0])) else ""
    return whose + _place(*outside[-1]) + (f", which called {called}()" if telling else "")


def places(stack: str | None) -> list[str]:
    return [_place(*frame) for frame in _FRAME.findall(stack or "")]


def _place(path: str, line: str, function: str) -> str:
    return f"{path.rpartition('/')[2]}:{line} in {function.strip()}"


def place_of(state: RankState) -> str | None:
    return state.where or where(state.stack)


def innermost_frame(stack: str | None) -> str:
    frames = [line.strip() for line in (stack or "").splitlines() if line.startswith("  File ")]
    return frames[-1] if frames else ""


def torch_call(stack: str | None) -> str | None:
    """Return the function of torch.distributed that the script called, if it stands in one."""
    frames = _FRAME.findall(stack or "")
    names = (name for path, _, name in frames if path.endswith("/distributed_c10d.py"))
    return next(names, None)


@lru_cache(maxsize=1024)
def waits_in(stack: str | None, collectives_known: bool = False) -> bool:
    """Say whether the stack is that of a rank which waits for its peers."""
    frame = innermost_frame(stack)
    may_wait = not collectives_known and _MAY_WAIT.search(frame)
    return bool(may_wait or _IN_TORCH_DISTRIBUTED.search(frame))


def is_waiting(state: RankState) -> bool:
    if state.absence == "left":
        return False
    comms = state.comms
    return bool(state.waiting or (comms and comms.pending)) or waits_in(state.stack, bool(comms))


def waits_for_a_loader(stack: str | None) -> bool:
    return any(name == "_try_get_data" for _, _, name in _FRAME.findall(stack or ""))


def is_in_torch(state: RankState) -> bool:
    return "/torch/nn/" in innermost_frame(state.stack) and not is_waiting(state)


def are_at_work(states: Collection[RankState], training: bool = True) -> bool:
    """Whether ranks that make no step are working all the same, and so do not hang.

    Before they train, it is usual for all to wait while one prepares something.
    """
    idle = [state for state in states if not (state.moving or state.working)]
    return len(idle) < len(states) and not (training and any(map(is_waiting, idle)))


def group_by_likeness(states: Iterable[RankState]) -> list[list[RankState]]:
    """Return the ranks that stand in the same calls, the smallest group first."""
    groups: dict[tuple[object, ...], list[RankState]] = defaultdict(list)
    for state in sorted(states, key=lambda state: state.rank):
        calls = _without_lines(state.stack or "")
        groups[state.phase, state.absence, is_waiting(state), place_of(state), calls].append(state)
    return sorted(groups.values(), key=len)


@lru_cache(maxsize=1024)
def _without_lines(stack: str) -> str:
    return re.sub(r", line \d+", "", stack)
