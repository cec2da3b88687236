"""Wraps a function so that a script which inspects it, or is warned by it, sees no wrapper."""

from __future__ import annotations

from ft_profiling.worker import dynamo

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from types import CodeType
    from typing import Any

# `stacklevel` passes over the frames of any file whose name holds "importlib" and "_bootstrap".
_SKIPPED_FILE = "<ft_profiling wrapper, skipped like importlib._bootstrap>"
_skipped_code: dict[CodeType, CodeType] = {}


def skipped_by_warnings(function: Callable[..., Any]) -> Callable[..., Any]:
    """A warning that is meant for the caller goes to this function's caller."""
    code = function.__code__
    function.__code__ = _skipped_code.setdefault(code, code.replace(co_filename=_SKIPPED_FILE))
    return function


def is_ours(file: str) -> bool:
    return file == _SKIPPED_FILE


def disguise(
    wrapper: Callable[..., Any],
    original: Any,
    traceable: bool = False,
    native_owner: type | None = None,
) -> Any:
    """Return an object that runs `wrapper` when called, and is `original` in all else.

    functools.wraps is not enough, since it cannot copy `__code__` and the defaults.
    torch.compile traces the original if it is `traceable`, and otherwise breaks its graph there.
    Subclasses of a `native_owner` keep the original: pybind11 would take the wrapper for their
    override of the method, and the two would call each other without end.
    """

    class Disguised:
        __call__ = staticmethod(skipped_by_warnings(wrapper))
        _ft_profiling = True
        _torchdynamo_disable = not traceable

        def __getattribute__(self, name: str) -> Any:
            if name in ("__get__", "__reduce_ex__", "_ft_profiling", "_torchdynamo_disable"):
                return object.__getattribute__(self, name)
            return getattr(original, name)

        def __setattr__(self, name: str, value: object) -> None:
            setattr(original, name, value)

        def __delattr__(self, name: str) -> None:
            delattr(original, name)

        def __get__(self, instance: object, owner: type | None = None) -> Any:
            if native_owner and instance is not None and type(instance) is not native_owner:
                return original.__get__(instance)
            if traceable and not native_owner and instance is not None and dynamo.is_compiling():
                # torch 2.8 traces this method, and cannot trace a function's own `__get__`.
                return lambda *args, **kwargs: original(instance, *args, **kwargs)
            binds = instance is not None and hasattr(original, "__get__")
            return type(original.__get__(instance))(self, instance) if binds else self

        def __reduce_ex__(self, protocol: object) -> str:
            return str(original.__qualname__)

        def __hash__(self) -> int:
            return hash(original)

        def __repr__(self) -> str:
            return repr(original)

    return Disguised()
