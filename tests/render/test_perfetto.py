import json
from collections import defaultdict

import pytest

from benchmarks.large_job import write_large_job
from ft_profiling.render import perfetto
from ft_profiling.sources.loading import load_analysis
from tests.render import jobs
from tests.replay import Node


def tracks_of(analysis, kind="X"):
    events = json.loads("".join(perfetto.stream(analysis)))["traceEvents"]
    names = {e["tid"]: e["args"]["name"] for e in events if e["name"] == "thread_name"}
    tracks = defaultdict(list)
    for event in events:
        if event["ph"] == kind:
            start = event.get("ts", 0)
            end = start + event.get("dur", 0)
            tracks[names[event["tid"]]].append((event["name"], start / 1e6, end / 1e6))
    return tracks


def test_each_node_has_a_track_with_its_own_times(tmp_path):
    analysis = jobs.two_nodes(tmp_path)

    tracks = tracks_of(analysis)
    startup = [("rendezvous", 1, 3), ("worker_start", 3, 4), ("initialization", 4, 10)]
    startup.append(("training", 10, 50))
    assert tracks["b"] == [
        *startup,
        ("detection", 50, 51),
        ("termination", 51, 53),
        ("rendezvous", 53, 62),
        ("worker_start", 62, 63),
        ("initialization", 63, 82),
        ("training", 82, 110),
    ]
    assert tracks["a"][4:6] == [("detection", 50, 55), ("termination", 55, 60)]
    assert tracks["a"][-2:] == [("initialization", 63, 80), ("training", 80, 110)]
    assert tracks["job job"][:6] == [("startup 0", 0, 10), *startup, ("restart 1", 50, 82)]
    failure = ("rank 3 on b raised an exception [user code]", 50, 50)
    assert tracks_of(analysis, "i") == {"b": [failure]}


def test_without_steps_nothing_is_called_training(tmp_path):
    track = tracks_of(jobs.without_steps(tmp_path))["a"]

    assert [bar for bar in track if bar[0] == "running"] == [
        ("running", 4, 20),
        ("running", 23, 40),
    ]
    assert not {"training", "initialization", "detection"} & {name for name, _, _ in track}
    assert track[-1] == ("termination", 40, 42)


def test_pauses_lie_within_training_on_every_track(tmp_path):
    tracks = tracks_of(jobs.paused_and_cut_off(tmp_path))

    for name in ("job job", "a"):
        assert tracks[name][-3:] == [
            ("training", 1, 55),
            ("stalled", 10, 30),
            ("side_work", 40, 50),
        ]


def test_many_nodes_get_only_the_longest_pauses(tmp_path, monkeypatch):
    monkeypatch.setattr(perfetto, "_MOST_PAUSES_OF_ALL_NODES", 1)
    tracks = tracks_of(jobs.paused_and_cut_off(tmp_path))

    assert [name for name, _, _ in tracks["job job"][-2:]] == ["stalled", "side_work"]
    assert [name for name, _, _ in tracks["a"][-2:]] == ["training", "stalled"]


def test_a_node_keeps_its_track_across_launches_and_is_blank_between_them(tmp_path):
    first = Node(tmp_path).start(1, 2, 3).steps([1, 2], 5, 5)
    first.fail(12, 14, failed_at=11, failed_rank=0, exit_code=1).close(15, "failed")
    Node(tmp_path, start=100).start(101, 102, 103).steps([3, 4], 105, 5).close(111)

    tracks = tracks_of(load_analysis([tmp_path]))

    assert tracks["a"][5:7] == [("termination", 12, 14), ("rendezvous", 101, 102)]
    assert ("rescheduling", 15, 100) in tracks["job job"]


@pytest.mark.parametrize(
    "job", [jobs.without_events, lambda folder: load_analysis([write_large_job(folder, 8, 60)])]
)
def test_slices_nest_as_viewers_require(tmp_path, job):
    analysis = job(tmp_path)

    tracks = tracks_of(analysis)
    assert len(tracks[f"job {analysis.report.job.id}"]) >= len(analysis.report.cycles)
    for slices in tracks.values():
        open_until, latest = [], 0
        for _, start, end in slices:
            assert latest <= start <= end
            open_until = [until for until in open_until if until > start]
            assert all(end <= until for until in open_until)
            open_until, latest = [*open_until, end], start


def test_a_log_may_hold_a_node_with_no_name(tmp_path):
    log = tmp_path / "slurm-7.out"
    log.write_text(
        "slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-05T10:00:00 ***\n"
        "slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-05T10:00:00 ***\n"
    )
    analysis = load_analysis([log])

    assert len(analysis.job.nodes) > len(analysis.report.nodes)
    assert list(tracks_of(analysis, "M"))[1:] == ["n1"]


def test_any_name_leaves_the_trace_valid(tmp_path):
    assert set(tracks_of(jobs.with_text(tmp_path, 'x"\\'))) == {'job x"\\', "a", 'x"\\'}
