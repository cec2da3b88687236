"""Steps that are split by CUDA events."""

import pytest
from pytest import approx

from tests.cluster import TORCHRUN, ft_profile
from tests.gpu.jobs import TIMED, TRAINING, finished

pytestmark = pytest.mark.gpu


def findings(report):
    return [(it.kind, it.reason, it.ranks) for it in report.slowdowns]


@pytest.mark.parametrize(
    "options",
    [
        "--model=ddp",
        "--model=fsdp",
        "--model=plain --ahead",  # in which torch raises at any synchronisation
        "--model=plain --replay=whole_step",
        "--model=plain --replay=callables",
        "--model=ddp --replay=compiled",
    ],
)
def test_the_losses_are_those_of_a_stock_job(cluster, options):
    program = TRAINING, cluster.state, "--steps=150", "--work=0", *options.split()
    for profiled in ({}, {"FT_PROFILING_DIR": cluster.profile, **TIMED}):
        agent = cluster.spawn(*TORCHRUN, *cluster.alone(2, 0), *program, **profiled)
        assert (agent.wait(), agent.warnings) == (0, [])

    stock, ours = cluster.truth("finished", rank=0)
    assert ours["losses"] == stock["losses"]


@pytest.mark.parametrize("model", ["ddp", "fsdp"])
@pytest.mark.parametrize("pace", ["", "--ahead"])
def test_a_rank_whose_device_has_more_work_is_a_straggler(cluster, model, pace):
    report = finished(cluster, f"--steps=80 --work=0.1 --extra=0.1 --model={model} {pace}")

    assert findings(report) == [("straggler", "compute", [1])]


def test_device_timing_survives_forks_graphs_and_nccl(tmp_path):
    said = ft_profile("doctor", "--device", cwd=tmp_path).stdout

    assert said.count("Device timing works with") == 3, said


def test_a_rank_that_waits_for_data_is_a_straggler(cluster):
    report = finished(cluster, "--steps=80 --work=0.1 --load=0.1")

    assert findings(report) == [("straggler", "data", [1])]


def test_a_wait_for_data_costs_as_long_as_the_device_is_idle(cluster):
    report = finished(cluster, "--steps=80 --work=0.1 --load=0.1 --culprit=0", workers=1)

    assert [(it.kind, it.step_share) for it in report.slowdowns] == [
        ("input", approx(0.5, abs=0.1))
    ]


def test_a_wait_for_data_costs_nothing_while_the_device_has_work(cluster):
    options = "--steps=200 --work=0.06 --load=0.03 --culprit=0 --ahead"
    report = finished(cluster, options, workers=1)

    assert findings(report) == []
    assert b'"on_device":true' in next(cluster.profile.glob("*.jsonl")).read_bytes()


@pytest.mark.parametrize("options", ["--model=ddp", "--log-every=10", "--ahead"])
@pytest.mark.parametrize("timed", [0, 1])
def test_a_healthy_job_has_no_finding_and_all_its_steps_are_productive(cluster, options, timed):
    report = finished(
        cluster, f"--steps=100 --work=0.1 {options}", FT_PROFILING_DEVICE_TIMING=timed
    )

    [first], [last] = cluster.truth("step", rank=0, step=1), cluster.truth("finished", rank=0)
    assert findings(report) == []
    assert report.goodput.seconds["productive"] == approx(last["t"] - first["t"], rel=0.05)
