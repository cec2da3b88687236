"""The time that a job trains with fewer ranks than a failure found it with."""

import pytest

from ft_profiling.render.html.sums import parts_of_the_loss
from tests.replay import Node, report_of


def play(folder, sizes):
    """Each round takes 100 s: 10 s until its first step begins, and then nine steps of 10 s."""
    node = Node(folder)
    for index, size in enumerate(sizes):
        at = 100 * index
        if index:
            node.fail(at, at, failed_at=at, exit_code=1)
        node.start(at, at + 1, at + 2, round=index, world_size=size)
        node.steps(range(9 * index + 1, 9 * index + 10), at + 20, 10)
    node.close(100 * len(sizes))
    return report_of(folder)


@pytest.mark.parametrize(
    ("sizes", "by_cycle", "idle_ranks"),
    [
        ([4, 4], [0], 0),
        ([2, 4], [0], 0),
        ([4, 2], [45], 2),
        ([4, 2, 4], [45, 0], 2),
        ([4, 2, 2], [90, 0], 4),
        ([4, 2, 3, 6], [45 + 22.5, 0, 0], 3),
        ([4, 3, 1, 2], [3 * 22.5, 45 + 22.5, 0], 6),
    ],
)
def test_the_missing_ranks_share_is_lost_until_as_many_are_back(
    tmp_path, sizes, by_cycle, idle_ranks
):
    report = play(tmp_path, sizes)

    shares = report.goodput.seconds
    assert (shares["degraded"], shares["other"]) == (sum(by_cycle), 0)
    assert shares["productive"] == 90 * len(sizes) - sum(by_cycle)
    assert [cycle.lost_s - 10 for cycle in report.cycles[1:]] == by_cycle
    assert report.job.lost_s == sum(spent for _, spent in parts_of_the_loss(report))
    device_s = 10 * sum(sizes[:-1]) + 90 * idle_ranks
    assert report.job.device_hours_lost == pytest.approx(device_s / 3600, abs=1e-6)
