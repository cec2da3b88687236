"""Finds a slow import that the script makes at its top, and needs only once training is over."""

from __future__ import annotations

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterable, Mapping
    from types import FrameType
    from typing import Any

    Chain = tuple[str, ...]  # the packages on a stack, the outermost first

# Any other import may register or patch something that training needs, though no name shows it.
_MOVABLE = ("matplotlib", "pandas", "plotly", "scipy", "seaborn", "sklearn", "statsmodels", "umap")
_NO_PACKAGES = {"", "__main__", "ft_profiling", *sys.stdlib_module_names}
_WORTH_A_LOOK_S = 0.5
_Module, _Function = type(sys), type(lambda: None)


def chain_of(calls: list[FrameType]) -> Chain:
    """What an import calls is of that import's time, in whichever package it is."""
    on_the_stack = _packages(calls)
    importing = _packages([frame for frame in calls if frame.f_code.co_name == "<module>"])
    return importing if importing[:1] == on_the_stack[:1] else on_the_stack


def _packages(calls: list[FrameType]) -> Chain:
    names = dict.fromkeys(_package(frame.f_globals.get("__name__")) for frame in reversed(calls))
    return tuple(name for name in names if name not in _NO_PACKAGES)


def spared(spent: Mapping[Chain, float], calls: list[FrameType]) -> list[Chain]:
    """Those that a later import of one package would spare. `calls` are of the first step."""

    def seconds(chains: Iterable[Chain]) -> float:
        return sum(spent[chain] for chain in chains)

    chains = {name: [chain for chain in spent if chain[0] == name] for name in _MOVABLE}
    slow = [name for name in chains if seconds(chains[name]) >= _WORTH_A_LOOK_S]
    if not slow:
        return []
    from ft_profiling.worker.script_names import Script

    script = Script(calls)
    late = list(filter(script.uses_only_after_training, slow))
    references, found = _references() if late else {}, []
    for package in late:
        seen_elsewhere = {name for chain in spent if chain[0] != package for name in chain}
        references["__main__"] = (script.packages - {package}) | seen_elsewhere
        needed = _reached(references.keys() - _reached([package], references), references)
        found.append([chain for chain in chains[package] if needed.isdisjoint(chain)])
    return max(found, key=seconds, default=[])


def _references() -> dict[str, set[str]]:
    """For each loaded package, those from which its modules have taken a name."""
    found: dict[str, set[str]] = {}
    for module in list(sys.modules.values()):
        if issubclass(type(module), _Module):
            homes = set(map(_home, list(_names_of(module).values())))
            found.setdefault(_package(_home(module)), set()).update(map(_package, homes))
    return {name: used - {"__main__"} for name, used in found.items()}


def _names_of(module: Any) -> dict[str, Any]:
    """A lazy module would load itself if we asked it."""
    names: dict[str, Any] = object.__getattribute__(module, "__dict__")
    return names


def _home(value: Any) -> str:
    """`isinstance` would ask the value, which may be a proxy."""
    kind = type(value)
    if issubclass(kind, _Module):
        home = _names_of(value).get("__name__")
    else:
        is_defined = kind is _Function or issubclass(kind, type)
        home = getattr(value if is_defined else kind, "__module__", None)
    return home if type(home) is str else ""


def _package(module: object) -> str:
    return module.partition(".")[0] if isinstance(module, str) else ""


def _reached(first: Iterable[str], references: Mapping[str, set[str]]) -> set[str]:
    reached = newest = set(first)
    while newest := {used for name in newest for used in references.get(name, ())} - reached:
        reached = reached | newest
    return reached
