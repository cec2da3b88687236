"""The probe in real workers: what it sees, and that it changes nothing."""

import json
import re
import shutil
import sys
import venv

import pytest
from pytest import approx

from ft_profiling.model.events import MESSAGE_LIMIT, TRACEBACK_LIMIT
from tests.cluster import OLD_TORCH, PROGRAMS, SLACK_S, TORCHRUN

ODDITIES, TORCH_SCRIPTS = PROGRAMS / "oddities.py", PROGRAMS / "torch_scripts.py"
ONCE = {"workers": 1, "restarts": 0}


def records(cluster, kind):
    [journal] = cluster.profile.glob("*.jsonl")
    return [r for r in map(json.loads, journal.read_text().splitlines()) if r.get("k") == kind]


def test_an_unedited_ddp_restart_runs_from_the_exception_to_the_next_step(cluster):
    nan = "--fault=1:8:raise:Loss is nan, stopping training"
    agent = cluster.run(*cluster.trainer("--ddp", nan, "--linger-s=6"))

    report = cluster.report()
    [fault], restart = cluster.truth("fault"), report.cycles[1]
    next_step = max(fact["t"] for fact in cluster.truth("step", step=6))
    assert restart.started_at == approx(fault["t"], abs=SLACK_S)
    assert restart.total_s == approx(next_step - fault["t"], abs=SLACK_S)
    assert restart.phases_s["detection"] > 6 - SLACK_S
    assert (restart.cause.rank, restart.cause.category, restart.ended_by) == (
        1,
        "numerical",
        "step",
    )
    assert "in fail" in restart.cause.traceback
    parts = restart.initialization_s
    assert min(parts["interpreter"], parts["import_torch"], parts["process_group"]) > 0
    assert parts["checkpoint_load"] is None
    assert sum(filter(None, parts.values())) == approx(restart.phases_s["initialization"], abs=1e-5)
    assert (report.goodput.redone_steps, report.goodput.redone_steps_at_most) == (None, 7)
    assert any("Up to 7 steps" in warning for warning in report.warnings)
    assert "slow_detection" in [advice.id for advice in report.advice]
    assert agent.process.returncode == 0


def test_goodput_matches_the_truth(cluster):
    options = ["--steps=15", "--step-s=0.2", "--save-s=0.4", "--load-s=1", "--annotate"]
    cluster.run(*cluster.trainer(*options, "--fault=0:9:SIGKILL"), workers=1)

    report = cluster.report()
    seconds, steps = report.goodput.seconds, cluster.truth("step")
    saving = sum(fact["seconds"] for fact in cluster.truth("saved"))
    [fault], resumed = cluster.truth("fault"), steps[8]
    assert (report.goodput.redone_steps, report.goodput.estimated) == (3, False)
    assert seconds["checkpoint"] == approx(saving, abs=SLACK_S)
    assert seconds["redone"] == approx(fault["t"] - cluster.truth("saved")[0]["t"], abs=SLACK_S)
    assert seconds["restart"] == approx(resumed["t"] - fault["t"] - 0.2, abs=SLACK_S)
    assert seconds["startup"] == approx(steps[0]["t"] - report.job.started_at - 0.2, abs=SLACK_S)
    assert seconds["productive"] == approx(15 * 0.2, abs=SLACK_S)
    assert sum(seconds.values()) == approx(report.job.wall_s, abs=1e-5)
    assert report.cycles[1].initialization_s["load_data"] == approx(1, abs=SLACK_S)


def test_only_real_steps_saves_and_loads_count(cluster):
    agent = cluster.run(TORCH_SCRIPTS, "counting", cluster.state, **ONCE)

    report = cluster.report()
    assert "Traceback" not in agent.output.partition("Fault tolerance")[0]
    assert report.nodes[0].step == 7
    assert report.goodput.redone_steps == 2
    whole = [save.get("step") for save in records(cluster, "save") if save["completed"]]
    assert list(dict.fromkeys(whole)) == [None, 3, 5]
    [first_step] = records(cluster, "initialization")[-1:]
    assert first_step["names"].count("checkpoint_load") == 1


def test_compiled_training_is_the_same_bit_for_bit(cluster):
    def result(**env):
        agent = cluster.run(TORCH_SCRIPTS, "compiled", cluster.state, **ONCE, **env)
        assert agent.process.returncode == 0
        warnings = re.findall(r"^W\d+ [\d:.]+ \d+ (.*)", agent.output, re.MULTILINE)
        losses, graphs, breaks, warned = json.loads(re.search("RESULT (.*)", agent.output)[1])
        return (losses, graphs), breaks, {*warnings, *warned}

    without, probed = result(FT_PROFILING_PROBE=0), result()
    assert probed[0] == without[0]
    assert probed[1] <= without[1], "graph breaks"
    assert probed[2] <= without[2], "warnings"
    assert cluster.report().nodes[0].step == 5


