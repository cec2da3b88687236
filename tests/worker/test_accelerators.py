"""Jobs on a stand-in for an accelerator, with and without device timing."""

import json
import os
import sys
from types import SimpleNamespace

import pytest
from pytest import approx

from ft_profiling.doctor import device
from ft_profiling.worker import collectives, cupti, waits
from tests.cluster import PROGRAMS, environment

ACCELERATOR = PROGRAMS / "accelerator.py"
ONCE = {"workers": 1, "restarts": 0}
TIMED = {"FT_PROFILING_DEVICE_TIMING": 1}


def not_looked_for(report):
    return [text for text in report.warnings if "were not looked for" in text]


@pytest.mark.parametrize(("kind", "env"), [("cuda", {}), ("xpu", TIMED)])
def test_an_untimed_device_is_left_alone_and_its_hosts_lead_is_no_finding(cluster, kind, env):
    agent = cluster.run(ACCELERATOR, "runs_ahead", kind, restarts=0, **env)

    report = cluster.report()
    assert agent.output.count("RESULT 0 0") == 2
    assert [it for it in report.slowdowns if it.kind in ("stall", "straggler", "imbalance")] == []
    assert report.job.step_s == approx(0.15, rel=0.25)
    assert (len(not_looked_for(report)), agent.warnings) == (1, [])
    assert "Note     Stragglers" in agent.output


@pytest.mark.parametrize("timed", [0, 1])
def test_a_wait_for_data_is_a_cost_only_by_the_devices_clock(cluster, timed):
    cluster.run(ACCELERATOR, "starves", **ONCE, FT_PROFILING_DEVICE_TIMING=timed)

    report = cluster.report()
    [found] = [it for it in report.slowdowns if it.kind == "input"]
    assert (found.certain, found.at_most) == (False, not timed)
    assert found.step_share == approx(0.5, abs=0.15)
    assert (report.goodput.seconds["slow"] > 0, not not_looked_for(report)) == (timed, timed)


def test_no_event_is_freed_in_a_fork_or_after_the_device_has_failed(cluster):
    bare = cluster.spawn(sys.executable, ACCELERATOR, "forks_and_breaks")
    agent = cluster.run(ACCELERATOR, "forks_and_breaks", **ONCE, **TIMED)

    assert "RESULT True" in agent.output
    assert cluster.report().cycles[-1].cause.exit_code == bare.wait() == 7
    assert ["no longer split" in text for text in agent.warnings] == [True]


def test_a_step_with_thousands_of_waits_counts_and_only_fsdps_streams_are_peers(cluster):
    agent = cluster.run(ACCELERATOR, "waits_often", **ONCE, **TIMED)

    [journal] = cluster.profile.glob("*.jsonl")
    splits = [it for it in map(json.loads, journal.open()) if it.get("k") == "splits"]
    assert "RESULT True" in agent.output
    assert [it["peers"][0] * it["step"] / 1e4 for it in splits] == [approx(0.15, abs=0.1)] * len(
        splits
    )
    assert splits


@pytest.mark.agents
def test_every_collective_of_this_torch_is_timed():
    import torch

    kinds = ("all", "_all", "reduce", "_reduce", "broadcast", "gather", "scatter", "barrier")
    offered = {name for name in vars(torch.distributed.ProcessGroup) if name.startswith(kinds)}

    assert offered - set(waits._COLLECTIVES) == set()


@pytest.mark.agents
@pytest.mark.heavy
def test_doctor_tries_each_scene_and_says_which_fails(monkeypatch, tmp_path):
    def findings(breaks):
        trial = [sys.executable, str(ACCELERATOR), "trial"]
        monkeypatch.setattr(device, "_trial", lambda scene: [*trial, scene, breaks])
        return list(device.check_device(environment()))

    monkeypatch.chdir(tmp_path)
    sound, broken = findings(""), findings("graphs")

    assert [it.level for it in sound] == ["ok"] * 4
    assert "FT_PROFILING_DEVICE_TIMING=1" in sound[-1].text
    assert [it.level for it in broken] == ["ok", "problem", "ok"]
    assert "CUDA graph" in broken[1].text and "ECC error" in broken[1].text
    assert os.listdir() == []


@pytest.mark.agents
def test_doctor_says_so_where_there_is_no_device():
    [finding] = device.check_device(environment(CUDA_VISIBLE_DEVICES=""))

    assert (finding.level, "no CUDA device" in finding.text) == ("problem", True)


def fake_torch(monkeypatch, cuda, contexts=(3,)):
    """Its current device is 0, as in a rank that never set one."""
    torch = SimpleNamespace(
        version=SimpleNamespace(cuda=cuda),
        cuda=SimpleNamespace(
            is_initialized=lambda: True, current_device=int, device_count=lambda: 4
        ),
        _C=SimpleNamespace(_cuda_hasPrimaryContext=contexts.__contains__),
    )
    monkeypatch.setitem(sys.modules, "torch", torch)
    return torch


@pytest.mark.parametrize(
    ("cuda", "contexts", "teardown", "traced", "at_the_stop", "warning"),
    [
        ("12.6", (3,), None, 3, "1", ""),
        ("13.0", (0, 3), None, 0, "1", ""),
        ("13.0", (), None, None, None, ""),
        ("12.4", (3,), None, None, None, "the GPU was not traced"),
        ("12.4", (3,), "0", 3, "0", "CUPTI stays attached"),
        (None, (3,), None, 3, "1", ""),  # ROCm
    ],
)
def test_a_trace_makes_no_context_and_leaves_no_cupti_behind(
    monkeypatch, cuda, contexts, teardown, traced, at_the_stop, warning
):
    monkeypatch.setattr(os, "environ", {"TEARDOWN_CUPTI": teardown} if teardown else {})
    warnings = []

    chosen = cupti.device_to_trace(fake_torch(monkeypatch, cuda, contexts), warnings.append)
    cupti.warn_if_it_stays(chosen, warnings.append)
    with cupti.detaching(chosen is not None):
        assert os.environ.get("TEARDOWN_CUPTI") == at_the_stop

    assert (chosen, os.environ.get("TEARDOWN_CUPTI")) == (traced, teardown)
    assert [warning in text for text in warnings] == [True] * bool(warning)


@pytest.mark.parametrize(("hip", "asked"), [(None, 1), ("6.4", 0)])
def test_on_rocm_the_flight_recorder_is_not_asked(monkeypatch, hip, asked):
    calls = []
    c10d = SimpleNamespace(_dump_nccl_trace=lambda *what: calls.append(what))
    monkeypatch.setitem(sys.modules, "torch._C._distributed_c10d", c10d)
    monkeypatch.setitem(sys.modules, "torch.version", SimpleNamespace(hip=hip))

    assert (collectives.flight_recorders(), len(calls)) == ([], asked)
