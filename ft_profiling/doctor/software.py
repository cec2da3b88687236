"""torch, and the tools that captures can use."""

import importlib.metadata
import importlib.util
import re
import shutil
from collections.abc import Iterator, Mapping

from ft_profiling.capture.routing import TRACELENS
from ft_profiling.doctor import Finding, note, ok, problem
from ft_profiling.launchers.torchelastic.compatibility import Compatibility, examine
from ft_profiling.system.notices import debug

_OLDEST, _NEWEST_TRIED = (2, 4), (2, 14)
_INSTALL = "pip install 'torch>=2.4'"


def is_installed(module: str) -> bool:
    try:
        return importlib.util.find_spec(module) is not None
    except (ImportError, ValueError):
        return False


def torch_version() -> str | None:
    try:
        return importlib.metadata.version("torch")
    except importlib.metadata.PackageNotFoundError:
        return None


def check_torch() -> Iterator[Finding]:
    if not is_installed("torch"):
        yield problem(
            "torch is not installed. Reports work without it; profiling a torchrun job does not.",
            _INSTALL,
        )
        return
    try:
        found = examine()
    except Exception as error:
        debug(error)
        yield problem(
            f"torch cannot be imported ({type(error).__name__}: {str(error)[:200]}). "
            "Reports work without it.",
            f"Reinstall it: {_INSTALL} --force-reinstall",
        )
        return
    yield _check_fit(found)
    if not found.lacks:
        yield _check_stock_torchrun(found)


def _check_fit(found: Compatibility) -> Finding:
    version = tuple(map(int, re.findall(r"\d+", found.version)[:2]))
    if version < _OLDEST:
        return problem(f"torch {found.version} is older than 2.4.", _INSTALL)
    if found.lacks:
        return problem(
            f"Our hooks do not fit torch {found.version}: it lacks {', '.join(found.lacks)}. "
            "A job would run, but be profiled in part or not at all.",
            "Use a torch from 2.4 to 2.14, or a newer copy of ft_profiling.",
        )
    if version > _NEWEST_TRIED:
        return note(
            f"torch {found.version} has all that our hooks need, but is newer than any tried.",
            "Run `ft-profile demo` to see them work.",
        )
    return ok(f"torch {found.version}: our hooks fit it.")


def _check_stock_torchrun(found: Compatibility) -> Finding:
    if "ft_profiling" not in importlib.metadata.entry_points(group="torchrun.handlers").names:
        return note(
            "Stock torchrun cannot find us, as this copy of ft_profiling is not installed.",
            "Run `pip install .` in its checkout, or use `ft-profile run`.",
        )
    if not found.loads_plugins:
        return note(
            "This torchrun loads no plug-ins by itself, so FT_PROFILING_DIR alone does nothing.",
            "Use `ft-profile run`, or pass torchrun --logs-specs ft_profiling.",
        )
    return ok("FT_PROFILING_DIR=DIR torchrun ... is profiled too.")


def check_capture_tools(environ: Mapping[str, str]) -> Iterator[Finding]:
    """Look for the tools without running any."""
    yield ok("torch traces need no other tool.")
    path = environ.get("PATH", "")
    for name, purpose, remedy in (
        ("dynolog", "--via dynolog", "Install and start it: github.com/facebookincubator/dynolog"),
        (TRACELENS, "--analyze of a GPU trace", "Install github.com/AMD-AGI/TraceLens."),
        ("xprof", "viewing a JAX trace", "pip install xprof"),
    ):
        if found := shutil.which(name, path=path):
            yield ok(f"{found} serves {purpose}.")
        else:
            yield note(f"{name} is not on PATH; only {purpose} needs it.", remedy)
    if is_installed("jax"):
        yield ok("jax is installed, for --kind jax.")
    else:
        yield note("jax is not installed; only --kind jax needs it.", "pip install jax")
    if "KINETO_USE_DAEMON" in environ and not shutil.which("dynolog", path=path):
        yield note(
            "KINETO_USE_DAEMON is set: where no dynolog runs, Kineto floods the workers' logs.",
            "Unset it, unless this host runs dynolog.",
        )
