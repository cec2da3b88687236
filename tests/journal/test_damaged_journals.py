"""A damaged line costs only itself, and what a later release adds costs nothing."""

import json

import pytest

from ft_profiling import load
from tests.replay import EPOCH, Node


@pytest.fixture
def journal(tmp_path):
    node = Node(tmp_path, job_id=None).start(0, 1, 2, round=4, world_size=2).steps([1, 2], 3, 1)
    node.fail(5, 6, failed_rank=1, message="OSError: 'd\udce9j\udce0' \u2028 é").close(9, "failed")
    return next(tmp_path.glob("*.jsonl"))


def with_line(journal, line):
    header, *rest = journal.read_bytes().splitlines()
    journal.write_bytes(b"\n".join([header, *rest[:3], line, *rest[3:], b""]))
    return load(journal)


def test_text_stays_text(journal):
    assert load(journal).cycles[1].cause.message == "OSError: 'd\udce9j\udce0' \u2028 é"


@pytest.mark.parametrize(
    "line",
    [
        b'{"t":1,"k":"fail',
        b"\0\0\xff",
        b"[]",
        b"null",
        b'{"t":1}',
        b'{"t":1,"k":[]}',
        b'{"t":NaN,"k":"alive"}',
        b'{"t":"\\udc80","k":"worker_terminated"}',
        b'{"t":1,"k":"failure","rank":0}',
        b'{"t":1,"k":"failure","type":"exit","rank":0.5}',
        b'{"t":1,"k":"steps","source":"script","numbered":true,"numbers":[1],"times":[]}',
        b'{"t":1,"k":"stall","since":1,"reported":true,"ranks":[{"rank":0,"stack":0}],"stacks":[]}',
        b'{"t":1,"k":"finished"}{"t":1,"k":"finished"}',
        b"[" * 100_000,
    ],
    ids=lambda line: ascii(line[:40]),
)
def test_a_damaged_line_is_counted_and_skipped(journal, line):
    whole, report = load(journal), with_line(journal, line)

    assert (report.job, report.cycles) == (whole.job, whole.cycles)
    assert set(report.warnings) - set(whole.warnings) == {
        f"Skipped 1 cut or damaged line in {journal}."
    }


@pytest.mark.parametrize("record", [{"k": "later", "x": [1]}, {"k": "alive", "later": {}}])
def test_unknown_kinds_and_fields_are_passed_over(journal, record):
    assert load(journal) == with_line(journal, json.dumps({"t": EPOCH, **record}).encode())


def test_an_event_outlasts_a_damaged_detail(journal):
    journal.write_text(journal.read_text().replace('"world_size":2', '"world_size":"2"'))

    startup = load(journal).cycles[0]
    assert (startup.phases_s["rendezvous"], startup.round, startup.world_size) == (1, 4, None)
