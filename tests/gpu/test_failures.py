"""Failures and hangs under real NCCL."""

import pytest
from pytest import approx

import ft_profiling
from ft_profiling.system import nvml
from tests.cluster import SLACK_S, ft_profile
from tests.gpu.jobs import QUICK_ABORT, finished, start

pytestmark = pytest.mark.gpu


def named(cause):
    return cause.type, cause.ranks, cause.certain


@pytest.mark.parametrize(
    ("fault", "kind", "category"),
    [
        ("raise_an_error", "exception", "numerical"),
        ("raise_an_error --finally", "exception", "numerical"),
        ("raise_an_error --in-backward", "exception", "numerical"),
        ("run_out_of_memory", "exception", "out_of_memory"),
        ("be_killed", "signal", None),
    ],
)
def test_a_restart_has_its_cause_and_its_length(cluster, fault, kind, category):
    options = f"--fault={fault} --steps=30 --timeout=20"
    report = finished(cluster, options, restarts=1, **QUICK_ABORT)

    restart, [began] = report.cycles[1], cluster.truth("fault")
    resumed = max(it["t"] for it in cluster.truth("step", step=1))
    assert (report.job.outcome, report.job.restarts) == ("succeeded", 1)
    assert (*named(restart.cause), restart.cause.category) == (kind, [1], True, category)
    assert restart.total_s == approx(resumed - began["t"], abs=2 * SLACK_S)


def test_a_kernels_assertion_is_the_programs_fault(cluster):
    report = finished(cluster, "--fault=index_out_of_range --timeout=20", **QUICK_ABORT)

    cause = report.cycles[-1].cause
    assert (cause.ranks, cause.category) == ([1], "user_code")


@pytest.mark.parametrize("options", ["", "--in-backward", "--model=fsdp", "--ahead"])
def test_a_hang_is_named_while_it_lasts(cluster, options):
    agent = start(cluster, f"--fault=read_shard {options}", workers=3, FT_PROFILING_HANG_S=5)
    cluster.wait_for("fault")
    cluster.wait_for_report(lambda it: it.goodput and it.cycles[-1].cause)
    stacks = ft_profile("capture", cluster.profile, "--kind=stacks")
    agent.process.terminate()
    agent.wait()

    cause = cluster.report().cycles[-1].cause
    assert named(cause) == ("hang", [1], True)
    assert cause.where.endswith("in read_shard")
    assert stacks.returncode == 0


def test_the_rank_that_the_watchdog_aborts_is_a_victim_with_torchs_defaults(cluster):
    report = finished(cluster, "--fault=read_shard --timeout=15")

    final, [began] = report.cycles[-1], cluster.truth("fault")
    assert (*named(final.cause), final.victims) == ("hang", [1], True, [0])
    assert final.started_at == approx(began["t"], abs=2 * SLACK_S)
    from_the_log = ft_profiling.load(cluster.root / "agent-0.log").cycles[-1].cause
    assert (from_the_log.type, from_the_log.rank) == ("hang", 1)


@pytest.mark.parametrize(
    ("fault", "timing"),
    [("read_shard", 0), ("call_a_lone_broadcast", 0), ("run_a_long_kernel", 1)],
)
def test_flight_recorders_dumps_name_the_culprit(cluster, fault, timing):
    dumps = cluster.root / "dumps"
    dumps.mkdir()
    settings = {"TORCH_FR_DUMP_TEMP_FILE": dumps / "trace_", "TORCH_NCCL_ENABLE_TIMING": timing}
    finished(cluster, f"--fault={fault} --timeout=15", workers=3, **settings, **QUICK_ABORT)

    for sources in ([dumps], [cluster.profile, dumps]):
        assert ft_profiling.load(*sources).cycles[-1].cause.ranks == [1]


def test_nvml_finds_nothing_wrong_with_a_healthy_gpu():
    assert nvml.ask(within_s=60) == []
