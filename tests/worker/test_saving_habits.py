"""Trainers that we do not know by name: what they save, when they evaluate, how they resume."""

import subprocess
import sys

import pytest

from ft_profiling.sources.loading import load_analysis
from tests.cluster import FT_PROFILE, PROGRAMS

HABITS = PROGRAMS / "saving_habits.py"


def launch(cluster, name, *how):
    script = sys.executable, HABITS, name, cluster.state, *how
    agent = cluster.spawn(*FT_PROFILE, "exec", "--profile-dir", cluster.profile, "--", *script)
    agent.process.wait()
    return agent


def test_a_checkpoint_is_known_by_what_it_holds_and_its_parts_go_by_their_folder(cluster):
    launch(cluster, "files")

    analysis = load_analysis([cluster.profile])
    [run], checkpoint = analysis.breakdown.runs, analysis.report.job.checkpoint
    paths = {step: run.training.checkpoints.paths[step] for step in run.resumable}
    names = ["1", "2", "3", "4/last.pt", "5"]
    assert paths == {step: str(cluster.state / name) for step, name in enumerate(names, 1)}
    assert (checkpoint.step, analysis.report.goodput.redone_steps) == (5, 3)
    assert (run.training.checkpoints.guessed, checkpoint.certain) == ({4, 6, 7}, True)


@pytest.mark.parametrize("how", ["left", pytest.param("moved", marks=pytest.mark.heavy)])
def test_the_last_checkpoint_needs_no_steps_and_has_no_path_once_it_is_gone(cluster, how):
    launch(cluster, "without_steps", how)

    checkpoint = cluster.report().job.checkpoint
    path = str(cluster.state / "2.pt") if how == "left" else None
    assert (checkpoint.step, checkpoint.path, checkpoint.certain) == (None, path, False)


@pytest.mark.parametrize("how", ["offline", pytest.param("acting", marks=pytest.mark.heavy)])
def test_rollouts_and_another_optimizers_update_are_no_evaluations_but_a_pass_is(cluster, how):
    launch(cluster, "modes", how)

    [attempt] = load_analysis([cluster.profile]).job.nodes[0].attempts
    steps = dict(zip(attempt.steps.numbers, attempt.steps.times, strict=True))
    assert [work.name for work in attempt.side_work] == ["eval mode"] * 3
    for work, after in zip(attempt.side_work, (5, 10, 15), strict=True):
        assert steps[after] <= work.start <= work.end - 0.19
        assert work.end <= steps[after + 1]


@pytest.mark.heavy
def test_a_plain_scripts_checkpoint_and_loss_are_no_guess_before_a_resume_or_after(cluster):
    for launches in (1, 2):
        launch(cluster, "plain")

        report = cluster.report()
        job, saved = report.job, report.job.checkpoint
        assert (saved.step, saved.certain, job.lost_is_estimate) == (10 * launches, True, False)
        assert (report.goodput.redone_steps, report.warnings) == (5 * launches, [])


def test_the_optimizers_count_joins_a_launch_that_loads_unseen_to_its_job(cluster):
    launch(cluster, "pickled", "Adam")
    launch(cluster, "pickled", "Adam")

    report = cluster.report()
    assert (report.job.restarts, report.cycles[1].resumed_from, report.job.step) == (1, 10, 30)
    assert (report.goodput.redone_steps, report.goodput.estimated) == (15, False)


@pytest.mark.heavy
def test_weights_restored_from_no_file_that_we_saw_are_not_a_start_from_nothing(cluster):
    cluster.run(HABITS, "pickled", cluster.state, "SGD", workers=1, restarts=1)

    report = cluster.report()
    assert (report.goodput.estimated, report.cycles[1].resumed_from) == (True, None)
    assert "checkpoint_not_loaded" not in [advice.id for advice in report.advice]


@pytest.mark.parametrize(
    ("other", "named"), [("best.pt", "best.pt"), ("set-by-the-script.{}", "[redacted].2")]
)
def test_when_a_kill_damages_one_copy_the_other_is_named(cluster, other, named):
    launch(cluster, "copies", other)

    job = cluster.report().job
    assert (job.checkpoint.step, job.checkpoint.path) == (2, str(cluster.state / named))
    assert f"The save of {cluster.state}/latest.pt was cut short" in job.verdict.why


