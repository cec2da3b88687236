"""What the script's source and its first step's stack show of the names that it imports."""

from __future__ import annotations

import ast
import re
from itertools import dropwhile, takewhile
from types import FrameType

_LOOPS = (ast.For, ast.While)


class Script:
    def __init__(self, calls: list[FrameType]) -> None:
        """`calls` has the innermost first."""
        outermost_first = dropwhile(lambda frame: not _is_the_scripts(frame), reversed(calls))
        frames = list(takewhile(_is_the_scripts, outermost_first))
        self._tree = _parse(frames[0].f_code.co_filename) if frames else ast.Module([], [])
        self._uses: dict[str, list[int]] = {}  # each name's lines
        self._imports: dict[str, list[tuple[ast.stmt, str]]] = {}  # by package, with what they bind
        for node in ast.walk(self._tree):
            self._note(node)
        self._functions = {
            node.name: node for node in self._tree.body if isinstance(node, ast.FunctionDef)
        }
        self._late = self._lines_after(frames)
        self._add_late_functions()

    @property
    def packages(self) -> set[str]:
        return set(self._imports)

    def uses_only_after_training(self, package: str) -> bool:
        """An import whose name is never used may be there for its effect."""
        early = [own for own in self._imports.get(package, ()) if own[0].lineno not in self._late]
        return bool(early) and all(
            statement in self._tree.body and self._is_late(name) for statement, name in early
        )

    def _note(self, node: ast.AST) -> None:
        if isinstance(node, ast.Name):
            self._uses.setdefault(node.id, []).append(node.lineno)
        elif isinstance(node, ast.Import | ast.ImportFrom):
            for alias in node.names:
                package = (getattr(node, "module", None) or alias.name).partition(".")[0]
                bound = alias.asname or alias.name.partition(".")[0]
                self._imports.setdefault(package, []).append((node, bound))

    def _is_late(self, name: str) -> bool:
        return name in self._uses and self._late.issuperset(self._uses[name])

    def _lines_after(self, frames: list[FrameType]) -> set[int]:
        """Those that follow the outermost loop. What is inside one comes again with each epoch."""
        late: set[int] = set()
        for frame in frames:
            name, line = frame.f_code.co_name, frame.f_lineno or 0
            called_once = name in self._functions and len(self._uses.get(name, ())) == 1
            if name != "<module>" and not called_once:
                break
            body = self._functions.get(name, self._tree).body
            statements = (s for top in body for s in ast.walk(top) if isinstance(s, ast.stmt))
            around = [statement for statement in statements if line in _lines([statement])]
            loops = [statement for statement in around if isinstance(statement, _LOOPS)]
            if not around:
                break
            late.update(range(_lines(loops[:1] or around[-1:]).stop, _lines(body).stop))
            if loops:
                break
        return late

    def _add_late_functions(self) -> None:
        """Those that only late lines name. A decorator may hand its function to anyone."""
        waiting = [node for node in self._functions.values() if not node.decorator_list]
        while function := next((node for node in waiting if self._is_late(node.name)), None):
            waiting.remove(function)
            self._late.update(_lines(function.body))


def _is_the_scripts(frame: FrameType) -> bool:
    return frame.f_globals.get("__name__") == "__main__"


def _parse(path: str) -> ast.Module:
    """Without its escapes, since Python would warn once more of those that it does not know."""
    with open(path, "rb") as file:
        return ast.parse(re.sub(rb"\\[!-~]", b"__", file.read()))


def _lines(statements: list[ast.stmt] | list[ast.For | ast.While]) -> range:
    return range(statements[0].lineno, (statements[-1].end_lineno or 0) + 1)
