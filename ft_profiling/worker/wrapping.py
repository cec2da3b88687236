"""Wrappers for the functions of other packages."""

from __future__ import annotations

import sys

from ft_profiling.worker import dynamo

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Iterable, Mapping
    from typing import Any

    Wrap = Callable[[Any], Any]  # from a function to its wrapper


def wrap_functions(
    module: Any, wraps: Mapping[str, Wrap], exported_by: Iterable[str] = (), traceable: bool = False
) -> None:
    """A name is a function's or "Class.method". One that the module lacks is passed over."""
    for path, wrap in wraps.items():
        kind, _, name = path.rpartition(".")
        owner = vars(module).get(kind, object) if kind else module
        if original := vars(owner).get(name):
            dynamo.keep_eager(wrapper := wrap(original))
            replacement = proxy(wrapper, original, traceable)
            for holder in (owner, *map(sys.modules.get, exported_by)):
                if holder is not None and vars(holder).get(name) is original:
                    setattr(holder, name, replacement)


def proxy(
    wrapper: Callable[..., Any],
    original: Any,
    traceable: bool = False,
    native_owner: type | None = None,
) -> Any:
    """Return an object that runs `wrapper` when called, and has the attributes of `original`.

    functools.wraps is not enough: scripts read `torch.load.__code__` and set its defaults.
    torch.compile traces the original if it is `traceable`, and otherwise breaks its graph there.
    Subclasses of a `native_owner` keep the original: pybind11 would take the wrapper for their
    override of the method, and the two would call each other without end.
    """

    class FunctionProxy:
        __call__ = staticmethod(wrapper)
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

    return FunctionProxy()
