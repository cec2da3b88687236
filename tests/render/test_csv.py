import csv
import io

import pytest

from ft_profiling.render.csv import stream
from tests.render import jobs
from tests.replay import EPOCH


def rows_of(analysis):
    return list(csv.DictReader(io.StringIO("".join(stream(analysis)))))


def test_each_cycle_has_a_row_and_what_was_not_seen_is_empty(tmp_path):
    startup, restart = rows_of(jobs.two_nodes(tmp_path, message='a, "b"\nc'))

    assert list(restart.items()) == [
        ("job_id", "job"),
        ("index", "1"),
        ("kind", "restart"),
        ("round", "1"),
        ("world_size", "4"),
        ("started_at", str(EPOCH + 50)),
        ("total_s", "32.0"),
        ("lost_s", "32.0"),
        ("ended_by", "step"),
        ("detection_s", "3.0"),
        ("termination_s", "7.0"),
        ("rescheduling_s", ""),
        ("rendezvous_s", "2.0"),
        ("worker_start_s", "1.0"),
        ("initialization_s", "19.0"),
        ("other_s", "0.0"),
        ("cause_type", "exception"),
        ("cause_rank", "3"),
        ("cause_node", "b"),
        ("cause_certain", "true"),
        ("cause_exit_code", "1"),
        ("cause_signal", ""),
        ("cause_category", ""),
        ("cause_message", 'a, "b" c'),
        ("victim_count", "0"),
        ("slowest_rank", ""),
        ("waited_for_node", "a"),
        ("waited_for_s", "7.0"),
    ]
    unseen = ("detection_s", "cause_type", "cause_certain", "victim_count")
    assert {startup[name] for name in unseen} == {""}


@pytest.mark.parametrize("start", ["=", "+", "-", "@", " =", "\t=", "\r=", "\n="])
def test_text_is_never_a_formula(tmp_path, start):
    restart = rows_of(jobs.with_text(tmp_path, f"{start}SUM(A1)"))[1]

    for name in ("job_id", "cause_node", "cause_message"):
        assert restart[name].startswith("'")
        assert restart[name].endswith(f"{start[-1]}SUM(A1)")
