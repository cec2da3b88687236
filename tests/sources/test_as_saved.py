"""Logs and journals as people save them, and the limits on what is read."""

import bz2
import contextlib
import fcntl
import gzip
import json
import os
import pty
import re
import struct
import subprocess
import sys
import termios
import time
from datetime import datetime, timezone

import pytest

import ft_profiling
from ft_profiling.capture.folder import CaptureFolder
from ft_profiling.capture.request import Request
from ft_profiling.sources import files
from ft_profiling.sources.logs import agent, lines
from tests.cluster import FT_PROFILE, ft_profile
from tests.replay import Node
from tests.sources.samples import (
    DEFAULT,
    EXHAUSTED,
    NVRX,
    causes,
    failed,
    prefixed,
    report_of,
    saved,
    signalled,
    started,
    traceback,
    warns,
)

BAR = "\r 10%|█         | 1/10\r 20%|██        | 2/10 [00:01<00:04]"
ENCODINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "bom": lambda text: text.encode("utf-8-sig"),
    "utf-16": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "utf-16 without a mark": lambda text: text.encode("utf-16-be"),
    "utf-32": lambda text: text.encode("utf-32"),
    "gzip": lambda text: gzip.compress(text.encode()),
    "gzip of utf-16": lambda text: gzip.compress(text.encode("utf-16")),
    "no last newline": lambda text: text.rstrip("\n"),
}


def before_entries(extra, text):
    return re.sub(r"(?m)^(?=[WEI]1225|2026-|Traceback)", lambda _: extra, text)


DRESSINGS = {
    "srun": lambda text: prefixed(" 12: ", text),
    "a rank on every line": lambda text: prefixed("[rank3]: ", text),
    "kubectl": lambda text: prefixed("2026-12-25T07:27:20.123456789Z ", text),
    "cri": lambda text: prefixed("2026-12-25T07:27:20.123456789Z stderr F ", text),
    "mpirun": lambda text: prefixed("[1,0]<stderr>:", text),
    "compose": lambda text: prefixed("trainer-1  | ", text),
    "an unknown prefix": lambda text: re.sub(
        r"(?ms)^Traceback.*?^Runtime[^\n]*\n", lambda m: prefixed("(worker 7) ", m[0]), text
    ),
    "colour": lambda text: re.sub(r"(\w+)", "\x1b[1;31m\\1\x1b[0m", text),
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "carriage returns": lambda text: text.replace("\n", "\r"),
    "progress bars": lambda text: before_entries(BAR * 200, text),
    "progress bars under srun": lambda text: "".join(
        f"0: {line}\n" for line in before_entries(BAR, text).split("\n")
    ),
    "binary": lambda text: b"\xff\xfe\x80\n" + text.encode().replace(b"\n", b"\n\x00\xc3\xff"),
    "other output": lambda text: "epoch 0\n" * 30_000 + text.replace("\n", "\nloss: 0.25\n"),
    "an old traceback": lambda text: traceback("OSError: retrying") + "step\n" * 300 + text,
    "lines twice": lambda text: re.sub(r"(?m)^[WEI]1225.*\n", r"\g<0>\g<0>", text),
}


@pytest.fixture(autouse=True)
def zone(monkeypatch):
    def set_zone(name):
        monkeypatch.setenv("TZ", name)
        time.tzset()

    set_zone("UTC")
    yield set_zone
    monkeypatch.undo()
    time.tzset()


def written_on(path, *day):
    moment = datetime(*day, tzinfo=timezone.utc).timestamp()
    os.utime(path, (moment, moment))
    return path


def but_for_the_date(report):
    """Some prefixes tell the year."""
    as_dict = report.to_dict()
    del as_dict["job"]["id"]
    for part in (as_dict["job"], *as_dict["cycles"]):
        part["started_at"] = round(part["started_at"] % 86_400, 3)
    as_dict["warnings"] = [text for text in report.warnings if not text.startswith("Assumed")]
    return as_dict


