"""The leader's search for the launches that its own continues."""

import time

from ft_profiling.journal.reader import read_journal
from ft_profiling.recording import own_job
from tests.analysis.launches import write_chain


def test_a_look_before_the_load_is_stored_does_not_lose_the_chain(tmp_path):
    write_chain(tmp_path, 2)
    path = tmp_path / "launch-100.jsonl"
    lines = path.read_text().splitlines(keepends=True)
    leader = own_job.Leader(read_journal(path)[0], path, 0, None, ("pstep-4",), True)

    def job_id():
        return own_job.look(leader, time.monotonic() + 60)[0].report.job.id

    path.write_text("".join(lines[:4]))
    assert job_id() == "launch-100"
    with path.open("a") as journal:
        journal.writelines(lines[4:])
    assert job_id() == "launch-0"
    own_job.let_go(path)
