"""Under `ft-profile exec`: the calls that show which Pythons are ranks, and how they ended."""

from __future__ import annotations

import os
import sys

from ft_profiling.worker import attachment, exceptions, handled
from ft_profiling.worker.announcements import announce, stop_following
from ft_profiling.worker.placement import number, placement
from ft_profiling.worker.wrapping import proxy, wrap_functions

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    Patches = dict[str, Callable[[Any], None]]

_C10D = "torch.distributed.distributed_c10d"
_JOIN_PARAMETERS = ("backend", "init_method", "timeout", "world_size", "rank")


def added_to(patches: Patches) -> Patches:
    """`patches` are those of any worker."""

    def wrap_c10d(c10d: Any) -> None:
        patches[_C10D](c10d)
        wrap_functions(c10d, {"init_process_group": _announcing}, ["torch.distributed"])

    return {**patches, _C10D: wrap_c10d, "multiprocessing.process": _note_errors_of_children}


def announce_exit_codes() -> None:
    """Only a process's parent is sure to learn its exit code, and launchers are mostly Pythons."""
    wrap_functions(os, {"waitpid": _announcing_the_end}, exported_by=["posix"])


def _announcing_the_end(original: Any) -> Any:
    finalizing = sys.is_finalizing  # Popen.__del__ comes here while Python empties our modules

    def waitpid(pid: int, options: int, /) -> tuple[int, int]:
        child, status = original(pid, options)
        if child > 0 and not finalizing() and (os.WIFEXITED(status) or os.WIFSIGNALED(status)):
            announce("reaped", pid=child, exit_code=os.waitstatus_to_exitcode(status))
        return child, status

    return waitpid


def _announcing(original: Any) -> Any:
    def init_process_group(*args: Any, **kwargs: Any) -> Any:
        if not attachment.enlist() or attachment.parent is None:
            return original(*args, **kwargs)
        given = {**dict(zip(_JOIN_PARAMETERS, args, strict=False)), **kwargs}
        rank, world_size = _argument(given, "rank"), _argument(given, "world_size")
        endpoint = _endpoint(given.get("init_method"))
        announce("group", rank=rank, world_size=world_size, endpoint=endpoint)
        result = original(*args, **kwargs)
        if (c10d := sys.modules[_C10D]).is_initialized():
            rank, world_size = int(c10d.get_rank()), int(c10d.get_world_size())
            announce("group", rank=rank, world_size=world_size, endpoint=endpoint, joined=True)
            stop_following()
        return result

    return init_process_group


def _argument(given: dict[str, Any], name: str) -> int | None:
    value = given.get(name)
    return value if type(value) is int and value >= 0 else number(os.environ, name.upper())


def _endpoint(init_method: object) -> str | None:
    """Where the ranks meet, without any password."""
    if isinstance(init_method, str) and not init_method.startswith("env:"):
        return init_method.partition("?")[0].rpartition("@")[2].removeprefix("tcp://")[-300:]
    host, port = os.environ.get("MASTER_ADDR"), os.environ.get("MASTER_PORT")
    return f"{host}:{port}"[-300:] if host and port else None


def _note_errors_of_children(process: Any) -> None:
    """multiprocessing catches a child's exception, so the interpreter never reports it."""
    original = process.BaseProcess.run

    def run(self: Any) -> None:
        _announce_spawned(self)
        try:
            original(self)
        except SystemExit as leaving:
            # torch's spawn turns an exception into sys.exit(1).
            if leaving.code and leaving.__context__ and attachment.progress:
                exceptions.note(attachment.progress, leaving.__context__)
            raise
        except BaseException as error:
            if attachment.progress and handled.is_an_error(error):
                exceptions.note(attachment.progress, error)
            raise
        finally:
            attachment.leaving()

    process.BaseProcess.run = proxy(run, original)


def _announce_spawned(child: Any) -> None:
    """torch numbers the processes that it spawns, and on one host those are their ranks."""
    target, arguments = getattr(child, "_target", None), list(getattr(child, "_args", ()))
    if getattr(target, "__module__", None) != "torch.multiprocessing.spawn" or len(arguments) < 2:
        return
    on_first_host = not placement(os.environ)[0] and not number(os.environ, "NODE_RANK")
    if attachment.attach() and on_first_host and type(arguments[1]) is int:
        announce("spawned", rank=arguments[1])