@pytest.mark.parametrize("sample", [DEFAULT, EXHAUSTED, NVRX], ids=lambda path: path.stem)
@pytest.mark.parametrize("how", [*ENCODINGS, *DRESSINGS])
def test_a_log_reads_the_same(tmp_path, sample, how):
    text = sample.read_text()
    report = report_of(tmp_path, {**ENCODINGS, **DRESSINGS}[how](text))
    assert but_for_the_date(report) == but_for_the_date(report_of(tmp_path, text))


@pytest.fixture
def journal(tmp_path):
    node = Node(tmp_path / "profile").start(0, 1, 2).fail(5, 6, failed_rank=1, message="ünïcode")
    node.start(6, 7, 8).close(9)
    return next((tmp_path / "profile").glob("*.jsonl"))


@pytest.mark.parametrize("how", ENCODINGS)
def test_a_journal_reads_the_same(tmp_path, journal, how):
    expected = ft_profiling.load(journal)
    content = ENCODINGS[how](journal.read_text())
    assert report_of(tmp_path, content) == expected
    journal.unlink()
    saved(journal.parent, content, journal.name + ".gz" * how.startswith("gzip"))
    assert ft_profiling.load(journal.parent) == expected


def test_standard_input(tmp_path, journal):
    for path in (journal, NVRX):
        packed = gzip.compress(path.read_bytes())
        done = ft_profile("report", "-", "--format", "json", input=packed, text=False)
        assert json.loads(done.stdout) == ft_profiling.load(path).to_dict()
        assert done.stderr == b""


def test_a_journal_is_preferred_to_a_log_of_the_same_time(tmp_path, journal):
    log = prefixed("2027-01-15T08:00:03Z ", failed(3, 1, day="0115 08:00"))
    assert ft_profiling.load(journal, saved(tmp_path, log)).job.id == "job"


def test_a_report_lists_its_jobs_captures(journal):
    launch = json.loads(journal.read_text().partition("\n")[0])["launch"]
    asked = {"kind": "stacks", "via": None, "ranks": [0], "meeting_place": None}
    times = {"duration_s": 1, "timeout_s": 1, "requested_at": 1}
    ours, _ = (
        CaptureFolder.create(journal.parent, Request(launches=[name], **asked, **times))
        for name in (launch, "another")
    )
    for path in (journal, journal.parent):
        assert [capture.id for capture in ft_profiling.load(path).captures] == [ours.id]


def stderr_on_a_terminal(command):
    ours, theirs = pty.openpty()
    fcntl.ioctl(theirs, termios.TIOCSWINSZ, struct.pack("4H", 24, 80, 0, 0))
    subprocess.run(command, stdout=subprocess.DEVNULL, stderr=theirs, check=True, timeout=120)
    os.close(theirs)
    with contextlib.suppress(OSError), open(ours, "rb", buffering=0) as terminal:
        return terminal.read(4096)
    return b""


def test_only_the_command_on_a_terminal_shows_progress(journal):
    for number in range(40):
        saved(journal.parent, journal.read_bytes(), f"{number}.jsonl")
    assert b"0/41" in stderr_on_a_terminal([*FT_PROFILE, "report", journal.parent])
    assert ft_profile("report", journal.parent).stderr == ""
    program = f"import ft_profiling; ft_profiling.load({str(journal.parent)!r})"
    assert stderr_on_a_terminal([sys.executable, "-c", program]) == b""


def test_new_year(tmp_path):
    log = started(50, day="1231 23:59") + signalled(59, 10, day="1231 23:59")
    path = saved(tmp_path, log + failed(1, -9, day="0101 00:00"))
    report = ft_profiling.load(written_on(path, 2025, 6, 1))
    assert report.cycles[1].phases_s["termination"] == 2.0
    assert report.job.started_at == datetime.fromisoformat("2024-12-31T23:59:50+00:00").timestamp()
    assert warns(report, "begins in 2024")


