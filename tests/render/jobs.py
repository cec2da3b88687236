"""Small jobs with known times, for each format's tests."""

import json
import time
from dataclasses import replace
from pathlib import Path

from ft_profiling.sources.loading import load_analysis
from tests.fleet.journals import write_job
from tests.replay import EPOCH, Node

STORED = Path(__file__).parents[1] / "journals" / "v1"
MARKUP = '</script><img src=x onerror="window.ran=1"><!-- & \'"'
TRACEBACK = 'Traceback (most recent call last):\n  File "train.py", line 9, in <module>\nValueError'


def two_nodes(folder, job_id="job", culprit="b", message="ValueError: bad", traceback=TRACEBACK):
    """The culprit fails at 50 and stops from 51 to 53; a notices at 55 and has stopped by 60."""
    a, b = Node(folder, "a", job_id=job_id), Node(folder, culprit, job_id=job_id)
    for node in (a, b):
        node.start(1, 3, 4, round=0, world_size=4).steps(range(1, 5), 10, 10)
    b.fail(51, 53, failed_at=50, failed_rank=3, exit_code=1, message=message, traceback=traceback)
    a.fail(55, 60)
    for node, arrived, stepped in ((a, 60, 80), (b, 53, 82)):
        node.start(arrived, 62, 63, round=1, world_size=4).steps(range(5, 8), stepped, 10)
        node.close(110)
    return load_analysis([folder])


def with_text(folder, text):
    """With the text in every place that a user fills."""
    return two_nodes(folder, text, text, text, f"Traceback\n  {text}\n{text}")


def without_steps(folder):
    """As little as a launcher's log shows."""
    node = Node(folder).start(1, 3, 4).fail(20, 21, failed_rank=0, signal="SIGKILL")
    node.start(21, 22, 23).fail(40, 42).close(43, "failed")
    return load_analysis([folder])


def without_events(folder):
    Node(folder).close(0, "failed")
    return load_analysis([folder])


def paused_and_cut_off(folder):
    """A stall of 20 s after step 10, an evaluation of 10 s after step 20, and no end record."""
    node = Node(folder).start(0, 0, 0).steps(range(1, 11), 1, 1).steps(range(11, 21), 31, 1)
    node.steps(range(21, 26), 51, 1).close(55)
    [journal] = folder.glob("*.jsonl")
    evaluation = {"k": "side_work", "t": EPOCH + 50, "start": EPOCH + 40, "name": MARKUP}
    kept = journal.read_text().splitlines()[:-1]
    journal.write_text("\n".join([*kept, json.dumps({**evaluation, "ranks": [0]}), ""]))
    return load_analysis([folder])


def hanging_now(folder):
    """It has restarted once, and rank 1 has hung since step 20."""
    how = {"faults": [("n1", "oom")], "outcome": None, "live": ("n1", "n2"), "stall": True}
    write_job(folder, "job", start=time.time() - EPOCH - 600, **how)
    return load_analysis([folder])


def log_without_times(folder):
    (folder / "job.log").write_text(f"[rank1]: {TRACEBACK}: bad\n".replace("\n", "\n[rank1]: ", 2))
    return load_analysis([folder / "job.log"])


def changed(analysis, of_the_restart, of_the_startup=None, **of_the_report):
    startup, restart = analysis.report.cycles
    cycles = [replace(startup, **of_the_startup or {}), replace(restart, **of_the_restart)]
    changed = replace(analysis)
    changed.report = replace(analysis.report, cycles=cycles, **of_the_report)
    return changed
