"""A folder of logs, and the logs of one job in several files."""

import os
import zipfile

import pytest

import ft_profiling
from ft_profiling.cli import main
from tests.replay import Node
from tests.sources.samples import (
    TWO_NODES,
    cancelled,
    causes,
    failed,
    report_of,
    saved,
    signalled,
    started,
    table,
    timed_out,
    traceback,
    uncaught,
    warns,
)

PEER_LOST = "RuntimeError: Connection closed by peer [10.0.0.1]:4"


def folder_of(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        saved(root, content, name)
    return root


def test_a_folder_is_read_as_its_files(tmp_path):
    folder_of(tmp_path, {path.name: path.read_text() for path in TWO_NODES})
    expected = ft_profiling.load(*sorted(tmp_path.iterdir()))
    folder_of(tmp_path, {"fit.py": uncaught("KeyError: 1"), ".git/x.log": uncaught("KeyError: 1")})
    zipfile.ZipFile(tmp_path / "model.pt", "w").close()
    assert ft_profiling.load(tmp_path) == expected


def test_a_file_for_each_rank(tmp_path):
    files = {
        "rank0.log": uncaught(PEER_LOST),
        "rank1.log": "step 1\n",
        "rank2.log": uncaught("KeyError: 1"),
    }
    report = ft_profiling.load(folder_of(tmp_path, files))
    assert causes(report, "rank", "message") == [(2, "KeyError: 1")]
    assert report.cycles[1].victims == [0]


def test_the_rank_whose_file_is_silent_is_the_suspect(tmp_path):
    files = {f"train_rank_{rank}.err": timed_out(rank) for rank in range(3)}
    report = ft_profiling.load(folder_of(tmp_path, {**files, "train_rank_3.err": ""}))
    assert causes(report, "type", "rank", "certain") == [("hang", 3, False)]


def test_files_show_no_order_of_different_errors(tmp_path):
    report = report_of(tmp_path, uncaught("KeyError: 1", 0), uncaught("OSError: x", 1))
    assert causes(report, "certain") == [(False,)]
    assert warns(report, "2 files were taken as the output of one job")


LOG_DIR = {
    "none_x1/attempt_0/0/stderr.log": uncaught(PEER_LOST),
    "none_x1/attempt_0/1/stderr.log": uncaught("KeyError: 1"),
    "none_x1/attempt_0/1/stdout.log": "step 1\n",
}


def test_torchruns_log_dir_shows_its_attempts(tmp_path):
    again = {
        "none_x1/attempt_1/0/stderr.log": uncaught("OSError: x"),
        "none_x1/attempt_1/1/stderr.log": "",
    }
    report = ft_profiling.load(folder_of(tmp_path, {**LOG_DIR, **again}))
    assert (report.job.outcome, report.job.restarts, report.job.lost_s) == ("failed", 1, 0)
    assert causes(report, "rank", "message") == [(1, "KeyError: 1"), (0, "OSError: x")]


def test_the_dates_of_files_are_no_time_lost(tmp_path):
    folder_of(tmp_path, {**LOG_DIR, "none_x1/attempt_1/0/stdout.log": "step 1\n"})
    for name in LOG_DIR:
        os.utime(tmp_path / name, (1.7e9, 1.7e9))
    report = ft_profiling.load(tmp_path)
    assert (report.job.restarts, report.job.lost_s, report.cycles[1].total_s) == (1, 0, None)


def test_the_workers_files_explain_a_restart_in_the_launchers_log(tmp_path):
    launcher = started(0) + signalled(1, 10) + failed(2, 1) + failed(9, 1, 0, 20)
    again = {"none_x1/attempt_1/0/stderr.log": uncaught("OSError: x")}
    files = {**LOG_DIR, **again, "job.out": launcher + table((0, 0, 1, 20), at="12:00:09")}
    report = ft_profiling.load(folder_of(tmp_path, files))
    assert causes(report, "type", "message") == [
        ("exception", "KeyError: 1"),
        ("exception", "OSError: x"),
    ]
    assert not warns(report, "--job")


def test_the_workers_files_explain_the_launchers_log(tmp_path):
    launcher = started(0) + signalled(1, 10) + failed(2, 1) + table((1, 1, 1, 11))
    report = ft_profiling.load(folder_of(tmp_path, {**LOG_DIR, "job.out": launcher}))
    assert causes(report, "rank", "node", "message") == [(1, "n1", "KeyError: 1")]
    assert not warns(report, "--job")


def test_the_logs_of_different_jobs_stay_apart(tmp_path):
    files = {
        "slurm-1.out": uncaught("KeyError: 1", 0),
        "slurm-2.out": uncaught("OSError: x", 1),
        "slurm-3.out": started(0) + cancelled("", job=3),
    }
    assert warns(ft_profiling.load(folder_of(tmp_path, files)), "2 of these 3 jobs had a failure")


def test_logs_beside_a_journal_are_not_read(tmp_path):
    Node(tmp_path).start(0, 1, 2).close(9)
    expected = ft_profiling.load(tmp_path)
    assert ft_profiling.load(folder_of(tmp_path, {"job.log": uncaught("KeyError: 1")})) == expected


def test_a_folder_of_other_things_is_refused(tmp_path):
    with pytest.raises(ValueError, match=r"no journal .* and no log"):
        ft_profiling.load(folder_of(tmp_path, {"fit.py": "print(1)\n"}))


def test_a_report_never_replaces_a_log_of_the_folder(tmp_path, capsys):
    folder_of(tmp_path, {"job.txt": uncaught("KeyError: 1")})
    assert main(["report", str(tmp_path), "-o", str(tmp_path / "job.txt")]) == 2
    assert "will not overwrite" in capsys.readouterr().err


def test_a_file_without_times_does_not_stretch_its_job_to_the_date_of_the_copy(tmp_path):
    hung_up = (
        "torch.distributed.elastic.multiprocessing.api.SignalException: Process 7 got signal: 1"
    )
    for ending in (traceback(hung_up), "srun: error: n1: task 0: Exited with exit code 1\n"):
        folder_of(tmp_path, {"job.log": ending, "rank1.log": timed_out(1)})
        dated = ft_profiling.load(tmp_path / "rank1.log").job

        assert ft_profiling.load(tmp_path).job.wall_s <= dated.wall_s + 1
