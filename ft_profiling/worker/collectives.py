"""Reads Flight Recorder inside a worker, without ever asking a device anything.

Dumping NCCL's entries queries their CUDA events while it holds the GIL, and on a broken device
that never returns. So of NCCL we read the counters alone. gloo's entries have no events.
On ROCm even the counters come with a call into RCCL that may hang, so there we read nothing.
"""

import pickle
import sys
from collections.abc import Iterator
from typing import Any

from ft_profiling.system.guard import catching
from ft_profiling.worker.complaints import debug
from ft_profiling.worker.progress import Message

_MOST_PENDING = 16


def flight_recorders() -> list[Message]:
    """Return a dump, cut down, for each back end that has recorded anything."""
    c10d = sys.modules.get("torch._C._distributed_c10d")
    found = []
    readers = {"_dump_fr_trace": _gloo, "_dump_nccl_trace": _nccl}
    if getattr(sys.modules.get("torch.version"), "hip", None):
        del readers["_dump_nccl_trace"]
    for name, read in readers.items():
        with catching(Exception, then=debug):
            dump = getattr(c10d, name, None)
            if dump and (status := pickle.loads(dump(False, False, False)).get("pg_status")):
                found.append({"pg_status": status, **read(dump, status)})
    return found


def _is_busy(counters: Message) -> bool:
    return bool(counters["last_enqueued_collective"] != counters["last_completed_collective"])


def _gloo(dump: Any, status: Message) -> Message:
    """The entries are slow to dump, so they are left out while the rank is free to work."""
    if not any(map(_is_busy, status.values())):
        return {}
    entries = pickle.loads(dump(True, False, False)).get("entries", [])
    pending = [entry for entry in entries if not entry["retired"]][:_MOST_PENDING]
    latest = {entry["process_group"][0]: entry for entry in entries}
    busy = {entry["process_group"][0] for entry in pending}
    return {
        "entries": pending + [entry for entry in latest.values() if entry["retired"]],
        "pg_config": {name: _config(group) for name, group in _groups() if name in busy},
    }


def _nccl(dump: Any, status: Message) -> Message:
    """The counters are keyed by an index that is local to the rank: the back end's `uid`."""
    cuda = sys.modules["torch"].device("cuda")
    counted, config = {}, {}
    for name, group in _groups():
        with catching(RuntimeError, AttributeError, KeyError):
            backend = group._get_backend(cuda)
            backend = getattr(backend, "wrapped_pg", backend)
            counters = status[str(backend.uid)]
            counted[str(backend.uid)] = [name, backend._get_sequence_number_for_group()]
            if _is_busy(counters):
                config[name] = _config(group)
    if not counted:
        raise LookupError("no group is known by its index")
    return {"nccl_groups": counted, "pg_config": config}


def _world() -> Any:
    return sys.modules["torch.distributed.distributed_c10d"]._world


def _groups() -> Iterator[tuple[str, Any]]:
    return ((str(name), group) for group, name in list(_world().pg_names.items()))


def _config(group: Any) -> Message:
    ranks = str(list(_world().pg_group_ranks[group]))
    return {"desc": str(getattr(group, "group_desc", "")), "ranks": ranks}
