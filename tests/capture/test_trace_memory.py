"""When a trace has grown enough."""

import pytest

from ft_profiling.worker.trace_memory import danger_of

GIB = 1 << 30
MEMORY, TIMEOUTS = "memory could run out", "writing it could outlast the job's timeouts"


@pytest.mark.parametrize(
    ("grown", "spare", "workers", "danger"),
    [
        (100, 1601, 1, None),
        (100, 1600, 1, MEMORY),
        (100, 12801, 8, None),
        (100, 12800, 8, MEMORY),
        (0, 0, 1, MEMORY),
        (2 * GIB - 1, 1024 * GIB, 8, None),
        (2 * GIB, 1024 * GIB, 8, TIMEOUTS),
        (GIB, None, 1, None),
        (2 * GIB, None, 1, TIMEOUTS),
    ],
)
def test_a_trace_is_bounded_by_spare_memory_and_by_size(grown, spare, workers, danger):
    assert danger_of(grown, spare, workers) == danger
