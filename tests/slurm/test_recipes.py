"""The shipped recipes on a real Slurm, against the truth that the workers wrote down."""

import re

import pytest

import ft_profiling
from tests.cluster import TRAINER, wait_until
from tests.exporters.receivers import Receiver, url_of
from tests.launchers.command.jobs import SUMMARY
from tests.slurm.slurm import TASKS, TORCHRUN

WITHIN_S = 0.3
ECC = "CUDA error: uncorrectable ECC error encountered"
NETWORK = "Temporary failure in name resolution"


def verdicts(slurm):
    return re.findall(r"(?m)^ft-profile verdict: (.*)", slurm.logs())


def report_of(cluster, name="train"):
    return ft_profiling.load(cluster.root / "ft-profile" / name)


def resumed_after(cluster, moment):
    """When the last of the workers that started next made its first step."""
    first = {}
    for fact in cluster.truth("started"):
        if fact["t"] > moment:
            first.setdefault(fact["rank"], fact)
    return max(
        next(step["t"] for step in cluster.truth("step", rank=rank) if step["t"] > started["t"])
        for rank, started in first.items()
    )


def check_against_the_truth(cluster, slurm, troubles):
    """`troubles` are the moments at which the job was cut short. Returns its restarts."""
    report = report_of(cluster)
    restarts = report.cycles[1:]
    assert (report.job.outcome, report.job.restarts) == ("succeeded", len(troubles))
    for cycle, at in zip(restarts, troubles, strict=True):
        error = cycle.total_s - (resumed_after(cluster, at) - at)
        print(f"restart {cycle.index} of {cycle.total_s:.1f} s is off by {error:.3f} s")
        assert abs(error) < WITHIN_S
    steps = [fact["step"] for fact in cluster.truth("step", rank=0)]
    assert report.goodput.redone_steps == len(steps) - len(set(steps))
    check_live_metrics(report, slurm.sink)
    return restarts


def check_live_metrics(report, sink):
    assert sink.restarts() == report.job.restarts
    counted = [point for point in sink.points("ft.restarts") if point.data.as_int]
    timed = [
        it for it in sink.points("ft.cycle.duration") if it.labels["ft.cycle.kind"] == "restart"
    ]
    assert {point.resource["ft.job.id"] for point in counted + timed} == {report.job.id}
    mean = sum(it.data.sum for it in timed) / sum(it.data.count for it in timed)
    lengths = [cycle.total_s for cycle in report.cycles if cycle.kind == "restart"]
    assert mean == pytest.approx(sum(lengths) / len(lengths), abs=WITHIN_S)


def faults(cluster):
    return [fact["t"] for fact in cluster.truth("fault")]


@pytest.mark.heavy
def test_torchrun_restarts_and_is_then_requeued_away_from_the_bad_node(cluster, slurm):
    faulty = ["--fault=1:8:SIGKILL", f"--fault=1:14:raise:{ECC}"]
    job = slurm.submit(TORCHRUN, "--annotate", "--steps=20", *faulty, MAX_RESTARTS=1)
    slurm.wait_until_idle()

    crash, requeue = check_against_the_truth(cluster, slurm, faults(cluster))
    assert (crash.cause.rank, crash.cause.signal, crash.phases_s["rescheduling"]) == (
        1,
        "SIGKILL",
        None,
    )
    assert (requeue.cause.rank, requeue.cause.category) == (1, "hardware")
    assert slurm.shown(job, "ExcNodeList") == requeue.cause.node
    assert verdicts(slurm) == [f"exclude {requeue.cause.node}"]
    assert requeue.cause.node not in [fact["host"] for fact in cluster.truth("started")[-2:]]
    assert report_of(cluster).job.launcher == "torchrun"


def test_tasks_are_requeued_with_a_node_for_each_host_and_a_summary_for_each_launch(cluster, slurm):
    job = slurm.submit(TASKS, f"--fault=3:8:raise:{NETWORK}", per_node=2)
    slurm.wait_until_idle()

    (requeue,) = check_against_the_truth(cluster, slurm, faults(cluster))
    report = report_of(cluster)
    assert (requeue.cause.rank, requeue.cause.node, requeue.cause.certain) == (3, "n2", True)
    assert (requeue.phases_s["rendezvous"], requeue.world_size) == (None, 4)
    assert ([node.id for node in report.nodes], report.job.launcher) == (["n1", "n2"], "exec")
    assert (slurm.logs().count(SUMMARY), report.warnings) == (2, [])
    assert slurm.shown(job, "ExcNodeList") == "(null)"
    assert (requeue.cause.category, verdicts(slurm)) == ("network", ["restart"])


@pytest.mark.parametrize("recipe", [pytest.param(TORCHRUN, marks=pytest.mark.heavy), TASKS])
def test_an_import_error_is_not_requeued(cluster, slurm, recipe):
    (cluster.root / "broken.py").write_text("import not_installed_anywhere")
    program = ["python", "broken.py"][recipe == TORCHRUN :]
    with slurm.listen(Receiver) as receiver:
        job = slurm.submit(recipe, program=program, FT_PROFILING_NOTIFY=url_of(receiver.place))
        slurm.wait_until_idle()
        wait_until(lambda: any("Verdict: stop" in it["message"] for it in receiver.messages))

    assert (slurm.shown(job, "JobState"), slurm.shown(job, "Restarts")) == ("FAILED", "0")
    assert (verdicts(slurm), sum(it.endswith("failed") for it in receiver.titles)) == (["stop"], 1)


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("recipe", "error", "verdict"), [(TASKS, ECC, "exclude n2"), (TORCHRUN, NETWORK, "restart")]
)
def test_each_recipe_follows_the_other_verdict_too(cluster, slurm, recipe, error, verdict):
    job = slurm.submit(recipe, f"--fault=1:8:raise:{error}", MAX_RESTARTS=0)
    slurm.wait_until_idle()

    assert (verdicts(slurm), slurm.shown(job, "JobState")) == ([verdict], "COMPLETED")
    assert slurm.shown(job, "ExcNodeList") == ("n2" if error == ECC else "(null)")


