"""Wrappers that time saves and loads, and tell which checkpoint each was about."""

from __future__ import annotations

import os
import sys
from time import monotonic

from ft_profiling.worker import attachment, latest_saves, phases, recovery, resumed_count, slot
from ft_profiling.worker.annotations import timed
from ft_profiling.worker.contents import BOTH, Contents, kinds_in
from ft_profiling.worker.dynamo import keep_eager
from ft_profiling.worker.phases import LOAD, SAVE
from ft_profiling.worker.progress import TRIAL_STEPS, Progress
from ft_profiling.worker.saved_files import SavedFiles, checkpoint_at, identify, path_of, real_path

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any

    from ft_profiling.worker.wrapping import Wrap

    # From a call's arguments to its file's path: "" if it has none, and None if it is memory.
    Locate = Callable[[Any, Any], str | None]

_WARM_UP_STEPS = 100  # a load within them may be the one that the job resumes from
_INSIDE_DCP = ".distcp"

_async_saves = 0  # that are being written
_untimed_load_told = _file_loaded = False
_allowance = iter(range(1, 500))  # of loads to look into: a data set may be read with torch.load


def argument(position: int, name: str) -> Locate:
    return lambda args, kwargs: path_of(
        args[position] if len(args) > position else kwargs.get(name)
    )


def dcp_metadata(args: Any, kwargs: Any) -> str:
    """The file that makes a distributed checkpoint whole."""
    storage = kwargs.get("storage_writer", kwargs.get("storage_reader", (*args, None, None)[1]))
    folder = path_of(kwargs.get("checkpoint_id") or getattr(storage, "path", None))
    return os.path.join(folder, ".metadata") if folder else ""


def saving(
    locate: Locate, outcome: int = slot.SAVED_FOR_TORCH, anything: bool = False, whole: bool = False
) -> Wrap:
    """A call that saves `anything` does not tell us that its file is a checkpoint.

    One that saves it `whole` has done so, whatever becomes of the call around it.
    """

    def wrap(function: Any) -> Any:
        def save(*args: Any, **kwargs: Any) -> Any:
            progress, path = attachment.progress, locate(args, kwargs)
            if progress is None or path is None or path.endswith(_INSIDE_DCP):
                return function(*args, **kwargs)
            around = phases.innermost(progress, SAVE) if progress.trains_here else None
            unnamed_elsewhere = not progress.trains_here and (_async_saves or not path)
            if unnamed_elsewhere or (around and around.in_background):
                return function(*args, **kwargs)
            number = progress.number
            progress.share()  # it shows that a Python works, whose steps we may not see
            with timed(SAVE):
                if progress.trains_here:
                    progress.name_checkpoint(checkpoint_at(real_path(path)))
                result = function(*args, **kwargs)
                file = identify(path).holding(Contents(args, kwargs))
                file.told = around is not None or not anything
                if whole and around:
                    around.end_with(file, outcome)
                else:
                    _saved(progress, file, outcome, number)
            return result

        return save

    return wrap


def pickling(function: Any) -> Any:
    """A pickle counts if it holds weights, or follows a save of the same step."""
    keep_eager(save := saving(argument(1, "file"), slot.SAVED, anything=True)(function))

    def dump(*args: Any, **kwargs: Any) -> Any:
        progress = attachment.progress
        if not (progress and progress.trains_here) or phases.innermost(progress, SAVE):
            return function(*args, **kwargs)
        counts = latest_saves.at_this_step(progress) or kinds_in(args, kwargs)
        return (save if counts else function)(*args, **kwargs)

    return dump


def _saved(progress: Progress, file: SavedFiles, outcome: int, number: float) -> None:
    whole = phases.innermost(progress, SAVE) if progress.trains_here else None
    if whole is None:
        latest_saves.tell(progress, outcome, 0.0, number, file)
    else:
        whole.add_file(file)
        if whole.outcome != slot.SAVED_FOR_TORCH:
            whole.outcome = outcome


def blocking(function: Any) -> Any:
    """For a call that is part of a save, but makes a checkpoint only if it writes a file."""

    def part_of_a_save(*args: Any, **kwargs: Any) -> Any:
        progress = attachment.progress
        entered = phases.enter(progress, SAVE) if progress and progress.source else None
        if entered is None:
            return function(*args, **kwargs)
        entered.outcome, completed = slot.BLOCKED_BY_SAVE, False
        try:
            result = function(*args, **kwargs)
            completed = True
        finally:
            entered.leave(completed)
        return result

    return part_of_a_save


