"""Whether an agent is alive, when clocks disagree."""

import json
import os
import re
import time

import pytest

from ft_profiling import load
from ft_profiling.cli import main
from ft_profiling.system import processes

DAY_S = 86_400


def leave_files(folder, silent_s, ahead_s, process=None, stamp_off_s=None):
    """Those of an agent whose clock is `ahead_s` ahead of the file system's."""
    written = time.time() - silent_s
    at = written + ahead_s
    header = {"format": "ft_profiling.journal", "version": 1, "journal": "j", "launch": "l"}
    header |= {"node": "far", "started_at": at - 9, "process": process or {"pid_space": "other"}}
    started = {"t": at - 8, "k": "worker_start_completed"}
    steps = {"t": at, "k": "steps", "source": "script", "numbered": True}
    pulse = {"journal": "j", "t": at, "wall": at}
    pulse["pending"] = [{**steps, "numbers": [7], "times": [at]}]
    if stamp_off_s is not None:
        pulse["stamp"] = written + stamp_off_s
    (folder / "far.jsonl").write_text(f"{json.dumps(header)}\n{json.dumps(started)}\n")
    (folder / "far.pulse").write_text(json.dumps(pulse) + "\nold")
    os.utime(folder / "far.pulse", (written, written))


@pytest.mark.parametrize(
    ("silent_s", "ahead_s", "stamp_off_s", "state"),
    [
        (0, 0, None, "running"),
        (0, -300, None, "running"),
        (31, 0, None, "lost"),
        (31, 300, None, "lost"),
        (0, -DAY_S, None, "lost"),  # yesterday's files, copied just now
        (0, -DAY_S, -DAY_S, "lost"),
        (0, -DAY_S, 0, "running"),  # the agent's clock was set back
        (0, DAY_S, 0, "running"),
        (31, DAY_S, 0, "lost"),
    ],
)
def test_on_another_host_the_pulse_decides(tmp_path, silent_s, ahead_s, stamp_off_s, state):
    leave_files(tmp_path, silent_s, ahead_s, stamp_off_s=stamp_off_s)

    [node] = load(tmp_path).nodes
    assert (node.state, node.step) == (state, 7)


@pytest.mark.parametrize("step_s", [-DAY_S, 40, DAY_S])
@pytest.mark.parametrize(("silent_s", "state"), [(0, "running"), (31, "lost")])
def test_a_step_of_the_readers_clock_changes_nothing(
    tmp_path, monkeypatch, capsys, step_s, silent_s, state
):
    leave_files(tmp_path, silent_s, 0)
    monkeypatch.setattr(time, "time", lambda now=time.time: now() + step_s)
    main(["status", str(tmp_path)])

    _, shown, _, *idle = capsys.readouterr().out.splitlines()[-1].split()
    assert shown == state
    assert state == "lost" or re.fullmatch(r"<?\d+ms|[12]?\d(\.\d)?s", *idle)


@pytest.mark.parametrize(("silent_s", "ahead_s"), [(DAY_S, 0), (0, DAY_S)])
def test_on_its_own_host_the_process_decides(tmp_path, silent_s, ahead_s):
    leave_files(tmp_path, silent_s, ahead_s, processes.own_identity())
    assert load(tmp_path).nodes[0].state == "running"

    leave_files(tmp_path, 0, 0, {**processes.own_identity(), "start_ticks": "1"})
    assert load(tmp_path).nodes[0].state == "lost"
