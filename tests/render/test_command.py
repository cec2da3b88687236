"""`ft-profile report`: its formats, and where it writes them."""

import os
import re
import resource
import stat
import subprocess

import pytest

from ft_profiling.cli import main
from tests.cluster import FT_PROFILE, environment, ft_profile
from tests.render import jobs

BEGINNINGS = {
    "text": "Fault tolerance summary",
    "json": '{\n  "schema"',
    "csv": "job_id,index,",
    "html": "<!doctype html>",
    "perfetto": '{"displayTimeUnit"',
}


@pytest.fixture
def folder(tmp_path):
    jobs.two_nodes(tmp_path / "profile")
    return tmp_path / "profile"


def report(*words):
    return main(["report", *map(str, words)])


def contents(root):
    return {path: path.read_bytes() for path in root.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    ("name", "chosen"),
    [
        ("r.html", "html"),
        ("R.HTM", "html"),
        ("r.csv", "csv"),
        ("r.json", "json"),
        ("r.perfetto.json", "perfetto"),
        ("r.trace.json", "perfetto"),
        ("r.perfetto", "perfetto"),
        ("r.txt", "text"),
        ("r", "text"),
    ],
)
def test_the_extension_chooses_the_format(folder, capsys, name, chosen):
    assert report(folder, "-o", folder.parent / name) == 0
    assert capsys.readouterr() == ("", "")
    assert report(folder, "--format", chosen, "-o", "-") == 0

    written = (folder.parent / name).read_text()
    assert written.startswith(BEGINNINGS[chosen])
    assert written == capsys.readouterr().out


def test_a_given_format_wins_and_a_file_keeps_its_mode_and_its_link(folder, tmp_path):
    target, link = tmp_path / "kept", tmp_path / "latest.json"
    target.write_text("old")
    target.chmod(0o640)
    link.symlink_to(target)

    assert report(folder, "--format", "perfetto", "-o", link) == 0

    assert link.is_symlink()
    assert target.read_text().startswith(BEGINNINGS["perfetto"])
    assert stat.S_IMODE(target.stat().st_mode) == 0o640


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("profile -o r.pdf", "pass --format"),
        ("profile -o absent/r.html", "there is no folder"),
        ("profile -o profile", "names a folder"),
        ("profile -o absent/", "names a folder"),
        ("profile -o old.html/r.html", "there is no folder"),
        ("absent -o old.html", "absent"),
        ("profile -o {journal} --format json", "will not overwrite"),
        ("{journal} -o {journal} --format json", "will not overwrite"),
        ("profile -o soft.json", "will not overwrite"),
        ("profile -o hard.json", "will not overwrite"),
        ("profile -o profile/a.pulse --format json", "will not overwrite"),
        ("profile -o profile/c.jsonl.gz --format json", "will not overwrite"),
        ("profile job.txt -o ./job.txt", "will not overwrite"),
    ],
)
def test_a_refusal_is_one_line_and_changes_nothing(folder, monkeypatch, capsys, words, cause):
    root, journal = folder.parent, next(folder.glob("*.jsonl"))
    monkeypatch.chdir(root)
    for name in ("old.html", "job.txt", "profile/a.pulse", "profile/c.jsonl.gz"):
        (root / name).write_text("kept")
    (root / "soft.json").symlink_to(journal)
    (root / "hard.json").hardlink_to(journal)
    before = contents(root)

    assert report(*(word.format(journal=journal) for word in words.split())) == 2

    [line] = capsys.readouterr().err.splitlines()
    assert cause in line
    assert contents(root) == before


def test_the_file_on_standard_input_is_not_overwritten(tmp_path):
    log = tmp_path / "job.txt"
    log.write_text("kept")

    with log.open() as given:
        result = ft_profile("report", "-", "-o", log, stdin=given)

    assert (result.returncode, log.read_text()) == (2, "kept")
    assert "will not overwrite" in result.stderr


def test_a_write_that_fails_half_way_leaves_the_old_file(folder, tmp_path):
    page = tmp_path / "r.html"
    page.write_text("kept")
    before = contents(tmp_path)

    def allow_small_files_only():
        resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096))

    options = {"preexec_fn": allow_small_files_only, "env": {"PYTHONDONTWRITEBYTECODE": 1}}
    result = ft_profile("report", folder, "-o", page, **options)

    assert result.returncode == 2
    assert result.stderr == f"ft-profile: cannot write {page}: File too large\n"
    assert contents(tmp_path) == before


def test_a_pipe_is_written_to_and_not_replaced(folder, tmp_path):
    pipe = tmp_path / "pipe.csv"
    os.mkfifo(pipe)
    with open(os.open(pipe, os.O_RDONLY | os.O_NONBLOCK)) as reader:
        assert report(folder, "-o", pipe) == 0
        assert reader.read().startswith(BEGINNINGS["csv"])
    assert pipe.is_fifo()


def test_standard_output_is_appended_to_and_its_failure_is_one_line(folder, tmp_path):
    def run(output, *words):
        command = [*FT_PROFILE, "report", folder, *words]
        return subprocess.run(command, stdout=output, stderr=subprocess.PIPE, env=environment())

    log = tmp_path / "batch.txt"
    log.write_text("earlier\n")
    with log.open("a") as appending, log.open() as unwritable:
        appended, failed = run(appending, "-o", log), run(unwritable)

    assert appended.returncode == 0
    assert log.read_text().startswith("earlier\n" + BEGINNINGS["text"])
    assert failed.returncode == 2
    assert failed.stderr == b"ft-profile: cannot write to standard output: Bad file descriptor\n"


@pytest.mark.parametrize("chosen", BEGINNINGS)
def test_no_format_lets_a_terminal_obey_users_text(tmp_path, capsys, chosen):
    jobs.with_text(tmp_path, "\x1b[2J\x1b]0;title\x07\x9b1m\x08\x7f\u202e\udc80seen\r!")

    assert report(tmp_path, "--format", chosen) == 0

    printed = capsys.readouterr().out
    assert "seen" in printed
    assert not re.search("[\x00-\x09\x0b-\x1f\x7f-\x9f\u202e]", printed)
