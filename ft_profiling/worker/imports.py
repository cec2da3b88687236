"""Calls around the import of named modules, without importing them ourselves."""

from __future__ import annotations

import sys

from ft_profiling.worker.complaints import guarded

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

    Patches = dict[str, Callable[[Any], None]]


class ImportWatch:
    """`after[name]` gets the module before its importer does. `around[name]()` is a context.

    `more(package)` adds to `after`, once for each package.
    """

    def __init__(
        self, after: Patches, around: dict[str, Callable[[], Any]], more: Callable[[str], Patches]
    ) -> None:
        self._after, self._around, self._more = after, around, more
        self._packages: set[str] = set()
        self._finding: set[str] = set()

    def install(self) -> None:
        for name in list(sys.modules):
            self._meet_package(name)
        for name in list(self._after):
            if name in sys.modules:
                self._imported(name, sys.modules[name])
        sys.meta_path.insert(0, self)

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        self._meet_package(name)
        # Another import hook may ask all finders in its turn.
        if (name not in self._after and name not in self._around) or name in self._finding:
            return None
        self._finding.add(name)
        try:
            for finder in sys.meta_path:
                if hasattr(finder, "find_spec") and (spec := finder.find_spec(name, path, target)):
                    self._watch(spec.loader, name)
                    return spec
        finally:
            self._finding.discard(name)
        return None

    def _meet_package(self, module: str) -> None:
        if (package := module.partition(".")[0]) not in self._packages:
            self._packages.add(package)
            with guarded(f"{package} is not profiled"):
                self._after.update(self._more(package))

    def _watch(self, loader: Any, name: str) -> None:
        # Only a loader made for this one module can be patched without touching others.
        if getattr(loader, "name", None) != name or not hasattr(loader, "__dict__"):
            return
        execute = loader.exec_module

        def exec_module(module: ModuleType) -> None:
            del loader.exec_module
            if context := self._around.pop(name, None):
                with context():
                    execute(module)
            else:
                execute(module)
            self._imported(name, module)

        loader.exec_module = exec_module

    def _imported(self, name: str, module: ModuleType) -> None:
        with guarded(f"{name} is not as expected, so it is not profiled"):
            if patch := self._after.pop(name, None):
                patch(module)
