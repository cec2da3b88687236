"""kubectl's output as evidence. The samples are what it printed in `scenes.py`."""

import json
import re

import pytest

import ft_profiling
from ft_profiling.render import text
from tests.analysis.test_advice import attempt
from tests.kubernetes.jobs import check_scene, ending, report_with, write_job, write_pod
from tests.kubernetes.scenes import SCENES, sample
from tests.sources import samples

ECC = "RuntimeError: CUDA error: uncorrectable ECC error encountered"
BEGINNING = (
    "[default] starting workers for entrypoint: python",
    "[default] Rendezvous'ing worker group",
    "[default] Starting worker group",
)


@pytest.mark.parametrize("events", ["events.json", "events-v1.json"])
@pytest.mark.parametrize("told_nodes", [False, True])
@pytest.mark.parametrize("scene", SCENES)
def test_what_befell_a_pod_is_the_cause_and_names_its_node(tmp_path, scene, told_nodes, events):
    report = check_scene(tmp_path, scene, *sample(scene), events, told_nodes=told_nodes)

    waits = r"spent up to [<\d.]+m?s pulling an image and [<\d.]+m?s waiting for a node"
    assert any(re.search(waits, warning) for warning in report.warnings)


@pytest.mark.parametrize("scene", ["evicted", "preempted"])
def test_a_pod_that_had_no_time_to_write_its_end_is_no_lost_node(tmp_path, scene):
    check_scene(tmp_path, scene, *sample(scene), signalled=False)


def test_without_kubernetes_word_a_silent_pod_costs_no_node(tmp_path):
    write_job(tmp_path, sample("node_failure")[1], signalled=False, told_nodes=True)

    job = ft_profiling.load(tmp_path).job
    assert (job.end_cause.type, job.verdict.action) == ("node_lost", "restart")


@pytest.mark.parametrize("scene", SCENES)
def test_a_pods_fate_does_not_replace_its_ranks_own_error(tmp_path, scene):
    printed, truth = sample(scene)
    failed = ending(truth["struck"], "failed", type="exception", rank=1, message="KeyError: 1")
    write_pod(tmp_path / "profile", 1, truth["began"], attempt(truth["began"], 0, *failed))

    job = report_with(tmp_path, printed).job
    assert (job.end_cause.message, job.end_cause.node) == ("KeyError: 1", truth["nodes"][1])
    assert job.verdict.action == "restart"


def test_a_node_that_was_not_ready_long_before_is_not_excluded(tmp_path):
    printed, truth = sample("node_failure")
    began = truth["began"]
    write_pod(tmp_path / "profile", 1, began, attempt(began, 0, steps=range(1, 4000)))

    job = report_with(tmp_path, printed).job
    assert (job.end_cause, job.verdict.action) == (None, "restart")


def test_a_pod_is_not_taken_for_its_predecessor_and_its_waits_are_in_the_restart(tmp_path):
    printed, truth = sample("out_of_memory")
    earlier, began = truth["began"] - 500, truth["began"]
    write_pod(tmp_path / "profile", 1, earlier, attempt(earlier, 0, steps=[1, 2]))
    write_pod(tmp_path / "profile", 1, began, attempt(began, 0, steps=[3]))

    _, restart, final = report_with(tmp_path, printed).cycles
    assert (restart.cause.type, restart.cause.node) == ("node_lost", "train-1")
    assert (final.cause.category, final.cause.node) == ("out_of_memory", truth["nodes"][1])
    assert restart.spans_s.keys() == {"pod_pending", "image_pull"}
    assert all(1 <= spent < 20 for spent in restart.spans_s.values())


@pytest.mark.parametrize("scene", ["out_of_memory", "preempted"])
def test_a_pod_is_not_taken_for_its_successor(tmp_path, scene):
    printed, truth = sample(scene)
    began = truth["struck"] + 60
    failed = ending(began + 9, "failed", type="exception", rank=1, message=ECC)
    write_pod(tmp_path / "profile", 1, began, attempt(began, 0, *failed))

    assert report_with(tmp_path, printed).job.verdict.hosts == []


