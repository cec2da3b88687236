"""Whether an agent on another host is alive, when only its files can tell."""

import json
import os
import time

import pytest

from ft_profiling import load


@pytest.mark.parametrize(
    ("silent_s", "clock_ahead_s", "state"),
    [
        (0, 0, "running"),
        (0, -300, "running"),
        (31, 0, "lost"),
        (31, 300, "lost"),
        (0, -86_400, "lost"),  # yesterday's files, copied just now
    ],
)
def test_the_pulse_decides(tmp_path, silent_s, clock_ahead_s, state):
    written = time.time() - silent_s
    at = written + clock_ahead_s
    header = {"format": "ft_profiling.journal", "version": 1, "journal": "j", "launch": "l"}
    header |= {"node": "far", "started_at": at - 9, "process": {"pid_space": "elsewhere"}}
    started = {"t": at - 8, "k": "worker_start_completed"}
    steps = {
        "t": at,
        "k": "steps",
        "source": "script",
        "numbered": True,
        "numbers": [7],
        "times": [at],
    }
    (tmp_path / "far.jsonl").write_text(f"{json.dumps(header)}\n{json.dumps(started)}\n")
    pulse = tmp_path / "far.pulse"
    pulse.write_text(
        json.dumps({"journal": "j", "t": at, "wall": at, "pending": [steps]}) + "\nold"
    )
    os.utime(pulse, (written, written))

    [node] = load(tmp_path).nodes
    assert (node.state, node.step) == (state, 7)
