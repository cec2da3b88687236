"""Run by a worker's interpreter, because the agent put this folder first on its PYTHONPATH.

Any Python 3 may come here, so the syntax is old and nothing that we do may raise.
"""

import os
import sys


def _step_aside() -> str:
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    first, separator, rest = os.environ.get("PYTHONPATH", "").partition(os.pathsep)
    # Under `ft-profile exec` this Python may be a launcher, whose children need the probe.
    needed = os.environ.get("FT_PROFILING_WORKER_PID", "").startswith("below-")
    if first == here and separator and not needed:
        os.environ["PYTHONPATH"] = rest
    elif first == here and not needed:
        del os.environ["PYTHONPATH"]
    return os.path.dirname(os.path.dirname(here))


def _start_probe(package: str) -> None:
    try:
        import ft_profiling
    except ImportError:
        # This Python lacks our package. The agent's copy serves, as it needs no other.
        from importlib.util import module_from_spec, spec_from_file_location

        spec = spec_from_file_location("ft_profiling", os.path.join(package, "__init__.py"))
        assert spec and spec.loader
        ft_profiling = sys.modules["ft_profiling"] = module_from_spec(spec)
        spec.loader.exec_module(ft_profiling)
    from ft_profiling.worker.probe import start_with_interpreter

    start_with_interpreter()


def _hand_over() -> None:
    """The sitecustomize that we shadow runs as if we had not been there."""
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = ours
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise


_package = _step_aside()
try:
    if sys.version_info >= (3, 10):  # noqa: UP036
        _start_probe(_package)
except Exception as _error:
    sys.stderr.write("[ft_profiling] warning: this worker is not probed: " + repr(_error) + "\n")
_hand_over()