def test_a_script_that_saves_and_then_renames_keeps_its_checkpoint_through_a_kill(cluster):
    launch(cluster, "renames")

    saved = cluster.report().job.checkpoint
    assert (saved.step, saved.path) == (1, f"{cluster.state}/latest.pt")


def test_a_launch_that_cannot_load_what_a_kill_damaged_belongs_to_that_job(cluster):
    launch(cluster, "overwrites")
    second = launch(cluster, "overwrites")

    job = cluster.report().job
    assert (job.restarts, job.checkpoint, "; 1 restart, " in second.output) == (1, None, True)
    assert "latest.pt cannot be read, because a failure left it" in job.verdict.why


def test_a_launch_whose_model_does_not_fit_the_checkpoint_belongs_to_its_job(cluster):
    launch(cluster, "grows", "8")
    launch(cluster, "grows", "16")

    job = cluster.report().job
    assert (job.restarts, job.checkpoint.path) == (1, f"{cluster.state}/latest.pt")
    assert job.verdict.why.startswith("First make the model fit its checkpoint")
    assert "For the earlier failure, read that rank's last output" in job.verdict.why


def test_a_checkpoint_from_before_we_watched_is_named_by_its_load(cluster):
    subprocess.run([sys.executable, HABITS, "grows", cluster.state, "8"], check=False)

    output = " ".join(launch(cluster, "grows", "16").output.split())

    assert f"Resume {cluster.state}/latest.pt, which it read at its start" in output


@pytest.mark.parametrize(
    ("how", "steps", "each"),
    [
        (["takes_turns", "1"], 30, None),
        (["takes_turns", "5"], 30, None),
        (["takes_turns", "8"], 240, 8),
        (["delays_its_actor"], 30, 5),
    ],
)
def test_of_two_optimizers_the_outer_loops_counts_or_a_note_says_which(cluster, how, steps, each):
    launch(cluster, *how)

    report = cluster.report()
    assert report.job.step == steps
    assert [f"makes {each} for each" in note for note in report.warnings] == [True] * bool(each)


@pytest.mark.parametrize(
    ("how", "step", "files"),
    [
        ("before G-{} D-{}", 2, ["D-2", "G-2"]),
        ("in G-{} D-{}", 2, ["D-2", "G-2"]),
        ("before G all-once D", 1, ["all-once"]),
        ("before model optimizer", None, None),
        ("before optimizer-{} model-{}", 2, ["optimizer-2", "model-2"]),
        ("before last best", 3, ["last"]),
        ("in last best", 3, ["last"]),
        ("in {}/state {}/rest", 2, ["2/rest"]),
    ],
)
def test_a_kill_among_a_steps_files_leaves_the_last_set_that_is_whole(cluster, how, step, files):
    launch(cluster, "several_files", *how.split())

    saved = cluster.report().job.checkpoint
    assert (saved and saved.step) == step
    if files:
        assert f"{cluster.state}/{files[0]}" in (saved.path, *saved.files)
        assert len(files) == 1 or saved.files == [f"{cluster.state}/{it}" for it in files]


@pytest.mark.parametrize(
    ("name", "resume"),
    [
        ("{}.pt", "{}/90.pt (not checked)"),
        ("step-{}/rank1.pt", "{}/step-90 (not checked)"),
        ("last.pt", "It failed in loading"),
    ],
)
def test_a_file_that_could_not_be_read_gives_way_to_the_one_before_it(cluster, name, resume):
    told = " ".join(launch(cluster, "reads_a_stub", name).output.split())

    assert f"Resume {resume.format(cluster.state)}" in told


@pytest.mark.parametrize("size", ["0", "10000"])
def test_a_checkpoint_that_was_whole_but_cannot_be_read_is_passed_over(cluster, size):
    first = launch(cluster, "loses_its_tail", size)
    launch(cluster, "loses_its_tail", size)

    job = cluster.report().job
    assert "exited with code 1: the evaluation failed" in " ".join(first.output.split())
    assert (job.restarts, job.checkpoint.path) == (1, f"{cluster.state}/1.pt")
    assert "move it away if it is damaged" in job.verdict.why


def test_the_finished_files_of_a_set_that_was_cut_are_to_be_moved_away_too(cluster):
    launch(cluster, "several_files", "in", "G-{}", "D-{}")

    cure = f"what it left, and {cluster.state}/G-3. Then launch it again from the files of step 2."
    assert cluster.report().job.verdict.why.endswith(cure)


