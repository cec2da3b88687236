"""The cache and the choice of journals never change an answer."""

import os
import random
import shutil

import pytest

import ft_profiling
from ft_profiling.analysis.job import analyse_job
from ft_profiling.analysis.timeline.jobs import group_jobs
from ft_profiling.journal.tail import JournalTail
from ft_profiling.sources import journals
from ft_profiling.sources.fleet.cache import has_settled
from ft_profiling.sources.fleet.walk import Stamp
from ft_profiling.sources.registry import read_paths
from tests.analysis.launches import write_chain, write_launch
from tests.cluster import wait_until
from tests.fleet.journals import beat, write_job
from tests.replay import EPOCH


@pytest.fixture
def decoded(monkeypatch):
    """The journals that were decoded whole."""
    paths, read = [], journals.read_journal
    monkeypatch.setattr(journals, "read_journal", lambda path: paths.append(path) or read(path))
    shown = JournalTail.histories
    monkeypatch.setattr(JournalTail, "histories", lambda it: paths.append(it.path) or shown(it))
    return paths


@pytest.fixture
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    return tmp_path / "cache"


@pytest.fixture
def root(tmp_path, cache, listing):
    """Three jobs that are in the cache."""
    root = tmp_path / "runs"
    for index, name in enumerate("abc"):
        write_job(root, name, start=1000 * index, faults=[("n1", "ecc")], outcome="failed")
    settle(root)
    listing(root)
    return root


def settle(folder):
    wait_until(lambda: all(has_settled(Stamp.of(path.stat())) for path in folder.iterdir()))


def test_only_live_and_new_jobs_are_read_again(root, listing, decoded, cache):
    live = write_job(root, "live", start=5000, outcome=None, live=("n1", "n2"))
    new = write_job(root, "new", start=6000)
    settle(root)

    first, second = listing(root), listing(root)

    assert sorted(decoded) == sorted(2 * live + new)
    assert first["jobs"][1:] == second["jobs"][1:]


def edit_in_place(root):
    for path in root.iterdir():
        before = path.stat()
        path.write_text(path.read_text().replace('"failed"', '"failex"'))
        os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))


@pytest.mark.parametrize(
    "change",
    [
        edit_in_place,
        lambda root: write_job(root, "a", start=9000),
        lambda root: min(root.iterdir()).unlink(),
    ],
)
def test_the_cache_is_never_stale(root, listing, cache, change):
    before = listing(root)
    change(root)

    after = listing(root)

    shutil.rmtree(cache)
    assert before != after == listing(root)


@pytest.mark.parametrize("named", [False, True])
def test_a_silent_job_that_is_heard_of_again_is_live(root, listing, named):
    [journal] = write_job(root, "silent", ("n1",), 5000, outcome=None)
    settle(root)
    assert listing(journal if named else root)["jobs"][0]["health"] == "lost"

    beat(journal, EPOCH + 5120)

    assert listing(journal if named else root)["jobs"][0]["health"] == "running"


def test_a_cache_that_is_damaged_or_cannot_be_written_changes_nothing(root, listing, cache):
    expected, chance = listing(root), random.Random(0)
    tables = list(cache.glob("*/*"))
    assert len(tables) == 2

    for table in tables * 10:
        content = bytearray(table.read_bytes())
        content[chance.randrange(len(content))] ^= 1
        table.write_bytes(content[: chance.choice([None, None, 0, 30])])
        assert listing(root) == expected
    shutil.rmtree(cache)
    cache.write_text("not a folder")
    assert listing(root) == expected


def test_report_decodes_only_its_job_and_finds_all_of_it(root, decoded):
    write_chain(root, 3)
    write_launch(root, 500, range(1, 4), saves=("x", 2), job_id="named")
    write_launch(root, 600, range(3, 6), loads="x")
    write_launch(root, 700, range(1, 4), slurm_job="7")
    write_launch(root, 800, range(1, 4), slurm_job="7", slurm_restarts=1)
    write_job(root, "a", start=10)
    jobs = group_jobs(read_paths([root], False).nodes)
    assert sorted(len(job.launches) for job in jobs) == [1, 1, 1, 1, 2, 2, 3]

    for job in jobs:
        decoded.clear()
        assert ft_profiling.load(root, job_id=job.id) == analyse_job(job).report
        assert len(decoded) == (4 if job.id in ("a", "a#2") else len(job.nodes))
    assert ft_profiling.load(root, job_id="7").job.restarts == 1
    assert len(ft_profiling.load_all(root)) == len(jobs)