@pytest.mark.parametrize(("year", "last_day", "days"), [(2025, "0301", 1), (2024, "0301", 2)])
def test_the_end_of_february(tmp_path, year, last_day, days):
    path = saved(tmp_path, started(0, day="0228 12:00") + failed(0, 1, day=f"{last_day} 12:00"))
    assert ft_profiling.load(written_on(path, year, 3, 2)).job.wall_s == days * 86_400


def test_a_leap_day_is_in_a_leap_year(tmp_path):
    path = saved(tmp_path, failed(0, 1, day="0229 12:00"))
    assert warns(ft_profiling.load(written_on(path, 2025, 6, 1)), "begins in 2024")


def test_the_time_zone_is_this_machines_unless_the_log_tells(tmp_path, zone):
    noon = datetime(2025, 3, 10, 12, tzinfo=timezone.utc).timestamp()
    zone("JST-9")
    assumed = ft_profiling.load(written_on(saved(tmp_path, failed(0, 1)), 2025, 6, 1))
    assert assumed.job.started_at == noon - 9 * 3600
    assert warns(assumed, "time zone (JST)")
    told = report_of(tmp_path, prefixed("2025-03-10T10:00:00.2Z ", failed(0, 1)))
    assert told.job.started_at == noon - 2 * 3600
    assert not warns(told, "Assumed")


TEXT = EXHAUSTED.read_text()
REFUSED = {
    "empty": b"",
    "not a job's log": "Dear all,\nthe meeting has moved.\n",
    "wrapped in JSON": "".join(json.dumps({"log": line}) + "\n" for line in TEXT.splitlines()),
    "newest lines come first": "".join(reversed(DEFAULT.read_text().splitlines(keepends=True))),
    "packed with bzip2": bz2.compress(TEXT.encode()),
    "gzip twice": gzip.compress(gzip.compress(TEXT.encode())),
    "gzip is cut": gzip.compress(TEXT.encode())[:11],
}


@pytest.mark.parametrize("why", REFUSED)
def test_what_cannot_be_read_is_refused_with_its_cause(tmp_path, why):
    with pytest.raises(ValueError, match=why):
        report_of(tmp_path, REFUSED[why])


def test_a_quiet_nodes_log_among_others_is_skipped(tmp_path):
    assert warns(report_of(tmp_path, TEXT, "step 1\n"), "Skipped")


def test_a_cut_gzip_gives_what_it_holds(tmp_path):
    report = report_of(tmp_path, gzip.compress(TEXT.encode())[:-30])
    assert report.job.restarts == 1
    assert warns(report, "cut or damaged")


def test_a_long_line_is_cut_and_an_endless_one_refused(tmp_path):
    report = report_of(tmp_path, "x" * 1_000_000 + failed(1, -9))
    assert causes(report, "signal") == [("SIGKILL",)]
    assert warns(report, "very long lines")
    with pytest.raises(ValueError, match="longer than 64 MiB"):
        report_of(tmp_path, b"x" * (lines.LINE_LIMIT + (1 << 20)))


def test_a_gzip_bomb_is_refused(tmp_path):
    bomb = gzip.compress(b"\n" * files.FREE_EXPANSION) * 50
    with pytest.raises(ValueError, match="expands more than 200-fold"):
        report_of(tmp_path, bomb)


def test_endless_restarts_are_refused(tmp_path):
    log = "".join(failed(n / 1000, 1) for n in range(agent.MOST_STARTS + 1))
    with pytest.raises(ValueError, match="more than 5,000 times"):
        report_of(tmp_path, log)


def test_escape_codes_never_reach_the_terminal(tmp_path):
    log = traceback("ValueError: \x1b]0;owned\x07\x1b[2J\x9b1m\x1bc.") + failed(1, 1)
    printed = ft_profile("report", saved(tmp_path, log)).stdout
    assert "ValueError" in printed
    assert not set(printed) & set("\x1b\x07\x9b")
