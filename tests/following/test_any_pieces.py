"""However a job is cut into pieces and summed up, its report is that of one whole reading."""

import math
import os
import random

import pytest

from ft_profiling.analysis.fleet.digest import digest_of
from ft_profiling.analysis.job import analyse_job
from ft_profiling.analysis.timeline import parts
from ft_profiling.journal.pulse import Pulse
from ft_profiling.journal.scan import find_journals
from ft_profiling.sources import follower
from ft_profiling.sources.follower import Follower
from ft_profiling.sources.registry import read_paths
from tests.following.jobs import grow, random_job

SEEDS = range(int(os.environ.get("RANDOM_JOBS", 300)) // 3)


@pytest.fixture(autouse=True)
def _as_if_large(monkeypatch):
    monkeypatch.setattr(parts, "MOST_WINDOWS", 1)
    monkeypatch.setattr(follower, "STEP_BYTES", 20_000)
    monkeypatch.setattr(follower, "WORTH_SETTLING_BYTES", 0)
    monkeypatch.setattr(Pulse, "_age", lambda self, record: 0.0 if record.wall else math.inf)


def results(jobs):
    analyses = map(analyse_job, jobs)
    return [(analysis.report, digest_of(analysis, "")) for analysis in analyses]


def damage(folder, chance):
    for path in folder.glob("*.summaries"):
        content = bytearray(path.read_bytes() or b" ")
        content[chance.randrange(len(content))] ^= 1
        path.write_bytes(content[: chance.choice([None, None, 0, 30])])


@pytest.mark.parametrize("seed", SEEDS)
def test_with_late_records_killed_leaders_and_damaged_summaries(tmp_path, seed):
    chance, leader = random.Random(seed), Follower(in_the_job=True)

    for _ in grow(random_job(seed), tmp_path, chance, times=8):
        if chance.random() < 0.3:
            leader = Follower(in_the_job=True)
        if chance.random() < 0.15:
            damage(tmp_path, chance)
        jobs = leader.jobs(find_journals(tmp_path))
        for job in jobs if chance.random() < 0.7 else ():
            leader.save(job)

        whole = results(read_paths([tmp_path], False).jobs())
        assert results(jobs) == whole
    assert results(Follower().jobs(find_journals(tmp_path))) == whole