def test_a_huge_exception_is_seen_past_the_scripts_own_hook_and_cut(cluster):
    cluster.run("-m", "oddities", "own_excepthook_and_a_huge_error", **ONCE, PYTHONPATH=PROGRAMS)

    cause = cluster.report().cycles[-1].cause
    assert cause.message.startswith("ValueError: begin x")
    assert cause.message.endswith("x end")
    assert len(cause.message) <= MESSAGE_LIMIT
    assert MESSAGE_LIMIT < len(cause.traceback) <= TRACEBACK_LIMIT


@pytest.mark.parametrize("runner", [[], ["-m", "coverage", "run"], ["-m", "cProfile"]])
@pytest.mark.parametrize("script", ["plain_error", "own_excepthook"])
def test_the_exception_is_seen_under_any_runner(cluster, runner, script):
    cluster.run("--no-python", sys.executable, *runner, ODDITIES, script, **ONCE)

    cause = cluster.report().cycles[-1].cause
    assert (cause.type, cause.message) == ("exception", "ValueError: seen")
    assert f"in {script}" in cause.traceback


def test_no_code_of_ours_runs_on_audited_events(cluster):
    assert "calls: []" in cluster.run(ODDITIES, "audit_hooks", **ONCE).output


def test_a_script_that_looks_at_torch_sees_what_it_would_without_us(cluster):
    def seen(agent):
        assert agent.wait() == 0
        return re.findall("SEEN.*", re.sub("0x[0-9a-f]+", "", agent.output))

    program = [*cluster.alone(1, 0), TORCH_SCRIPTS, "looks_at_torch", cluster.state]
    stock = seen(cluster.spawn(*TORCHRUN, *program))
    shutil.rmtree(cluster.state / "dcp")

    assert seen(cluster.spawn(*TORCHRUN, *program, FT_PROFILING_DIR=cluster.profile)) == stock
    assert any("TorchScript" in line for line in stock), "a warning"
    assert records(cluster, "initialization")[-1]["names"].count("checkpoint_load") == 2


@pytest.mark.parametrize("how", ["execv", "execvpe", "through a shell"])
def test_the_probe_follows_an_exec(cluster, how):
    agent = cluster.run(ODDITIES, "fail_after_exec", how, **ONCE)

    assert (cluster.report().cycles[-1].cause.message, agent.warnings) == ("ValueError: seen", [])


def test_an_exec_that_the_probe_cannot_follow_is_told(cluster):
    agent = cluster.run(ODDITIES, "fail_after_exec", "isolated", **ONCE)

    assert agent.process.returncode == 0
    assert any("A worker called exec" in text for text in cluster.report().warnings)


def test_a_slot_that_is_not_there_at_first_sight_is_read_later(cluster):
    cluster.run(ODDITIES, "slot_that_comes_late", **ONCE)

    assert cluster.report().nodes[0].step == 2


def test_a_worker_without_room_for_its_slot_is_unseen_and_not_idle(cluster):
    agent = cluster.run(ODDITIES, "no_room_for_a_slot", **ONCE)

    assert ["File too large" in text for text in agent.warnings] == [True]
    assert cluster.report().job.lost_is_lower_bound


def test_a_native_abort_is_read_from_redirected_stderr(cluster):
    flags = ["--redirects=2", f"--log-dir={cluster.root / 'logs'}"]
    cluster.run(ODDITIES, "native_abort", **ONCE, flags=flags)

    cause = cluster.report().cycles[-1].cause
    assert (cause.type, cause.signal, cause.category) == ("signal", "SIGABRT", "hardware")
    assert cause.message == "CUDA error: uncorrectable ECC error encountered"


@pytest.mark.parametrize("probe", [1, 0])
def test_a_workers_children_record_nothing(cluster, probe):
    command = f'"{sys.executable}" "{ODDITIES}" children; true'
    agent = cluster.run("--no-python", "sh", "-c", command, **ONCE, FT_PROFILING_PROBE=probe)

    assert "slots: 1" in agent.output
    assert cluster.report().nodes[0].step == 2


def test_another_python_keeps_its_sitecustomize_and_needs_no_package_of_ours(cluster):
    venv.create(cluster.root / "bare", symlinks=True)
    (cluster.state / "sitecustomize.py").write_text("MINE = 'ran'")
    python = cluster.root / "bare/bin/python"
    agent = cluster.run(
        ODDITIES, "surroundings", **ONCE, PYTHON_EXEC=python, PYTHONPATH=cluster.state
    )

    for line in ("custom: ran", f"pythonpath: {cluster.state}\n", "boot on path: False"):
        assert line in agent.output
    assert cluster.report().cycles[-1].cause.message == "ValueError: seen"


