"""A rank that waits for a child of its own is at work while that child is."""

from types import SimpleNamespace

import pytest

from ft_profiling.model.history import RankState
from ft_profiling.monitor.rank_state import signs_of_work
from ft_profiling.system import processes


@pytest.mark.parametrize(
    ("file", "child_works", "at_work"),
    [
        ("multiprocessing/connection.py", True, True),
        ("multiprocessing/connection.py", False, False),
        ("subprocess.py", True, True),
        ("threading.py", True, False),
    ],
)
def test_only_the_work_of_a_child_that_it_waits_for_counts(monkeypatch, file, child_works, at_work):
    monkeypatch.setattr(processes, "has_a_descendant_at_work", lambda pid: child_works)
    python = SimpleNamespace(pid=1, on_accelerator=False)
    state = RankState(0, stack=f'  File "/lib/python3.11/{file}", line 1, in wait')

    assert signs_of_work(python, state, {}, used_a_cpu=False) == (at_work, at_work)
