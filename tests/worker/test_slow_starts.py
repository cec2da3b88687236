"""Where a restart's time goes, against delays that a real script has planted."""

import itertools
import json
import re
import sys
import threading
from array import array
from importlib.machinery import SourceFileLoader

from pytest import approx, raises

from ft_profiling.analysis.timeline.initialization import CriticalPath
from ft_profiling.analysis.timeline.phases import Phase
from ft_profiling.model.history import Initialization
from ft_profiling.model.places import Visit
from ft_profiling.worker import bytecode
from tests.cluster import PROGRAMS, ft_profile
from tests.launchers.command import jobs

SLOW_STARTS = PROGRAMS / "slow_starts.py"
WITHOUT_A_RANK = """
import glob, os, threading, time, ft_profiling
threading.Thread(target=time.sleep, args=[600], daemon=True).start()
import numpy

def prepare():
    published = f"{os.environ[ft_profiling.worker.slot.FOLDER_VARIABLE]}/*"
    published += ft_profiling.worker.slot.PLACES_SO_FAR
    while not any("prepare" in open(path).read() for path in glob.glob(published)):
        time.sleep(0.05)

prepare()
ft_profiling.step(1)
"""


def test_each_planted_delay_is_named_and_timed(cluster):
    (cluster.state / "slow_package.py").write_text("import time\ntime.sleep(2)\n")
    delays = "import", "data_set", "function", "peer", "compile", "replay", "exit"
    agent = cluster.run(SLOW_STARTS, cluster.state, *delays)

    report = cluster.report()
    restart = report.cycles[1]
    for delay, part, where in [
        ("import", "imports", "slow_package"),
        ("data_set", "data", " in __init__"),
        ("function", "script", " in build_index"),
        ("peer", "script", " in prepare_for_all"),
    ]:
        truth = cluster.truth(delay, restarted=1)[0]["seconds"]
        named = (p for p in restart.initialization_places if (p.where or "").endswith(where))
        assert sum(p.seconds for p in named if p.part == part) == approx(truth, rel=0.1), delay
    parts = restart.initialization_s
    [compiling] = cluster.truth("compile", restarted=1, rank=restart.slowest_rank)
    assert parts["compile"] == approx(compiling["seconds"], rel=0.1)
    assert parts["imports"] > 2.2  # torch._dynamo too, which is no compiling
    assert parts["other"] < 0.05 * restart.phases_s["initialization"]
    assert sum(filter(None, parts.values())) == approx(restart.phases_s["initialization"], abs=1e-4)
    assert (restart.last_to_exit.rank, restart.last_to_exit.where[-13:]) == (0, "flush_metrics")
    advice = {advice.id: advice.saves_s for advice in report.advice}
    planted = cluster.truth("data_set", restarted=1)[0]["seconds"], 3
    assert (advice["rebuilt_data_set"], advice["replayed_batches"]) == approx(planted, rel=0.25)
    assert "in flush_metrics" in agent.output
    assert any("in __init__. Build it once" in advice.text for advice in report.advice)
    lines = next(cluster.profile.glob("*.jsonl")).read_text().splitlines()
    assert max(len(line) for line in lines if '"k":"initialization"' in line) < 4000
    page = ft_profile("report", cluster.profile, "--format", "html").stdout
    assert re.search("Grown since the first start: [^<]* in __getitem__, by", page)
    trace = json.loads(ft_profile("report", cluster.profile, "--format", "perfetto").stdout)
    assert "importing slow_package" in [event["name"] for event in trace["traceEvents"]]


def test_under_exec_sampling_begins_once_numpy_has_threads(cluster):
    """On one core NumPy starts none, so the script does."""
    jobs.run(cluster, sys.executable, "-c", WITHOUT_A_RANK)

    places = cluster.report().cycles[0].initialization_places
    assert any((place.where or "").endswith(" in prepare") for place in places)


def test_the_time_of_pythons_compiler_is_all_counted(monkeypatch):
    """On a clock that goes on by a second at each reading."""
    monkeypatch.setattr(bytecode, "monotonic", itertools.count(1).__next__)
    monkeypatch.setattr(bytecode, "_clocks", {})
    loader = SourceFileLoader("module", "module.py")

    def source_to_code():
        bytecode.time_if_seen_in([sys._getframe()])

    bytecode.time_if_seen_in([sys._getframe()])
    loader.source_to_code(b"not_yet_timed = 1", "module.py")
    source_to_code()
    exec(loader.source_to_code(b"timed = 1", "module.py"), names := {})
    with raises(SyntaxError):
        loader.source_to_code(b"timed too", "module.py")
    bytecode.stop_timing()
    loader.source_to_code(b"no_longer_timed = 1", "module.py")

    assert (bytecode.seconds_of(threading.get_ident()), names["timed"]) == (2, 1)
    assert "source_to_code" not in vars(SourceFileLoader)


def way(until, *path):
    return Initialization(0, until, (), array("d"), path=path, until=until)


def test_a_wait_goes_to_what_the_node_that_worked_longest_was_doing():
    waiting = way(20, Visit("imports", "a", -20, -15, 5), Visit("waiting", "w", -15, -1, 14))
    preparing = way(19, Visit("imports", "a", -19, -12, 7), Visit("data", "d", -12, -2, 10))
    also_waiting = way(19, Visit("imports", "a", -19, -13, 6), Visit("waiting", "w", -13, 0, 13))

    path = CriticalPath(waiting, [also_waiting, preparing], Phase("initialization", 0, 20))

    places = [(place.part, place.where, place.seconds) for place in path.places]
    assert places == [("data", "d", 10), ("imports", "a", 7), ("waiting", "w", 2)]
    assert (path.parts["other"], path.parts["compile"], path.parts["interpreter"]) == (1, 0, None)
