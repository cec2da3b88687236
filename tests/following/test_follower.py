"""What a follower reads and holds, and what a job's leader gets from it."""

import json
import math
import random
import time
from dataclasses import replace

import pytest
from pytest import approx

import ft_profiling
from benchmarks.large_job import write_large_job
from ft_profiling.analysis.job import analyse_job
from ft_profiling.analysis.timeline import parts
from ft_profiling.journal import tail
from ft_profiling.journal.outline import read_head
from ft_profiling.journal.pulse import Pulse
from ft_profiling.journal.scan import find_journals
from ft_profiling.recording import own_job
from ft_profiling.sources import follower
from ft_profiling.sources.follower import Follower
from ft_profiling.sources.loading import load_analysis
from tests.fleet.journals import beat, write_job
from tests.following.jobs import grow, read_records


@pytest.fixture
def decoded(monkeypatch):
    """The name of the file, and the size, of each piece that was decoded."""
    pieces, add = [], tail.add_lines

    def noting(builders, lines, name):
        pieces.append((name, len(lines) * lines.endswith(b"\n")))
        add(builders, lines, name)

    monkeypatch.setattr(tail, "add_lines", noting)
    return pieces


def follow(tmp_path, monkeypatch, **shape):
    """Return the folder of a simulated job that a leader has followed, and its jobs on the way."""
    monkeypatch.setattr(Pulse, "_age", lambda self, record: 0.0 if record.wall else math.inf)
    paths = write_large_job(tmp_path / "whole", **shape).glob("*.jsonl")
    journals, folder = {path.name: read_records(path) for path in paths}, tmp_path / "live"
    folder.mkdir()
    leader, jobs = Follower(in_the_job=True), []
    for _ in grow(journals, folder, random.Random(0), times=60, lagging=0):
        jobs += leader.jobs(find_journals(folder))
        leader.save(jobs[-1])
    return folder, jobs


def size_of(folder):
    return sum(path.stat().st_size for path in find_journals(folder))


def test_each_byte_is_read_once_and_only_the_open_rounds_are_held(tmp_path, monkeypatch, decoded):
    folder, jobs = follow(tmp_path, monkeypatch, nodes=6, restarts=30)

    assert sum(size for _, size in decoded) == size_of(folder)
    assert len(jobs[-1].state.rounds) >= 28
    assert max(len(node.attempts) for node in jobs[-1].nodes) <= 4
    decoded.clear()
    assert ft_profiling.load(folder) == load_analysis([folder]).report
    assert sum(size for _, size in decoded) == 0


@pytest.mark.parametrize("change", [lambda text: text.replace("ECC", "ecc error"), lambda text: ""])
def test_summaries_do_not_outlive_a_change_to_a_journal(tmp_path, monkeypatch, change):
    folder, _ = follow(tmp_path, monkeypatch, nodes=2, restarts=8)
    before = ft_profiling.load(folder)
    journal = next(path for path in find_journals(folder) if "ECC" in path.read_text())
    journal.write_text(change(journal.read_text()))

    assert before != ft_profiling.load(folder) == load_analysis([folder]).report


def test_a_long_attempt_is_held_and_summed_up_in_parts(tmp_path, monkeypatch):
    shape = {"nodes": 6, "restarts": 0, "steps": (5000, 5000)}
    uncut = ft_profiling.load(write_large_job(tmp_path / "uncut", **shape))
    monkeypatch.setattr(parts, "MOST_WINDOWS", 6 * 16)

    _, jobs = follow(tmp_path, monkeypatch, **shape)

    report, attempts = analyse_job(jobs[-1]).report, [node.attempts[-1] for node in jobs[-1].nodes]
    assert max(len(attempt.splits) for attempt in attempts) < 40
    assert max(len(attempt.steps.times) for attempt in attempts) < 1500
    assert report.goodput.seconds == approx(uncut.goodput.seconds, rel=0.01, abs=0.1)
    assert [(it.kind, it.ranks) for it in report.slowdowns] == [
        (it.kind, it.ranks) for it in uncut.slowdowns
    ]


def test_a_leader_gives_up_before_it_takes_too_much_memory(tmp_path, monkeypatch):
    monkeypatch.setattr(follower, "STEP_BYTES", 20_000)
    monkeypatch.setattr(follower, "_MOST_OPEN_BYTES", 50_000)
    journals = find_journals(write_large_job(tmp_path, nodes=20, restarts=0))

    with pytest.raises(MemoryError):
        Follower(in_the_job=True).jobs(journals)
    assert len(Follower().jobs(journals)) == 1


def leader_of(journal, **changes):
    node = replace(read_head(journal)[0].primary, attempts=[], **changes)
    return own_job.Leader(node, journal, 0, 0, (), False)


@pytest.mark.parametrize("job_id", ["small", None])
def test_a_small_job_reads_nothing_of_a_large_one_in_its_folder(tmp_path, decoded, job_id):
    write_large_job(tmp_path, nodes=8, restarts=3)
    own = write_job(tmp_path, job_id, faults=[("n2", "ecc")])

    found, _ = own_job.look(leader_of(own[0], ended_at=0.0), math.inf)
    own_job.let_go(own[0])

    assert {name for name, _ in decoded} == set(map(str, own))
    assert "2 nodes" in found.summary
    assert "rank 1 on n2 raised an exception" in found.summary


def test_a_hangs_suspect_is_found_from_the_pulses_alone(tmp_path, decoded):
    journals = write_job(tmp_path, "job", ("n1", "n2", "n3"), outcome=None, stall=True)
    for journal in journals:
        stall = json.loads(journal.read_text().splitlines()[-1])
        beat(journal, stall["t"], stall=stall)
    leader = leader_of(journals[0])

    said = own_job.stall_of_the_job(leader, [], 90, 3)
    beat(journals[1], stall["t"], stall=stall, wall=time.time() - 3600)
    without_the_dead = own_job.stall_of_the_job(leader, [], 90, 3)

    assert "The suspect is rank 1." in said
    assert decoded == []
    assert "ranks 1" not in without_the_dead
    assert "  rank 1" not in without_the_dead
