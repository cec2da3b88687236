"""A script does under the probe what it does without it."""

import ast
import glob
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import ft_profiling
from ft_profiling.worker import slot
from tests.capture.harness import capture, ended
from tests.cluster import PROGRAMS
from tests.launchers.command import jobs

DELICATE = PROGRAMS / "delicate.py"
PACKAGE = Path(ft_profiling.__file__).parent
WAYS_IN = {
    "bare": lambda cluster, name: cluster.spawn(sys.executable, DELICATE, name),
    "exec": lambda cluster, name: jobs.start(cluster, sys.executable, DELICATE, name),
    "run": lambda cluster, name: cluster.start(DELICATE, name, workers=1, restarts=0),
}
profiled = pytest.mark.parametrize("way", ["exec", "run"])


def results(job):
    job.wait()
    return re.findall("RESULT (.*)", job.output), job.process.returncode


def take_stacks(cluster, job):
    job.wait_for_output("RESULT waiting")
    cluster.wait_for_report(lambda report: report.nodes[0].step)
    taken = capture(cluster, "stacks")
    assert taken["status"] == "succeeded"
    return Path(taken["ranks"][0]["path"]).read_text()


@profiled
def test_a_script_that_closes_all_descriptors_keeps_its_files(cluster, way):
    cluster.root.joinpath("go").touch()
    bare = results(WAYS_IN["bare"](cluster, "closes_all_descriptors"))
    cluster.root.joinpath("go").unlink()

    job = WAYS_IN[way](cluster, "closes_all_descriptors")
    stacks = [take_stacks(cluster, job) for _ in range(2)]
    cluster.root.joinpath("go").touch()

    assert results(job) == bare == (["waiting", "[8000, 8000, 8000] 6", "[0, 0, 0]"], 0)
    assert all("in wait_for" in text for text in stacks)
    assert (cluster.report().nodes[0].step, job.warnings) == (4, [])


@profiled
def test_a_worker_that_holds_the_gil_is_read_without_a_signal(cluster, way):
    job = WAYS_IN[way](cluster, "handles_every_signal")

    stacks = take_stacks(cluster, job)
    cluster.root.joinpath("go").write_text("x")

    assert stacks.endswith("in handles_every_signal\n")
    assert results(job) == (["waiting", "1 []"], 0)


def test_a_hundred_captures_of_ninety_busy_threads(cluster):
    job = WAYS_IN["run"](cluster, "busy_threads")
    take_stacks(cluster, job)

    for _ in range(5):
        filed = [capture(cluster, "stacks", "--no-wait") for _ in range(20)]
        for taken in (ended(cluster, one) for one in filed):
            assert taken["status"] == "succeeded", taken
            assert (
                80 < Path(taken["ranks"][0]["path"]).read_text().count("in work") <= 90
            )  # torn now and then
    cluster.root.joinpath("go").touch()

    assert results(job) == (["waiting"], 0)


def test_no_exception_of_a_signal_handler_is_lost(cluster):
    bare, ours = (WAYS_IN[way](cluster, "meets_its_deadlines") for way in ("bare", "exec"))

    assert results(ours) == results(bare)
    assert [line.split()[1] for line in results(ours)[0]] == ["200"] * 5
    assert ours.warnings == []


def test_only_the_guard_catches_errors_in_a_worker():
    """It lets those of signal handlers pass. dynolog is called on a thread of ours."""
    catching = []
    for path in set(PACKAGE.glob("worker/*.py")) - set(PACKAGE.glob("worker/dynolog*.py")):
        for node in ast.walk(ast.parse(path.read_text())):
            passes_it_on = isinstance(node, ast.ExceptHandler) and ast.unparse(node.body[-1])
            swallows = isinstance(node, ast.ExceptHandler) and passes_it_on != "raise"
            if swallows or getattr(node, "attr", getattr(node, "id", "")) == "suppress":
                catching.append(f"{path.name}:{node.lineno}")

    assert catching == []


def test_marshal_pickle_logging_and_a_debugger_see_an_ordinary_python(cluster):
    bare, ours = (WAYS_IN[way](cluster, "looks_at_python") for way in ("bare", "exec"))

    assert results(ours) == results(bare)
    assert results(ours)[0][-1] == "[]", "calls that a print makes"


@pytest.mark.parametrize("probe", [1, 0])
def test_a_script_whose_threads_are_greenlets_is_not_blocked(cluster, probe):
    pytest.importorskip("gevent")
    job = jobs.start(cluster, sys.executable, DELICATE, "uses_greenlets", FT_PROFILING_PROBE=probe)

    assert (results(job), job.warnings) == ((["done"], 0), [])
    assert cluster.report().nodes[0].step == 1


@profiled
def test_a_python_that_never_trains_gets_no_module_thread_or_descriptor(cluster, way):
    for name in ("types", "mmap", "token"):
        (cluster.state / f"{name}.py").write_text(f"MINE = True; print('RESULT ran {name}')")
    script = shutil.copy(DELICATE, cluster.state)

    bare = cluster.spawn(sys.executable, script, "never_trains")
    if way == "exec":
        ours = jobs.start(cluster, sys.executable, script, "never_trains")
    else:
        ours = cluster.start(script, "never_trains", workers=1, restarts=0)

    assert results(ours) == results(bare)
    assert "ran mmap" in results(ours)[0]
    assert cluster.report().cycles[-1].cause.where.endswith("in never_trains")


def test_under_exec_a_python_that_only_uses_torch_can_enter_a_user_namespace(cluster):
    bare, ours = (results(WAYS_IN[way](cluster, "only_imports_torch")) for way in ("bare", "exec"))

    assert ours == bare


def test_dead_helpers_keep_little_of_dev_shm(cluster):
    assert results(WAYS_IN["exec"](cluster, "starts_helpers")) == (["under 1 MiB"], 0)


def test_the_first_module_that_any_python_runs_has_no_syntax_of_python_3():
    nodes = list(ast.walk(ast.parse(Path(slot.BOOT, "sitecustomize.py").read_text())))

    assert not [it for it in nodes if isinstance(it, ast.JoinedStr | ast.AnnAssign | ast.NamedExpr)]
    assert not [it for it in nodes if getattr(it, "annotation", None) or getattr(it, "returns", 0)]


def old_pythons():
    names = ("python2", "python2.7", "python3.6", "python3.8")
    found = [*map(shutil.which, names), *glob.glob(os.path.expanduser("~/.pyenv/*/2.*/bin/python"))]
    return [
        it for it in found if it and not subprocess.run([it, "-V"], capture_output=True).returncode
    ]


def test_an_old_python_says_nothing_and_keeps_its_sitecustomize(cluster):
    if not (pythons := old_pythons()):
        pytest.skip("no Python older than 3.10 is installed")
    (cluster.state / "sitecustomize.py").write_text("print('RESULT mine')")

    for python in pythons:
        for path in ("", f"{os.pathsep}{cluster.state}"):
            job = cluster.spawn(
                python, "-B", "-c", "print('RESULT ran')", PYTHONPATH=slot.BOOT + path
            )
            assert job.wait() == 0
            assert job.output == "RESULT mine\n" * bool(path) + "RESULT ran\n"
