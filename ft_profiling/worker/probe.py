"""Puts the probe into a worker whose script knows nothing of us."""

from __future__ import annotations

import os
import sys
from time import monotonic

from ft_profiling.system.guard import catching
from ft_profiling.worker import (
    attachment,
    error_calls,
    exceptions,
    handled,
    sampling,
    signal_calls,
    slot,
    torch_calls,
)
from ft_profiling.worker.annotations import timed
from ft_profiling.worker.complaints import guarded
from ft_profiling.worker.exec_calls import follow_exec
from ft_profiling.worker.imports import ImportWatch
from ft_profiling.worker.placement import placement
from ft_profiling.worker.threads import has_a_thread_pool
from ft_profiling.worker.trainers import ADAPTERS

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

_wrapped = False


def start_with_interpreter() -> None:
    if progress := attachment.attach():
        progress.note({"interpreter": monotonic()})
        _wrap_calls()


def _wrap_calls() -> None:
    global _wrapped
    if _wrapped:
        return  # a fork of an agent that runs under `ft-profile exec`
    _wrapped = True
    follow_exec()
    error_calls.watch_for_errors()
    signal_calls.watch_handlers()
    patches = {**error_calls.patches(), **torch_calls.patches(), "jax": _enlist_a_known_rank}
    if attachment.parent is not None:
        from ft_profiling.worker import descendant_calls

        descendant_calls.announce_exit_codes()
        patches = descendant_calls.added_to(patches)
    around: Any = {"torch": _importing_torch, "torch._dynamo": _about_to_train}
    ImportWatch(patches, around, _meet_package).install()


def _meet_package(package: str) -> dict[str, Callable[[Any], None]]:
    if _may_be_sampled(package):
        sampling.begin_at_the_start(attachment.progress)
    return torch_calls.patches_for(package)


def _may_be_sampled(package: str) -> bool:
    """Below `exec` any Python may be a helper, to which a first thread forbids `unshare`."""
    if package in sys.modules:
        return False
    if attachment.parent is None:
        ours = package == "ft_profiling" or package.startswith("_")
        return not (ours or package in sys.stdlib_module_names or package.endswith("customize"))
    numbered = package in ("torch", "jax") and placement(os.environ)[0] is not None
    return numbered or package in ADAPTERS or has_a_thread_pool()


def _about_to_train() -> catching:
    """The first optimizer makes this import, which takes seconds."""
    sampling.begin_at_the_start(attachment.progress)
    return catching()


def _importing_torch() -> timed:
    _enlist_a_known_rank()
    return timed("import_torch")


def _enlist_a_known_rank(framework: object = None) -> None:
    """An agent starts nothing but ranks. Below `exec`, a helper may import a framework too."""
    if attachment.parent is None:
        attachment.enlist()


class ProbedFunction:
    """An entry point that is a function, which may run in a fork with no interpreter's start."""

    def __init__(self, function: Callable[..., Any], probe: bool) -> None:
        self._function, self._probe = function, probe
        self.__name__ = getattr(function, "__name__", "entrypoint")
        self.__qualname__ = getattr(function, "__qualname__", self.__name__)

    def __call__(self, *args: Any) -> Any:
        with guarded("this worker is not probed"):
            self._start()
        try:
            return self._function(*args)
        except BaseException as error:
            if attachment.progress and handled.is_an_error(error):
                exceptions.note(attachment.progress, error)
            raise
        finally:
            attachment.leaving()

    def _start(self) -> None:
        os.environ[slot.OWNER_VARIABLE] = str(os.getpid())
        attachment.decided = False
        if self._probe and attachment.enlist():
            _wrap_calls()