def test_a_pod_is_never_excluded_but_its_node_is(tmp_path):
    printed, truth = sample("evicted")
    failed = ending(truth["struck"], "failed", type="exception", rank=0, message=ECC)
    write_pod(tmp_path / "profile", 0, truth["began"], attempt(truth["began"], 0, *failed))

    alone = ft_profiling.load(tmp_path / "profile")
    assert (alone.job.verdict.action, "--exclude" in text.render(alone)) == ("restart", False)
    assert report_with(tmp_path, printed).job.verdict.hosts == truth["nodes"][:1]


def test_a_pods_log_gets_its_node(tmp_path):
    printed, truth = sample("evicted")
    table = samples.table((0, 0, 1, 10), host="train-0.train.default.svc.cluster.local")
    log = samples.saved(tmp_path, samples.uncaught(ECC, 0) + samples.failed(2, 1, 0, 10) + table)
    pods = samples.saved(tmp_path, printed["pods.json"], "pods.json")

    assert ft_profiling.load(log).job.verdict.action == "restart"
    assert ft_profiling.load(log, pods).job.verdict.hosts == truth["nodes"][:1]


@pytest.mark.parametrize(
    "save",
    [
        lambda pods, events: pods + events,
        lambda pods, events: (events + pods).replace("\n", "\r\n").encode("utf-16"),
        lambda pods, events: "".join(map(json.dumps, json.loads(pods)["items"])).encode(
            "utf-8-sig"
        ),
    ],
)
def test_output_reads_as_people_save_it(tmp_path, save):
    printed, truth = sample("out_of_memory")
    write_job(tmp_path / "profile", truth, signalled=False)

    report = report_with(tmp_path, {"saved": save(printed["pods.json"], printed["events.json"])})
    assert report.job.end_cause.category == "out_of_memory"


@pytest.mark.parametrize(
    ("content", "complaint"),
    [
        (lambda pods: pods[:3000], "cut or damaged"),
        (lambda pods: pods.replace('"nodeName": "gpu-a"', '"nodeName": 7'), "nodeName"),
        (lambda pods: "apiVersion: v1\nitems:\n- apiVersion: v1\n", "with -o json"),
        (lambda pods: "NAME      READY   STATUS      RESTARTS   AGE\n", "with -o json"),
    ],
)
def test_output_that_cannot_be_used_is_named(tmp_path, content, complaint):
    printed, truth = sample("evicted")
    write_job(tmp_path / "profile", truth, signalled=True)

    with pytest.raises(ValueError, match=f"saved: .*{complaint}"):
        report_with(tmp_path, {"saved": content(printed["pods.json"])})


def test_other_jobs_pods_change_nothing_and_pods_alone_are_no_job(tmp_path):
    printed, truth = sample("out_of_memory")
    write_job(tmp_path / "profile", truth, signalled=False)

    report = report_with(tmp_path, {"pods.json": printed["pods.json"].replace("train-", "other-")})
    assert report.job.end_cause.type == "node_lost"
    assert samples.warns(report, "none of these nodes' pods")
    with pytest.raises(ValueError, match="with the job's journals or its log"):
        ft_profiling.load(tmp_path / "pods.json")


@pytest.mark.parametrize(
    ("scene", "reason", "outcome"),
    [("node_failure", "NodeNotReady", "unknown"), ("preempted", "Preempted", "interrupted")],
)
def test_a_log_of_another_time_ends_only_if_its_pod_did(tmp_path, scene, reason, outcome):
    events = json.loads(sample(scene)[0]["events.json"])
    events["items"] = [it for it in events["items"] if it["reason"] in (reason, "Scheduled")]
    struck = (it["involvedObject"] for it in events["items"] if it["reason"] == reason)
    pod = next(it["name"] for it in struck if it["kind"] == "Pod")
    log = samples.prefixed(f"[pod/{pod}/c] ", "".join(map(samples.said, range(3), BEGINNING)))

    job = samples.report_of(tmp_path, log, json.dumps(events)).job
    assert (job.outcome, job.verdict.action) == (outcome, "restart")
