"""Tries device timing on this machine's GPU, in small jobs of their own."""

import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator, Mapping

from ft_profiling.doctor import Finding, note, ok, problem
from ft_profiling.sources.loading import load_analysis

_SCENES = {
    "forks": "a DataLoader that forks anew in each epoch",
    "graphs": "the capture and replay of a CUDA graph",
    "collectives": "DDP over NCCL, with one rank",
}
_PATIENCE_S = 180
_TIMING = "FT_PROFILING_DEVICE_TIMING"
_NOT_INHERITED = ("FT_PROFILING_", "OTEL_", "SLURM_", "OMPI_", "PMI", "RANK", "LOCAL_", "WORLD_")


def check_device(environ: Mapping[str, str]) -> Iterator[Finding]:
    clean = {name: value for name, value in environ.items() if not name.startswith(_NOT_INHERITED)}
    if failure := _failure_of(_trial("find"), clean):
        yield problem(
            f"Device timing was not tried, because no CUDA device can be used here: {failure}",
            "Run this on a GPU node, with torch's CUDA or ROCm build.",
        )
        return
    passed = 0
    for scene in _SCENES:
        yield (finding := _try(scene, clean))
        passed += finding.level == "ok"
    if passed == len(_SCENES):
        yield ok(f"To have stragglers found, start your job with {_TIMING}=1.")


def _try(scene: str, environ: Mapping[str, str]) -> Finding:
    what = _SCENES[scene]
    with tempfile.TemporaryDirectory() as folder:
        profiled = [sys.executable, "-m", "ft_profiling", "exec", "--profile-dir", folder, "--"]
        failure = _failure_of([*profiled, *_trial(scene)], {**environ, _TIMING: "1"})
        if failure is None and _was_timed(folder):
            return ok(f"Device timing works with {what}.")
    if failure and (bare := _failure_of(_trial(scene), environ)):
        return note(f"This fails without us too: {what}: {bare}", "Mend that, and try again.")
    return problem(
        f"Device timing fails with {what}: {failure or 'no step was timed on the device'}",
        f"Leave {_TIMING} unset.",
    )


def _trial(scene: str) -> list[str]:
    return [sys.executable, "-m", f"{__package__}.device_trial", scene]


def _failure_of(command: list[str], environ: Mapping[str, str]) -> str | None:
    """The last thing that it said, if it failed or we warned in it."""
    try:
        done = subprocess.run(
            command,
            env=environ,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            timeout=_PATIENCE_S,
        )
    except subprocess.TimeoutExpired:
        return f"it did not end within {_PATIENCE_S} s"
    _, warned, warning = done.stderr.partition("[ft_profiling] warning: ")
    if not done.returncode:
        return warning.partition("\n")[0] if warned else None
    own = done.stderr.partition("[ft_profiling] Fault tolerance summary")[0].splitlines()
    said = [line for line in own if line.strip() and not line.startswith("[ft_profiling]")]
    return said[-1][:300] if said else f"it ended with {done.returncode}"


def _was_timed(folder: str) -> bool:
    nodes = load_analysis([folder], progress=False).job.nodes if os.listdir(folder) else []
    return any(window.on_device for node in nodes for a in node.attempts for window in a.splits)
