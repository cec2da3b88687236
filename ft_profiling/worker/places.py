"""Names the place at which a stack stands: an import, the compiler, data, a wait or the script."""

from __future__ import annotations

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import CodeType, FrameType

    # The part, the package or the function, what an advice could spare of it, and the line.
    Place = tuple[str, str | None, str | None, int]

_IMPORT, _COMPILE, _BACK_END, _DATA, _LOADER, _WAIT, _LIBRARY, _PLUMBING, _OWN = range(9)
_KINDS_OF_FILES = {
    _IMPORT: ("<frozen importlib",),
    _COMPILE: ("/torch/_dynamo/convert_frame.py", "/jax/_src/compiler.py"),
    _BACK_END: ("/torch/_inductor/compile_fx.py", "/torch/_inductor/async_compile.py"),
    _LOADER: ("/torch/utils/data/dataloader.py", "/torchdata/", "/accelerate/data_loader.py"),
    _DATA: ("/torch/utils/data/", "-packages/datasets/", "-packages/webdataset/"),
    _WAIT: ("/distributed_c10d.py", "/torch/distributed/utils.py", "/nn/parallel/distributed.py"),
    _PLUMBING: ("/ft_profiling/worker/", "-packages/torch/", "/torchinductor_", "<frozen "),
    _LIBRARY: ("-packages/",),
}
_STANDARD_LIBRARY = os.path.dirname(os.__file__) + "/"
_kinds: dict[str, int] = {}
_of_a_data_set: dict[CodeType, bool] = {}


def _kind(frame: FrameType) -> int:
    file = frame.f_code.co_filename
    if file not in _kinds:
        found = (kind for kind, names in _KINDS_OF_FILES.items() if any(n in file for n in names))
        _kinds[file] = next(found, _PLUMBING if file.startswith(_STANDARD_LIBRARY) else _OWN)
    imported = _kinds[file] in (_COMPILE, _BACK_END) and frame.f_code.co_name == "<module>"
    return _PLUMBING if imported else _kinds[file]


def place_of(calls: list[FrameType], idle: bool) -> Place:
    """`calls` has the innermost first. An `idle` process has used next to no CPU of late."""
    kinds = [_kind(frame) for frame in calls]
    if _COMPILE in kinds or _BACK_END in kinds:
        return "compile", None, "back_end" if _BACK_END in kinds else None, 0
    wanted = _OWN if _OWN in kinds else _LIBRARY
    depth = kinds.index(wanted) if wanted in kinds else len(calls) - 1
    if _IMPORT in kinds[:depth]:
        return _import(calls[:depth], kinds[:depth])
    if _waits_for_peers(calls, kinds, idle):
        return "waiting", *_line(calls, depth)
    if _LOADER in kinds:
        return "data", _line(calls, depth)[0], "loader", calls[depth].f_lineno or 0
    own = (frame.f_code for frame, kind in zip(calls, kinds, strict=True) if kind == _OWN)
    if _DATA in kinds or any(map(_is_of_a_data_set, own)):
        return "data", _line(calls, depth)[0], "data_set", calls[depth].f_lineno or 0
    if _IMPORT in kinds:
        inner = kinds.index(_IMPORT) + 1
        return _import(calls[:inner], kinds[:inner])
    return "script", *_line(calls, depth)


def _line(calls: list[FrameType], depth: int) -> tuple[str, None, int]:
    """A function's own work is one place. Each of its calls into a library is another."""
    code, line = calls[depth].f_code, calls[depth].f_lineno or 0
    shown = "{}" if depth == 0 and code.co_name != "<module>" else line
    return f"{code.co_filename.rpartition('/')[2]}:{shown} in {code.co_name}", None, line


def _import(calls: list[FrameType], kinds: list[int]) -> Place:
    """By the package that was asked for, whatever that imports in its turn."""
    outermost = len(kinds) - 1 - kinds[::-1].index(_IMPORT)
    modules = [frame for frame in calls[:outermost] if frame.f_code.co_name == "<module>"]
    name = modules[-1].f_globals.get("__name__") if modules else None
    package = name.partition(".")[0] if isinstance(name, str) else None
    return "imports", package, None, 0


def _waits_for_peers(calls: list[FrameType], kinds: list[int], idle: bool) -> bool:
    """DDP waits inside the backward pass."""
    name = next(
        (f.f_code.co_name for f in calls if "/ft_profiling/" not in f.f_code.co_filename), ""
    )
    return _WAIT in kinds[:2] or (idle and name == "_engine_run_backward")


def _is_of_a_data_set(code: CodeType) -> bool:
    if code not in _of_a_data_set:
        base = getattr(sys.modules.get("torch.utils.data.dataset"), "Dataset", None)
        classes = [base] if base and code.co_varnames[:1] == ("self",) else []
        for known in classes:
            classes += type.__subclasses__(known)
        methods = (vars(known).get(code.co_name) for known in classes)
        _of_a_data_set[code] = any(getattr(method, "__code__", None) is code for method in methods)
    return _of_a_data_set[code]