@pytest.mark.parametrize("recipe", [TORCHRUN, TASKS])
def test_a_cancel_is_no_restart(cluster, slurm, recipe):
    job = slurm.submit(recipe, "--until=stop")
    wait_until(lambda: slurm.logs().count("] Startup on") == 2, "both nodes to train")

    slurm.run("scancel", job)
    slurm.wait_until_idle()

    report = report_of(cluster)
    assert (report.job.outcome, report.job.restarts) == ("interrupted", 0)
    assert (report.job.failures_by_category, slurm.shown(job, "Restarts")) == ({}, "0")
    assert "] Restart" not in slurm.logs()
    log = cluster.root / f"slurm-{job}.out"
    for paths in ([log], [log, cluster.root / "ft-profile" / "train"]):
        assert ft_profiling.load(*paths).job.verdict.action == "stop"
    assert (slurm.sink.restarts(), slurm.sink.cycles("restart")) == (0, [])


@pytest.mark.heavy
def test_a_node_that_is_powered_off_is_named(cluster, slurm):
    slurm.submit(TASKS, "--annotate", "--until=stop", "--save-every=1000")
    cluster.wait_for("step", 2, step=20)

    slurm.control("crash", "n2")
    wait_until(lambda: len(cluster.truth("started")) == 4, "the next launch")
    last_sign = max(
        it["t"]
        for it in cluster.truth("step", rank=1)
        if it["t"] < cluster.truth("started")[2]["t"]
    )
    cluster.wait_for("step", 4, step=20)
    cluster.wait_for("step", step=max(it["step"] for it in cluster.truth("step")) + 20)
    cluster.release()
    slurm.wait_until_idle()

    (requeue,) = check_against_the_truth(cluster, slurm, [last_sign])
    assert (requeue.cause.type, requeue.cause.node) == ("node_lost", "n2")


@pytest.mark.parametrize("recipe", [pytest.param(TORCHRUN, marks=pytest.mark.heavy), TASKS])
def test_the_time_limit_leaves_time_to_save_and_uses_up_no_requeue(cluster, slurm, recipe):
    job = slurm.submit(recipe, "--until=stop", "--save-every=1000", SAVE_S=3, MAX_REQUEUES=0)
    cluster.wait_for("step", 2, step=3)

    slurm.run("scancel", "--batch", "--signal=USR1", job)  # as --signal does, minutes later
    (saved,) = cluster.wait_for("saved", asked=True)
    cluster.wait_for("step", 4, step=saved["step"] + 1)
    cluster.release()
    slurm.wait_until_idle()

    report = report_of(cluster)
    assert (report.job.outcome, report.job.restarts) == ("succeeded", 1)
    assert (report.job.failures_by_category, slurm.sink.restarts()) == ({}, 1)
    assert recipe == TORCHRUN or len(cluster.truth("usr1")) == 2


def test_a_singleton_chain_is_one_job(cluster, slurm):
    chained = {"flags": ["--dependency=singleton"], "MAX_REQUEUES": 0}
    faulty = ["--steps=20", "--fault=1:8:SIGSEGV", "--fault=0:14:exit:3"]
    jobs = [slurm.submit(TASKS, *faulty, **chained) for _ in range(3)]
    slurm.wait_until_idle()

    restarts = check_against_the_truth(cluster, slurm, faults(cluster))
    assert [cycle.cause.rank for cycle in restarts] == [1, 0]
    assert report_of(cluster).job.scheduler_ids == jobs


def test_of_an_array_only_the_task_that_failed_is_requeued(cluster, slurm):
    """The last task is the one whose SLURM_JOB_ID is the array's."""
    states = [cluster.root / f"state-{task}" for task in (0, 1)]
    for state in states:
        state.mkdir()
    (states[0] / "spent-0").touch()
    train = f"{TRAINER} state-$SLURM_ARRAY_TASK_ID --annotate --until=stop --fault=0:8:exit:3"
    program = ["--no-python", "bash", "-c", f"exec python {train}"]
    flags = ["--array=0-1", "--nodes=1"]
    job = slurm.submit(TORCHRUN, flags=flags, program=program, MAX_RESTARTS=0)

    wait_until(
        lambda: (states[1] / "spent-0").exists() and slurm.shown(f"{job}_1", "Restarts") == "1"
    )
    for state in states:
        (state / "stop").touch()
    slurm.wait_until_idle()

    assert slurm.shown(f"{job}_0", "Restarts") == "0"
    jobs = [report_of(cluster, f"train_{task}").job for task in (0, 1)]
    assert [(it.outcome, it.restarts) for it in jobs] == [("succeeded", 0), ("succeeded", 1)]
    journals = (cluster.root / "ft-profile").glob("*/*.jsonl")
    ports = {re.search(r'"endpoint":"[^:]*:(\d+)', it.read_text())[1] for it in journals}
    assert len(ports) == 2


@pytest.mark.heavy
def test_three_requeues_are_three_restarts_of_one_job(cluster, slurm):
    slurm.submit(TASKS, "--steps=25", *(f"--fault=1:{step}:exit:3" for step in (8, 13, 18)))
    slurm.wait_until_idle()

    assert len(check_against_the_truth(cluster, slurm, faults(cluster))) == 3
