"""Real trainers, unedited, against what their own callbacks wrote down: `make test-trainers`."""

import os
import sys
from pathlib import Path

import pytest

from tests.cluster import FT_PROFILE, PROGRAMS

pytestmark = [pytest.mark.trainers, pytest.mark.timeout(900)]

# Whether it evaluates, and how the path of its checkpoint of step 40 ends.
TRAINERS = {
    "hugging_face": (True, "out/checkpoint-40"),
    "trl_sft": (True, "out/checkpoint-40"),
    "trl_grpo": (False, "out/checkpoint-40"),
    "accelerate": (True, "out/40"),
    "lightning": (True, "step=40.ckpt"),
    "deepspeed": (False, "out/global_step40"),
    "megatron_core": (False, "out/iter_0000040"),
    "mmengine": (True, "out/iter_40.pth"),
    "keras": (True, None),  # it removes its backup at the end
    "stable_baselines": (False, "out/40.zip"),
    "fastai": (True, "out/model_3.pth"),
    "fsdp2": (False, "out/40"),
}
ONLY_SHOW_SIGNS = ("accelerate", "fastai")  # of their evaluations
OFFLINE = {"HF_HUB_OFFLINE": 1, "HF_HUB_DISABLE_TELEMETRY": 1, "WANDB_MODE": "disabled"}


def launch(cluster, name, *options):
    script = sys.executable, PROGRAMS / "trainers.py", name, cluster.state, *options
    path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])  # for ninja
    command = *FT_PROFILE, "exec", "--profile-dir", cluster.profile, "--", *script
    agent = cluster.spawn(*command, FT_PROFILING_HANG_S=3, PATH=path, **OFFLINE)
    agent.process.wait()
    return agent


@pytest.mark.parametrize("name", TRAINERS)
def test_a_healthy_run_loses_nothing_and_never_hangs(cluster, name):
    agent, (evaluates, path) = launch(cluster, name), TRAINERS[name]

    report = cluster.report()
    job = report.job
    assert (agent.process.returncode, job.outcome, job.restarts) == (0, "succeeded", 0)
    assert (job.step, job.checkpoint.step) == (cluster.truth("step")[-1]["step"], 40)
    assert job.checkpoint.path.endswith(path) if path else job.checkpoint.path is None
    assert job.lost_s < 0.01 * job.wall_s
    assert "Stall" not in agent.output
    told = [slowdown.certain for slowdown in report.slowdowns if slowdown.reason == "evaluation"]
    assert (bool(told), any(told)) == (evaluates, evaluates and name not in ONLY_SHOW_SIGNS)


@pytest.mark.parametrize("name", TRAINERS)
def test_a_run_that_is_killed_and_resumed_is_one_job_with_exact_redone_steps(cluster, name):
    assert launch(cluster, name, "kill").process.returncode != 0
    killed = cluster.report().job
    assert launch(cluster, name, "kill").process.returncode == 0

    report, steps = cluster.report(), [fact["step"] for fact in cluster.truth("step")]
    restart, goodput = report.cycles[1], report.goodput
    assert (killed.step, killed.checkpoint.step) == (25, 20)
    assert (report.job.restarts, restart.cause.step, restart.resumed_from) == (1, 25, 20)
    assert (goodput.redone_steps, goodput.estimated) == (len(steps) - steps[-1], False)
    assert (report.job.step, report.nodes[0].step) == (40, 40)
