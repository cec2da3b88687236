"""What was released stays: the public names, and every format that users have stored."""

import inspect
import json
import re
from pathlib import Path

import pytest

import ft_profiling
from ft_profiling.cli import main
from ft_profiling.journal import VERSION

JOURNALS = Path(__file__).parent / "journals"
DETAILS = "failed_rank failed_at exit_code signal message traceback round world_size"
SIGNATURES = {
    "FaultToleranceProfiler": "(directory=None, job_id=None, node_id=None, clock=None)",
    "FaultToleranceProfiler.close": "(self, outcome='succeeded')",
    "FaultToleranceProfiler.disable": "(self)",
    "FaultToleranceProfiler.enable": "(self)",
    "FaultToleranceProfiler.is_enabled": "(self)",
    "FaultToleranceProfiler.record_event": "(self, event, node_id=None, group_rank=None, *, "
    + ", ".join(f"{name}=None" for name in DETAILS.split())
    + ")",
    "FaultToleranceProfiler.record_step": "(self, step)",
    "FaultToleranceProfiler.report": "(self)",
    "FaultToleranceProfiler.span": "(self, name)",
    "Report.to_dict": "(self)",
    "disable": "()",
    "enable": "()",
    "get_profiler": "()",
    "install": "()",
    "instrument": "(agent)",
    "is_enabled": "()",
    "load": "(*paths, job_id=None)",
    "load_all": "(*paths)",
    "log_profiling_summary": "()",
    "phase": "(name)",
    "record_profiling_event": "(event, node_id=None, rank=None)",
    "step": "(n)",
}
FLAGS = {
    "demo": "--profile-dir",
    "report": "--job --sacct --details --format -o",
    "verdict": "--job --format",
    "status": "--watch --format",
    "jobs": "--since --check --format -o",
    "export": "--job --to",
    "capture": "--job --kind --ranks --duration --timeout --no-wait --via --analyze --format",
    "captures": "--format",
    "doctor": "--device",
}


def bare_signature(dotted):
    thing = ft_profiling
    for name in dotted.split("."):
        thing = getattr(thing, name)
    parameters = inspect.signature(thing).parameters.values()
    return str(inspect.Signature([p.replace(annotation=p.empty) for p in parameters]))


def test_the_public_names_and_signatures():
    methods = [name for name in vars(ft_profiling.FaultToleranceProfiler) if name[0] != "_"]
    names = {*ft_profiling.__all__, *(f"FaultToleranceProfiler.{name}" for name in methods)}

    assert names ^ set(SIGNATURES) == {"ProfilingEvent", "Report", "Report.to_dict", "__version__"}
    assert {name: bare_signature(name) for name in SIGNATURES} == SIGNATURES


def test_the_events():
    values = (
        "failure_detected worker_terminated rendezvous_started rendezvous_completed "
        "worker_start_started worker_start_completed"
    )
    assert [(e.name, e.value) for e in ft_profiling.ProfilingEvent] == [
        (v.upper(), v) for v in values.split()
    ]


@pytest.mark.parametrize("command", FLAGS)
def test_the_flags(command, capsys):
    with pytest.raises(SystemExit):
        main([command, "--help"])
    usage = capsys.readouterr().out.partition("\n\n")[0]

    assert set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", usage)) == {"-h", *FLAGS[command].split()}


def as_far_as(expected, actual):
    """Objects may gain fields, and prose may be reworded."""
    if isinstance(expected, dict) and isinstance(actual, dict):
        return {key: as_far_as(expected[key], actual[key]) for key in expected}
    if isinstance(expected, list) and isinstance(actual, list) and len(expected) == len(actual):
        return [as_far_as(*pair) for pair in zip(expected, actual, strict=True)]
    return expected if expected == "..." and isinstance(actual, str) else actual


@pytest.mark.parametrize("version", range(1, VERSION + 1))
def test_a_journal_of_each_version_gives_its_report(version):
    folder = JOURNALS / f"v{version}"
    expected = json.loads((folder / "report.json").read_text())

    assert as_far_as(expected, ft_profiling.load(folder).to_dict()) == expected
