"""`cat *.jsonl | ft-profile report -`"""

import codecs
import gzip
import json
from pathlib import Path

import pytest

from ft_profiling import load
from tests.cluster import ft_profile
from tests.replay import Node

STORED = sorted((Path(__file__).parents[1] / "journals/v1").glob("*.jsonl"))
JOINS = {
    "plainly": b"".join,
    "backwards": lambda parts: b"".join(reversed(parts)),
    "twice": lambda parts: b"".join(parts * 2),
    "without the last line ends": lambda parts: b"".join(part.rstrip() for part in parts),
    "as Windows saves them": lambda parts: b"".join(
        codecs.BOM_UTF8 + part.replace(b"\n", b"\r\n") for part in parts
    ),
    "each packed": lambda parts: b"".join(map(gzip.compress, parts)),
}


@pytest.fixture
def apart(tmp_path):
    """Without the pulse, which `cat *.jsonl` leaves out."""
    (tmp_path / "apart").mkdir()
    for path in STORED:
        (tmp_path / "apart" / path.name).write_bytes(path.read_bytes())
    return load(tmp_path / "apart")


@pytest.mark.parametrize("how", JOINS)
def test_joined_journals_read_as_they_do_apart(tmp_path, apart, how):
    joined = JOINS[how]([path.read_bytes() for path in STORED])
    (tmp_path / "all.jsonl").write_bytes(joined)
    piped = ft_profile("report", "-", "--format=json", input=joined, text=False)

    assert load(tmp_path / "all.jsonl") == apart
    assert json.loads(piped.stdout) == apart.to_dict()


def test_a_cut_line_costs_only_itself(tmp_path, apart):
    (tmp_path / "all.jsonl").write_bytes(b'{"t":1,"k":"fail'.join(map(Path.read_bytes, STORED)))

    report = load(tmp_path / "all.jsonl")
    assert (report.job, report.cycles) == (apart.job, apart.cycles)
    assert any("cut or damaged" in text for text in report.warnings)


def test_an_error_that_quotes_a_header_is_text(tmp_path):
    header = STORED[0].read_text().partition("\n")[0]
    Node(tmp_path).start(0, 1, 2).fail(3, 4, message=f"OSError:\n{header}").close(5, "failed")

    report = load(tmp_path)
    assert (len(report.nodes), report.cycles[1].cause.message) == (1, f"OSError:\n{header}")