def saving_asynchronously(function: Any) -> Any:
    keep_eager(staged := blocking(function))

    def async_save(*args: Any, **kwargs: Any) -> Any:
        global _async_saves
        progress = attachment.progress
        if progress is None:
            return function(*args, **kwargs)
        _async_saves += 1
        try:
            response = staged(*args, **kwargs)
        except BaseException:
            _async_saves -= 1
            raise
        _follow(progress, response, dcp_metadata(args, kwargs), args, kwargs)
        return response

    return async_save


def _follow(progress: Progress, response: Any, path: str, *saved: Any) -> None:
    """The checkpoint is whole once its future is done, and waiting for that is part of the save."""
    upload, number = getattr(response, "upload_completion", response), progress.number
    contents, told = Contents(*saved), False
    begin_in_background(progress, path)

    def tell() -> None:
        nonlocal told
        if not upload.cancelled() and type(upload).exception(upload) is None:
            progress.saved(slot.SAVED_FOR_TORCH, 0.0, number, identify(path).holding(contents))
        else:
            progress.saved(slot.SAVE_CUT, 0.0, number, SavedFiles(identify(path).path))
        told = True

    def done(future: Any) -> None:
        global _async_saves
        _async_saves -= 1
        tell()

    def waiting(function: Any) -> Any:
        """A future wakes its waiter before it calls back, and the waiter may then end at once."""

        def wait(*args: Any, **kwargs: Any) -> Any:
            result = function(*args, **kwargs)
            if not told and upload.done():
                tell()
            return result

        return blocking(wait)

    if hasattr(upload, "add_done_callback"):
        upload.add_done_callback(done)
        for future in {upload, getattr(response, "staging_completion", upload)}:
            future.result, future.exception = waiting(future.result), waiting(future.exception)


def begin_in_background(progress: Progress, path: str) -> None:
    around = phases.innermost(progress, SAVE)
    if around and not around.files:
        around.outcome = slot.BLOCKED_BY_SAVE
    files = identify(path)
    by_path = SavedFiles(files.path, files.keys[: slot.KEY_LENGTH])
    progress.saved(slot.SAVE_BEGUN, 0.0, progress.number, by_path)


def loading(locate: Locate) -> Wrap:
    def wrap(function: Any) -> Any:
        def load(*args: Any, **kwargs: Any) -> Any:
            global _file_loaded
            progress = attachment.progress
            if progress is None or (path := locate(args, kwargs)) is None:
                if progress and sys._getframe(1).f_globals.get("__name__") != "torch.storage":
                    _loaded_something(progress)  # unless it is a tensor in a pickle
                return function(*args, **kwargs)
            _file_loaded = True
            if not (progress.count <= TRIAL_STEPS and progress.trains_here and next(_allowance, 0)):
                _loaded_something(progress)
                return recovery.reloading(path, function, args, kwargs)
            with timed(LOAD):
                if whole := phases.innermost(progress, LOAD):
                    whole.add_file(identify(path))
                result = recovery.reloading(path, function, args, kwargs)
                if whole and whole.files:
                    whole.files.holds |= (holds := kinds_in(result, args, kwargs))
                    if holds == BOTH:
                        resumed_count.read(result)
                return result

        return load

    return wrap


loading_as_a_whole = loading(lambda args, kwargs: "")


def restoring(function: Any) -> Any:
    """Weights that came from no file that we saw may have come from one that we did not."""
    function = recovery.restoring(function)

    def load_state_dict(*args: Any, **kwargs: Any) -> Any:
        if (progress := attachment.progress) and progress.count <= 1 and not _file_loaded:
            _loaded_something(progress)
        return function(*args, **kwargs)

    return load_state_dict


def _loaded_something(progress: Progress) -> None:
    """It may have been a checkpoint, so nobody must conclude that none was loaded."""
    global _untimed_load_told
    early = progress.count <= _WARM_UP_STEPS
    if early and not _untimed_load_told and not phases.innermost(progress, SAVE, LOAD):
        _untimed_load_told = True
        progress.event(slot.LOADED, monotonic(), monotonic(), 0)
