"""The summary's figures, as a tired reader would add them up."""

import re

from ft_profiling.render import text
from tests.render import jobs
from tests.replay import Node, report_of


def test_the_totals_add_up_to_the_headline(tmp_path):
    node = Node(tmp_path).start(0, 0, 0).steps(range(1, 11), 1, 1).steps(range(11, 21), 31, 1)
    node.fail(40, 41, exit_code=1).start(41, 42, 43).steps(range(17, 31), 49, 1).close(62)

    summary = " ".join(text.render(report_of(tmp_path)).split())
    assert "1 restart, 32.0 s lost of 62.0 s (52%) Job job, 1 node, median step 1.00 s," in summary
    assert "total after startup 9.00 s" in summary
    assert (
        "Lost 32.0 s = cycles after startup 9.0 s - their first steps 1.0 s"
        " + redone (4 steps) 4.0 s + stalled 20.0 s Goodput 48.4% of 62.0 s = productive 30.0 s"
        " + stalled 20.0 s + restart 8.0 s + redone 4.0 s"
    ) in summary


def test_a_column_has_one_unit(tmp_path):
    node = Node(tmp_path).start(0, 1, 2).steps([1, 2], 5, 1).fail(6, 7, exit_code=1)
    node.start(7, 1807, 1808).steps([3, 4], 1812, 1).close(1813)

    rows = re.findall(r"^(?:\d|total ).*", text.render(report_of(tmp_path)), re.MULTILINE)
    assert [row[20:30].strip() for row in rows] == ["0.1 min", "30.1 min", "30.1 min"]


def test_records_that_stop_give_a_lower_bound_and_are_marked(tmp_path):
    summary = text.render(jobs.paused_and_cut_off(tmp_path).report)

    assert "0 restarts, at least 20.0 s lost of 55.0 s" in summary
    assert "\nrecords stop 0:00:55\n" in summary


def test_a_job_whose_steps_went_unseen_is_not_said_to_have_lost_nothing(tmp_path):
    Node(tmp_path).start(0, 1, 2).close(12)

    assert "0 restarts, no loss seen in 12.0 s\n" in text.render(report_of(tmp_path))