@pytest.mark.parametrize(("entry", "step"), [("global_step", 55), ("epoch", 10), ("step anew", 10)])
def test_steps_go_on_from_the_checkpoints_own_count_or_a_note_says_not(cluster, entry, step):
    launch(cluster, "goes_on", *entry.split())

    report = cluster.report()
    assert report.job.step == step
    assert any("whose own step is unknown" in note for note in report.warnings) == (step == 10)


def test_a_pickle_that_follows_a_save_is_a_part_of_its_checkpoint(cluster):
    launch(cluster, "with_a_buffer")

    assert cluster.report().job.checkpoint.path == f"{cluster.state}/1/agent.pt"


def test_a_pickle_is_a_save_if_it_holds_weights(cluster):
    assert launch(cluster, "dumps").process.returncode == 3

    analysis = load_analysis([cluster.profile])
    saved, [run] = analysis.report.job.checkpoint, analysis.breakdown.runs
    assert (saved.step, saved.path, saved.certain) == (1, f"{cluster.state}/dict.pkl", True)
    assert list(run.checkpoints) == [1]


def test_a_save_that_was_made_good_elsewhere_has_not_failed(cluster):
    output = launch(cluster, "falls_back").output

    saved = cluster.report().job.checkpoint
    assert (saved.step, saved.path) == (2, f"{cluster.state}/scratch/last.pt")
    assert "the job succeeded; no failure" in output


def test_a_file_that_was_emptied_unseen_gives_way_to_its_copy_and_each_retry_counts(cluster):
    script = sys.executable, HABITS, "opens_its_file", cluster.state
    loop = "sh", "-c", 'for try in 1 2 3; do "$@"; done', "sh", *script
    agent = cluster.spawn(*FT_PROFILE, "exec", "--profile-dir", cluster.profile, "--", *loop)
    agent.process.wait()

    job = cluster.report().job
    assert (job.checkpoint.step, job.checkpoint.path) == (1, f"{cluster.state}/backup.pt")
    assert (job.restarts, job.checkpoint.certain, job.verdict.action) == (2, True, "stop")
    assert "last.pt cannot be read, because a failure left it" in job.verdict.why
    assert "the job failed as it restarted after step 3;" in agent.output


def test_a_script_that_leaves_on_sigterm_with_code_0_has_not_succeeded(cluster):
    assert launch(cluster, "leaves_on_sigterm").process.returncode == 0

    job = cluster.report().job
    assert (job.outcome, job.end_cause.signal) == ("interrupted", "SIGTERM")


def test_a_kill_after_a_sigterm_is_not_put_down_to_memory(cluster):
    launch(cluster, "outlasts_its_grace")

    job = cluster.report().job
    assert job.end_cause.signal == "SIGKILL"
    assert job.end_cause.message.startswith("it had got SIGTERM ")
    assert job.verdict.why.startswith("First find out what sent the SIGTERM")


def test_weights_are_known_by_being_a_modules_state_whatever_their_names(cluster):
    launch(cluster, "bare_recurrent_network")

    assert cluster.report().job.checkpoint.certain


def test_a_later_stage_that_fails_as_it_loads_has_the_last_word(cluster):
    script = sys.executable, HABITS, "grows", cluster.state
    stages = "sh", "-c", 'for width in 8 16 16; do "$@" $width; done', "sh", *script
    agent = cluster.spawn(*FT_PROFILE, "exec", "--profile-dir", cluster.profile, "--", *stages)
    agent.process.wait()

    last = agent.output.rpartition("Fault tolerance summary")[2]
    assert "size mismatch" in last
    assert "It happened 2 times" in last


def test_the_best_weights_are_named_once_nothing_else_is_left(cluster):
    told = " ".join(launch(cluster, "best_and_last").output.split())

    assert f"only the weights of step 1, in {cluster.state}/best.pt" in told
    assert "launch it again from a copy of the weights in best.pt" in told


def test_saves_that_failed_in_the_background_are_told_though_the_script_never_asked(cluster):
    told = " ".join(launch(cluster, "never_asks").output.split())

    assert "the job succeeded but its last save failed" in told
    assert "Cause Its last 2 saves failed, from step 2 on" in told
    assert f"Resume {cluster.state}/step-1 (step 1" in told


