"""The recipes' commands, run as pods would run them, but as plain processes."""

import socket

import kubernetes_validate
import pytest

import ft_profiling
from ft_profiling.cli import main
from ft_profiling.system import termination_log
from tests.cluster import wait_until
from tests.kubernetes.scenes import recipe
from tests.launchers.command.jobs import WITH_OUR_COMMANDS
from tests.replay import Node

ECC = "CUDA error: uncorrectable ECC error encountered"


def job_in(name):
    first, *others = recipe(name)
    if name == "kubernetes.yaml":
        return others[0]["spec"]
    jobset = first["spec"]["template"]["spec"] if others else first["spec"]
    return jobset["replicatedJobs"][0]["template"]["spec"]


def start_pod(cluster, name, index, *options, **more):
    container = job_in(name)["template"]["spec"]["containers"][0]
    variables = {it["name"]: it["value"] for it in container["env"] if "value" in it}
    variables.pop("OTEL_EXPORTER_OTLP_ENDPOINT", None)
    variables |= {"STORE_HOST": "localhost", "STORE_PORT": cluster.port, "POD_IP": "127.0.0.1"}
    variables |= {"GPUS": 1, "FT_PROFILING_DIR": cluster.profile, "PATH": WITH_OUR_COMMANDS}
    variables |= {"JOB_COMPLETION_INDEX": index, "FT_PROFILING_JOB_ID": "uid"}
    if name == "kubeflow.yaml":
        variables |= {"PET_NNODES": 2, "PET_NPROC_PER_NODE": 1, "PET_NODE_RANK": index}
        variables |= {"PET_MASTER_ADDR": "localhost", "PET_MASTER_PORT": cluster.port}
    program = cluster.trainer("--annotate", "--until=stop", *options)
    return cluster.spawn(*container["command"], *program, **variables, **more)


def test_the_manifest_fits_kubernetes():
    service, job = recipe("kubernetes.yaml")
    pod = job["spec"]["template"]["spec"]

    for resource in (service, job):
        kubernetes_validate.validate(resource, kubernetes_validate.latest_version(), strict=True)
    variables = {it["name"]: it.get("value") for it in pod["containers"][0]["env"]}
    assert variables["STORE_HOST"] == f"{job['metadata']['name']}-0.{service['metadata']['name']}"
    assert int(variables["STORE_PORT"]) == service["spec"]["ports"][0]["port"]
    assert int(variables["NODES"]) == job["spec"]["completions"]
    assert pod["shareProcessNamespace"]


def test_the_jobs_command_restarts_though_the_stores_host_comes_last(cluster):
    second = start_pod(cluster, "kubernetes.yaml", 1, "--fault=1:3:SIGKILL")
    wait_until(lambda: list(cluster.profile.glob("*.jsonl")), "the second pod's agent")
    first = start_pod(cluster, "kubernetes.yaml", 0, "--fault=1:3:SIGKILL")
    cluster.wait_for_training(2, since=cluster.wait_for("fault")[0]["t"])
    cluster.release()

    assert (first.wait(), second.wait()) == (0, 0)
    assert [cycle.cause.rank for cycle in cluster.report().cycles[1:]] == [1]


@pytest.mark.heavy
@pytest.mark.parametrize("name", ["jobset.yaml", "kubeflow.yaml"])
def test_every_pod_exits_with_the_jobs_verdict_and_a_restart_is_the_same_job(cluster, name):
    def launch(*options):
        return [start_pod(cluster, name, index, "--ddp", *options) for index in (0, 1)]

    assert [pod.wait() for pod in launch(f"--fault=1:3:raise:{ECC}")] == [11, 11]
    pods = launch()
    cluster.wait_for_training(2, since=cluster.wait_for("fault")[0]["t"])
    for pod in pods:
        pod.process.terminate()

    assert [pod.wait() for pod in pods] == [143, 143]
    job = cluster.report().job
    assert (job.id, job.outcome, job.restarts) == ("uid", "interrupted", 1)


@pytest.mark.heavy
def test_the_jobs_pods_exit_with_stop_if_the_script_cannot_run(cluster):
    pods = [start_pod(cluster, "kubernetes.yaml", index, "--import=absent") for index in (0, 1)]

    assert [pod.wait() for pod in pods] == [12, 12]


@pytest.fixture
def last_words(tmp_path, monkeypatch):
    """This process is in a pod on gpu-7, and this is its termination message."""
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", "127.0.0.1")
    monkeypatch.setenv("NODE_NAME", "gpu-7")
    monkeypatch.setattr(termination_log, "PATH", str(path := tmp_path / "termination-log"))
    path.touch()
    return path


def fail(folder, message=ECC):
    node = Node(folder, None).start(0, 1, 2).steps([60, 61], 5, 1)
    node.fail(7, 8, failed_rank=3, message=f"RuntimeError: {message}").close(9, "failed")


def test_the_cause_names_the_node_and_becomes_the_termination_message(tmp_path, last_words):
    fail(tmp_path / "profile")

    job = ft_profiling.load(tmp_path / "profile").job
    assert (job.end_cause.node, job.verdict.hosts) == ("gpu-7", ["gpu-7"])
    assert last_words.read_text() == (
        f"[ft_profiling] After step 61: rank 3 on gpu-7 raised an exception [hardware]: "
        f"RuntimeError: {ECC}\nNext: Launch it again without gpu-7. gpu-7 had a hardware error.\n"
    )


def test_verdict_replaces_our_message_but_only_in_a_pod_of_the_job(
    tmp_path, last_words, monkeypatch
):
    fail(tmp_path / "profile")
    whole, own = last_words.read_text(), "[ft_profiling] a rank lost its peer\n" * 20

    last_words.write_text(own)
    assert (main(["verdict", str(tmp_path / "profile")]), last_words.read_text()) == (11, whole)
    last_words.write_text(own)
    monkeypatch.setattr(socket, "gethostname", lambda: "notebook")
    assert (main(["verdict", str(tmp_path / "profile")]), last_words.read_text()) == (11, own)


def test_the_scripts_own_message_stays(tmp_path, last_words):
    last_words.write_text("the loss is NaN")
    fail(tmp_path / "profile")

    assert main(["verdict", str(tmp_path / "profile")]) == 11
    assert last_words.read_text() == "the loss is NaN"


def test_a_message_fits_holds_no_secret_and_creates_no_file(tmp_path, last_words):
    fail(tmp_path / "long", "password=hunter2hunter2 " + "\N{COLLISION SYMBOL}" * 3000)
    assert 3000 < len(last_words.read_bytes()) <= 4096
    assert "hunter2" not in last_words.read_text()

    last_words.unlink()
    fail(tmp_path / "again")
    assert not last_words.exists()


def test_a_job_that_succeeds_leaves_no_message(tmp_path, last_words):
    Node(tmp_path / "profile", None).start(0, 1, 2).close(3)

    assert last_words.read_text() == ""
