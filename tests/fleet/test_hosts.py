"""Suspect hosts."""

from dataclasses import replace
from math import comb

import pytest
from pytest import approx

from benchmarks.suspect_hosts import false_alarms
from ft_profiling.analysis.fleet.digest import digest_of
from ft_profiling.analysis.fleet.hosts import chance_of_at_least, judge_hosts
from ft_profiling.model.report import Slowdown
from ft_profiling.sources.loading import load_analysis
from tests.fleet.journals import write_job

HOSTS = tuple(f"n{index}" for index in range(8))


def write_jobs(folder, faults, hosts=HOSTS, start=0, **options):
    """One job for each fault, on all hosts in another order."""
    for index, fault in enumerate(faults):
        order = (*hosts[index:], *hosts[:index])
        write_job(folder, f"job-{start}-{index}", order, start + 1000 * index, [fault], **options)


def suspects(listed):
    return [it["host"] for it in listed["hosts"] if it["suspect"]]


@pytest.mark.parametrize("error", ["ecc", "segv"])
def test_a_host_is_named_whatever_its_node_ids(tmp_path, listing, run, error):
    hosts = [f"{host}.cluster.example" for host in HOSTS]
    write_jobs(tmp_path, [(hosts[7], error)] * 5 + [(hosts[1], error)], hosts, node="pod-{}".format)

    first, second, *_ = listing(tmp_path)["hosts"]

    assert (first["host"], first["failures_caused"], first["suspect"]) == ("n7", 5, True)
    assert first["why"].startswith("5 failures that a machine can cause (5 ")
    assert "in its last 0.40 node-hours, where chance would give 0.75" in first["why"]
    assert (second["host"], second["suspect"], second["why"]) == ("n1", False, None)
    assert "Suspect hosts: --exclude=n7\n" in run("jobs", tmp_path)[1]


@pytest.mark.parametrize("error", ["oom", "bug"])
def test_the_programs_own_errors_name_nobody(tmp_path, listing, error):
    write_jobs(tmp_path, [("n7", error)] * 6)

    listed = listing(tmp_path)

    assert (suspects(listed), listed["hosts"][0]["failures_caused"]) == ([], 6)


def test_a_crash_that_comes_again_at_one_step_follows_the_code(tmp_path, listing):
    for name, redo in (("same", True), ("scattered", False)):
        write_job(tmp_path / name, name, HOSTS, faults=[("n0", "segv")] * 6, redo=redo)

    assert suspects(listing(tmp_path / "same")) == []
    assert suspects(listing(tmp_path / "scattered")) == ["n0"]


def test_a_job_that_crashes_often_does_not_condemn_its_only_host(tmp_path, listing):
    write_job(tmp_path, "big", HOSTS, steps=1000)
    write_job(tmp_path, "buggy", ("small",), faults=[("small", "segv")] * 10)

    assert suspects(listing(tmp_path)) == []


def test_a_host_that_does_most_of_the_work_may_have_most_failures(tmp_path, listing):
    write_job(tmp_path, "long", ("busy",), faults=[("busy", "ecc")] * 6, steps=1000)
    write_job(tmp_path, "short", HOSTS, steps=100)

    assert suspects(listing(tmp_path)) == []


def test_old_failures_are_forgiven(tmp_path, listing):
    write_jobs(tmp_path, [("n7", "ecc")] * 5)
    assert suspects(listing(tmp_path)) == ["n7"]
    write_job(tmp_path, "later", HOSTS, start=15 * 86_400)

    listed = listing(tmp_path)

    assert (suspects(listed), listed["hosts"][0]["failures_caused"]) == ([], 5)


@pytest.mark.parametrize(
    ("jobs", "fields", "named"),
    [(3, {}, 1), (1, {}, 0), (3, {"certain": False}, 0), (3, {"origin": "stage"}, 0)],
)
def test_a_straggler_in_job_after_job_is_named(tmp_path, jobs, fields, named):
    digests = []
    for index in range(jobs):
        write_job(tmp_path, f"job-{index}", HOSTS, 1000 * index, node="pod-{}".format)
        analysis = load_analysis([tmp_path])
        slow = Slowdown(kind="straggler", ranks=[3], node="pod-3", certain=True, seconds=30)
        slow = replace(slow, **fields)
        analysis.overview.slowdowns[:] = slow, replace(slow, reason="data")
        digests.append(digest_of(analysis, ""))

    found = [
        (it.host, it.why[:21], it.failures_caused) for it in judge_hosts(digests) if it.suspect
    ]

    assert found == [("n3", "a straggler in 3 jobs", 0)] * named


def test_the_chance_is_exact():
    binomial = sum(comb(24, k) * 0.1**k * 0.9 ** (24 - k) for k in range(8, 25))

    assert chance_of_at_least(8, [(20, 0.1), (4, 0.1)]) == approx(binomial)
    assert chance_of_at_least(2, [(1, 0.5), (1, 0.2), (1, 1.0)]) == approx(0.6)


@pytest.mark.parametrize("by_the_job", [False, True])
def test_chance_alone_rarely_names_a_host(by_the_job):
    assert false_alarms(300, 8, 20, 24, by_the_job) < 0.05
