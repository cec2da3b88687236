"""A wait for one of our threads ends at its deadline."""

import threading
from queue import SimpleQueue
from types import SimpleNamespace

import pytest

from ft_profiling.system import threads
from tests.cluster import wait_until


@pytest.mark.parametrize("left_s", [-1.0, 1e-7])
def test_a_deadline_that_passes_as_the_wait_begins_ends_it(monkeypatch, left_s):
    monkeypatch.setattr(threads, "time", SimpleNamespace(monotonic=lambda: 0.0))
    answers = []

    def wait_often():
        answers.extend([threads.wait_for(SimpleQueue(), left_s) for _ in range(10_000)])

    threading.Thread(target=wait_often, daemon=True).start()

    assert set(wait_until(lambda: answers, "the waits to end")) == {None}
