"""`ft-profile report` and the summary that it prints."""

import json

import pytest

from ft_profiling.render import text
from tests.cluster import ft_profile
from tests.replay import Node, report_of


@pytest.fixture
def folder(tmp_path):
    node = Node(tmp_path / "profile").start(0, 1, 2, world_size=2)
    node.fail(5, 6, failed_rank=1, signal=9).start(6, 7, 8).close(20)
    return tmp_path / "profile"


def test_json_is_the_report(folder):
    done = ft_profile("report", folder, "--format", "json", "--job", "job")

    assert json.loads(done.stdout) == report_of(folder).to_dict()


def test_without_a_path_it_reads_the_folder_that_a_job_here_would_write(folder, monkeypatch):
    monkeypatch.chdir(folder.rename(folder.with_name("ft-profile")).parent)

    assert "the job succeeded; 1 restart" in ft_profile("report").stdout


def test_a_tilde_in_the_folders_variable_means_home_to_the_report_too(folder):
    variables = {"HOME": str(folder.parent), "FT_PROFILING_DIR": f"~/{folder.name}"}

    assert "the job succeeded; 1 restart" in ft_profile("report", env=variables).stdout


def test_the_summary_gives_the_answer_first(folder):
    first, *rest = ft_profile("report", folder).stdout.splitlines()

    assert first.startswith("Fault tolerance summary: the job succeeded; 1 restart, ")
    assert first.endswith(", at least 3s lost of 20s")
    assert rest[1].endswith(
        ": rank 1 on a was killed by SIGKILL (usually the out-of-memory killer)"
    )


def test_the_details_have_every_cycle(folder):
    assert "\nstartup " not in ft_profile("report", folder).stdout
    assert "\nstartup " in ft_profile("report", folder, "--details").stdout


def test_hundreds_of_restarts_fit_on_one_screen(tmp_path):
    node = Node(tmp_path).start(0, 1, 2)
    for index in range(1, 301):
        began = 1000 * index
        node.fail(began, began + index, failed_rank=index, message=f"OSError: \x1b[2J{index}")
        node.start(began + index, began + index + 1, began + index + 2)
    node.close(400_000)

    lines = text.render(report_of(tmp_path)).splitlines()
    rows = {line.split()[0]: line.split() for line in lines if line}
    assert len(lines) <= 30
    assert max(map(len, lines)) <= 100
    assert (rows["median"][1:3], rows["300"][4:6]) == (["2m", "32s"], ["5m", "2s"])
    assert "\x1b" not in "".join(lines)


def later_format(journal):
    journal.write_text(journal.read_text().replace('"version":1', '"version":99'))
    return journal.parent


def not_a_journal(journal):
    journal.write_text('{"some": "other json"}\n')
    return journal


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda journal: journal.parent / "absent", "No such file"),
        (lambda journal: journal.unlink() or journal.parent, "no journal"),
        (not_a_journal, "journal"),
        (later_format, "version 99"),
    ],
)
@pytest.mark.parametrize("command", ["report", "status"])
def test_bad_input_is_one_line_and_exit_code_2(folder, spoil, cause, command):
    [journal] = folder.glob("*.jsonl")
    done = ft_profile(command, spoil(journal))

    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert cause in done.stderr


def test_bad_usage_is_too(folder):
    for words in (
        [],
        ["nonsense"],
        ["report", folder, "--format=xml"],
        ["report", folder, "--job=x"],
    ):
        done = ft_profile(*words)
        assert (done.returncode, done.stderr.count("\n")) == (2, 1)