def test_a_save_that_went_well_at_its_second_try_is_whole(cluster):
    output = launch(cluster, "tries_again").output

    assert cluster.report().job.checkpoint.step == 1
    assert "the job succeeded; no failure" in output


def test_a_last_checkpoint_that_is_removed_at_the_end_keeps_its_step(cluster):
    launch(cluster, "cleans_up")

    saved = cluster.report().job.checkpoint
    assert (saved.step, saved.path) == (2, None)


def test_parts_that_share_their_folder_with_other_steps_are_named(cluster):
    launch(cluster, "side_by_side")

    files = cluster.report().job.checkpoint.files
    assert files == [f"{cluster.state}/{name}-2.pt" for name in ("model", "optimizer")]


def test_a_kill_in_a_draft_of_any_name_leaves_the_checkpoints_parts_whole(cluster):
    launch(cluster, "drafts")

    saved = cluster.report().job.checkpoint
    assert (saved.step, saved.path) == (1, f"{cluster.state}/latest")


def test_a_checkpoint_that_was_deleted_to_make_room_for_a_cut_one_is_not_named(cluster):
    launch(cluster, "deletes_first")

    job = cluster.report().job
    assert (job.checkpoint, job.lost_is_estimate) == (None, True)


@pytest.mark.parametrize("how", [["{}.pt"], ["{}.pt", "3"], ["async"]])
def test_checkpoints_whose_weights_are_nan_are_passed_over(cluster, how):
    output = launch(cluster, "diverges", *how).output

    report = cluster.report()
    assert (report.job.checkpoint.path, report.goodput.redone_steps) == (f"{cluster.state}/4.pt", 5)
    assert "Its weights became NaN between steps 4 and 6. Do not use its checkpoints from" in output
    assert "move away the checkpoints that hold NaN" in report.job.verdict.why


@pytest.mark.parametrize("how", [["latest.pt"], ["{}.pt", "2"]])
def test_nan_that_overwrote_or_displaced_the_sound_checkpoints_leaves_none(cluster, how):
    output = launch(cluster, "diverges", *how).output

    assert cluster.report().job.checkpoint is None
    assert "Its latest save holds NaN, and no earlier one is known to be left" in output


def test_a_job_that_ends_well_with_nan_weights_is_told_where_to_go_back_to(cluster, monkeypatch):
    monkeypatch.setenv("UNNOTICED", "1")

    told = " ".join(launch(cluster, "diverges", "{}.pt").output.split())

    assert "the job succeeded in name only: its weights are NaN; it ran for" in told
    assert f"Resume {cluster.state}/4.pt (step 4" in told
    assert "Cause Its weights became NaN between steps 4 and 6" in told
    assert cluster.report().job.verdict.action == "done"


@pytest.mark.parametrize(("name", "left"), [("{}", 1), ("latest", None)])
def test_a_save_that_a_kill_overtook_in_the_background_is_to_be_moved_away(cluster, name, left):
    launch(cluster, "killed_in_the_background", name)

    job = cluster.report().job
    assert (job.checkpoint and job.checkpoint.step) == left
    assert f"{cluster.state / name.format(2)} was not seen to finish" in job.verdict.why


@pytest.mark.parametrize("width", ["8", "256"])
def test_of_two_networks_that_are_saved_apart_both_files_are_named(cluster, width):
    output = launch(cluster, "two_networks", width).output

    assert f"Resume {cluster.state}/D.pt, G.pt and any other file" in " ".join(output.split())


def test_a_checkpoint_that_lacks_one_ranks_shard_is_not_named(cluster):
    cluster.run(HABITS, "shards", cluster.state, "{}/{}.pt", workers=3, restarts=0)

    report = cluster.report()
    assert (report.job.checkpoint.path, report.goodput.redone_steps) == (f"{cluster.state}/4", 2)
    assert f"were written, so move away {cluster.state}/6." in report.job.verdict.why


def test_shards_that_only_some_ranks_have_overwritten_are_no_checkpoint(cluster):
    cluster.run(HABITS, "shards", cluster.state, "{1}.pt", workers=3, restarts=0)

    job = cluster.report().job
    assert job.checkpoint is None
    assert f"what there is of it, such as {cluster.state}/0.pt." in job.verdict.why
