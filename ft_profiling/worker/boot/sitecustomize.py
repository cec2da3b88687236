"""Run by a worker's interpreter, because the agent put this folder first on its PYTHONPATH.

Any Python may come here, 2.7 too, so the syntax is old and nothing that we do may raise.
"""

import os
import sys


def _step_aside():
    # type: () -> str
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    first, separator, rest = os.environ.get("PYTHONPATH", "").partition(os.pathsep)
    if separator and os.environ.get("FT_PROFILING_WORKER_HAD_NO_PATH"):
        _keep_the_working_directory()
    # Under `ft-profile exec` this Python may be a launcher, whose children need the probe.
    needed = os.environ.get("FT_PROFILING_WORKER_PID", "").startswith("below-")
    if first == here and separator and not needed:
        os.environ["PYTHONPATH"] = rest
    elif first == here and not needed:
        del os.environ["PYTHONPATH"]
    return os.path.dirname(os.path.dirname(os.path.dirname(here)))


def _keep_the_working_directory():
    # type: () -> None
    """Without us, `PYTHONPATH=$PYTHONPATH:src` would have had an empty entry, which means that.

    It goes last, where it hides nothing from a script that would have had no such entry.
    """
    try:
        sys.path.append(os.getcwd())
    except OSError:
        return


def _start_probe(folder):
    # type: (str) -> None
    """If this Python lacks our package, the agent's copy serves, as it needs no other."""
    sys.path.append(folder)
    try:
        import ft_profiling  # noqa: F401
    finally:
        sys.path.pop()
    from ft_profiling.worker.probe import start_with_interpreter

    start_with_interpreter()


def _hand_over():
    # type: () -> None
    """The sitecustomize that we shadow runs as if we had not been there."""
    ours = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        sys.modules["sitecustomize"] = ours
        if getattr(error, "name", "sitecustomize") != "sitecustomize":
            raise


_folder = _step_aside()
try:
    if sys.version_info >= (3, 10):  # noqa: UP036
        _start_probe(_folder)
except Exception as _error:  # the script has yet to set a signal's handler
    sys.stderr.write("[ft_profiling] warning: this worker is not probed: " + repr(_error) + "\n")
    if os.environ.get("FT_PROFILING_DEBUG", "").strip() == "1":
        sys.__excepthook__(type(_error), _error, _error.__traceback__)
_hand_over()
