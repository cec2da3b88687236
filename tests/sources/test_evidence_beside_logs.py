"""What a kernel log, sacct and kubectl add to a job of which there is only a log."""

import json
import os
from datetime import UTC, datetime

import pytest

import ft_profiling
from ft_profiling.sources.loading import load_analysis
from tests.sources.samples import causes, counted, failed, prefixed, saved, table, uncaught, warns

STOPS = counted(0, 250, 0)  # at 12:08:20
XID = "2025-03-10T12:08:20,000000 NVRM: Xid (PCI:0000:3b:00): 79, GPU has fallen off the bus.\n"
KERNEL = f"2025-03-10T12:00:00,000000 Linux version 6.8\n{XID}"


def died(rank, code=1):
    error = uncaught("RuntimeError: CUDA error: unspecified launch failure", rank) * (code == 1)
    told = failed(23, code, 3, day="0310 12:08")
    return STOPS + error + told + table((rank, 3, code, 11), host="n07", at="12:08:23")


@pytest.mark.parametrize(
    ("name", "rank", "hosts", "warning"),
    [
        ("dmesg-n07.txt", 11, ["n07"], None),
        ("dmesg.txt", 3, ["n07"], None),
        ("dmesg.txt", 11, [], "Nothing says which node's"),
        ("dmesg-n99.txt", 3, [], "The kernel log of n99 is of none"),
        ("n99/dmesg.txt", 3, [], "The kernel log of n99 is of none"),
        ("dmesg-login.txt", 3, [], "Nothing says which node's"),
    ],
)
def test_a_kernel_log_counts_only_against_its_own_host(tmp_path, name, rank, hosts, warning):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    report = ft_profiling.load(saved(tmp_path, died(rank)), saved(tmp_path, KERNEL, name))

    assert report.job.verdict.hosts == hosts
    assert (report.job.end_cause.category == "hardware") == bool(hosts)
    assert warns(report, warning) if warning else not warns(report, "kernel log")


def with_sacct(folder, log, state, name="slurm-301.out", job="301", end="2025-03-10T12:08:25"):
    rows = f"JobID|State|End\n{job}|{state}|{'Unknown' if state == 'RUNNING' else end}\n"
    return ft_profiling.load(saved(folder, log, name), saved(folder, rows, "sacct"))


@pytest.mark.parametrize(
    ("state", "outcome", "action", "reason"),
    [
        ("RUNNING", "running", "wait", None),
        ("COMPLETED", "succeeded", "done", None),
        ("FAILED", "failed", "restart", None),
        ("OUT_OF_MEMORY", "failed", "restart", None),
        ("NODE_FAIL", "failed", "restart", "node_failure"),
        ("CANCELLED by 1001", "interrupted", "stop", "cancelled"),
        ("TIMEOUT", "interrupted", "restart", "time_limit"),
        ("PREEMPTED", "interrupted", "restart", "preempted"),
    ],
)
def test_sacct_settles_a_log_that_only_stops(tmp_path, state, outcome, action, reason):
    job = with_sacct(tmp_path, STOPS, state).job

    assert (job.outcome, job.verdict.action) == (outcome, action)
    assert (job.end_cause and job.end_cause.reason) == reason


@pytest.mark.parametrize("state", ["RUNNING", "COMPLETED"])
def test_a_batch_script_that_outlives_a_failure_does_not_undo_it(tmp_path, state):
    assert with_sacct(tmp_path, died(3), state).job.outcome == "failed"


@pytest.mark.parametrize(
    ("name", "job", "category"),
    [
        ("oom_kill-301.out", "301", "out_of_memory"),
        ("301_llama-7b.log", "301", "out_of_memory"),
        ("train.o301", "301", "out_of_memory"),
        ("train-301_4.out", "301_4", "out_of_memory"),
        ("train-3011.out", "301", None),
        ("node-301.out", "301", None),
    ],
)
def test_a_jobs_id_may_stand_anywhere_in_its_logs_name(tmp_path, name, job, category):
    report = with_sacct(tmp_path, died(3, -9), "OUT_OF_MEMORY", name, job)

    assert causes(report, "category") == [(category,)]


def test_sacct_is_asked_for_the_number_in_a_logs_name(tmp_path, monkeypatch):
    answer = "printf 'JobID|State|End\\n301|COMPLETED|2025-03-10T12:08:25\\n'"
    script = f'#!/bin/sh\ncase "$*" in *"--jobs 301") {answer};; esac\n'
    saved(tmp_path, script, "sacct").chmod(0o755)
    monkeypatch.setenv("PATH", f"{tmp_path}:{os.environ['PATH']}")

    analysis = load_analysis([saved(tmp_path, STOPS, "train-301.out")], sacct=True)
    assert analysis.report.job.outcome == "succeeded"


def test_a_number_in_a_name_is_not_the_id_of_a_job_of_another_time(tmp_path):
    report = with_sacct(tmp_path, STOPS, "FAILED", "seed-301.out", end="2025-01-10T12:00:00")

    assert (report.job.outcome, report.job.scheduler_ids) == ("unknown", [])


def pod(name, reason):
    end = datetime(2025, 3, 10, 12, 8, 24).astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    ended = {"terminated": {"finishedAt": end, "reason": reason, "exitCode": 137}}
    status = {"phase": "Failed", "containerStatuses": [{"name": "trainer", "state": ended}]}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "uid": name},
        "spec": {"nodeName": "gpu-7", "hostname": "llama"},
        "status": status | ({"reason": reason} if reason == "Evicted" else {}),
    }


@pytest.mark.parametrize(
    ("reason", "outcome", "cause"),
    [
        ("OOMKilled", "failed", ("out_of_memory", None)),
        ("Evicted", "interrupted", (None, "evicted")),
    ],
)
@pytest.mark.parametrize("peer", ["", "[pod/llama-1-xyz/trainer] ready\n"])
def test_kubectls_prefix_names_a_logs_pod(tmp_path, reason, outcome, cause, peer):
    log = saved(tmp_path, peer + prefixed("[pod/llama-0-abc/trainer] ", STOPS))
    report = ft_profiling.load(log, saved(tmp_path, json.dumps(pod("llama-0-abc", reason)), "k"))

    assert (report.job.outcome, causes(report, "category", "reason")) == (outcome, [cause])
    assert [node.host for node in report.nodes] == [None if peer else "gpu-7"]


def test_kubectls_prefix_names_a_launchers_pod(tmp_path):
    log = prefixed("[pod/llama-0-abc/trainer] ", STOPS + failed(23, -9, day="0310 12:08"))
    pods = json.dumps(pod("llama-0-abc", "OOMKilled"))
    report = ft_profiling.load(saved(tmp_path, log), saved(tmp_path, pods, "k"))

    assert causes(report, "category", "node") == [("out_of_memory", "gpu-7")]