def test_a_worker_that_was_asked_for_its_stack_still_exits(cluster):
    """It imports nothing itself, so the answer's imports must not take its main thread's place."""
    script = "import ft_profiling, time; ft_profiling.step(1); time.sleep(3)"
    agent = cluster.run(
        "--no-python", sys.executable, "-c", script, **ONCE, FT_PROFILING_HANG_S=0.5
    )

    assert agent.process.returncode == 0
    assert 'File "<string>"' in agent.output


def test_taking_stacks_survives_the_garbage_collector(cluster):
    agent = cluster.run(ODDITIES, "garbage_while_stalled", **ONCE, FT_PROFILING_HANG_S=0.5)

    assert agent.process.returncode == 0
    assert "in deep" in agent.output


def test_errors_that_a_worker_survived_are_not_the_cause(cluster):
    flags = ["--redirects=2", f"--log-dir={cluster.root / 'logs'}"]
    cluster.run(ODDITIES, "errors_that_were_survived", **ONCE, flags=flags)

    cause = cluster.report().cycles[-1].cause
    assert (cause.type, cause.exit_code, cause.message) == ("exit", 1, None)


@pytest.mark.parametrize(
    ("level", "code", "kind"),
    [("warning", "1", "exit"), ("error", "no config", "exit"), ("error", "1", "exception")],
)
def test_a_handled_error_is_the_cause_only_if_nothing_speaks_against_it(cluster, level, code, kind):
    cluster.run(ODDITIES, "reports_an_error_and_leaves", level, code, **ONCE)

    assert cluster.report().cycles[-1].cause.type == kind


def test_steps_after_an_exec_and_a_save_that_is_cut_short_count(cluster):
    cluster.run(ODDITIES, "exec_and_die_in_a_save", **ONCE)

    goodput = cluster.report().goodput
    assert goodput.seconds["checkpoint"] == approx(2, abs=SLACK_S)
    assert (goodput.redone_steps, goodput.redone_steps_at_most) == (None, 2)


def test_a_rank_that_is_slow_to_exit_is_the_cause_of_its_peers_error(cluster):
    cluster.run(TORCH_SCRIPTS, "slow_to_exit", cluster.state, restarts=0)

    final = cluster.report().cycles[-1]
    assert (final.cause.type, final.cause.rank, final.victims) == ("exit", 1, [0])


@pytest.mark.skipif(OLD_TORCH, reason="its full graphs take no such context, profiled or not")
@pytest.mark.parametrize("probe", [1, 0])
def test_annotations_do_not_break_a_full_graph(cluster, probe):
    program = (TORCH_SCRIPTS, "annotated_and_compiled", cluster.state)

    assert cluster.run(*program, **ONCE, FT_PROFILING_PROBE=probe).process.returncode == 0
    assert cluster.report().nodes[0].step == 2


def test_a_broken_probe_does_not_fail_the_worker(cluster):
    trainer = " ".join(f'"{word}"' for word in [sys.executable, *cluster.trainer("--annotate")])
    command = f"FT_PROFILING_WORKER_FOLDER=/dev/null/none {trainer}"
    agent = cluster.run("--no-python", "sh", "-c", command, **ONCE)

    assert agent.process.returncode == 0
    assert agent.output.count("[ft_profiling] warning") == 1
    assert cluster.truth("done")


def test_the_last_of_very_many_steps_survives_sigkill_in_a_small_journal(cluster):
    cluster.run(ODDITIES, "fast_steps", 400_000, **ONCE)

    assert cluster.report().nodes[0].step == 400_000
    [journal] = cluster.profile.glob("*.jsonl")
    assert journal.stat().st_size < 250_000


@pytest.mark.heavy
@pytest.mark.parametrize("framework", ["lightning", "hugging_face"])
def test_unedited_frameworks(cluster, framework):
    agent = cluster.run(TORCH_SCRIPTS, framework, cluster.state, restarts=0)

    assert agent.process.returncode == 0
    assert cluster.report().nodes[0].step == 12
    assert records(cluster, "save")


@pytest.mark.heavy
def test_lightnings_checkpoint_is_whole_though_its_rank_then_waits_alone(cluster):
    agent = cluster.run(TORCH_SCRIPTS, "lightning", cluster.state, "saves_alone", restarts=0)

    job = cluster.report().job
    assert (job.checkpoint.step, job.checkpoint.path) == (6, f"{cluster.state}/alone.ckpt")
    assert "cut short" not in job.verdict.why
    assert "as it saved a checkpoint at torch_scripts.py:" in job.end_cause.evidence[0].text
    assert "no rank can be named" not in agent.output.rpartition("tolerance summary")[2]
