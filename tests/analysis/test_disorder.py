"""Whatever is recorded, in whatever order, the report is consistent."""

import itertools
import json
import os

from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from pytest import approx

from ft_profiling import ProfilingEvent as Event
from ft_profiling.render import text
from tests.replay import Node, report_of

DETAILS = st.fixed_dictionaries(
    {},
    optional={
        "round": st.integers(0, 3),
        "failed_rank": st.integers(0, 3),
        "failed_at": st.floats(1.8e9 - 50, 1.8e9 + 300),
        "exit_code": st.sampled_from([1, -9, -6]),
        "message": st.sampled_from(["boom", "Connection closed by peer", "wait timeout after"]),
        "world_size": st.integers(1, 4),
    },
)
ACTIONS = st.one_of(st.tuples(st.sampled_from(Event), DETAILS), st.integers(0, 9))
NODES = st.tuples(
    st.sampled_from([0, 0, 3, 150]),
    st.lists(st.tuples(st.floats(-1, 9), ACTIONS), max_size=30),
    st.sampled_from(["succeeded", "failed", "interrupted", None]),
)
folders = itertools.count()


def durations(report):
    yield from (report.job.wall_s, report.job.lost_s)
    for cycle in report.cycles:
        yield from (cycle.total_s, cycle.lost_s, *filter(None, cycle.phases_s.values()))
    yield from report.goodput.seconds.values() if report.goodput else ()


@settings(
    derandomize=True,
    max_examples=int(os.environ.get("RANDOM_JOBS", 300)),
    deadline=None,
    database=None,
    suppress_health_check=list(HealthCheck),
)
@given(st.lists(NODES, min_size=1, max_size=3))
def test_times_are_never_negative_and_always_add_up(tmp_path, nodes):
    folder = tmp_path / str(next(folders))
    for index, (start, actions, outcome) in enumerate(nodes):
        node = Node(folder, f"n{index}", start)
        for later, action in actions:
            if isinstance(action, int):
                node.steps([action], node.now + later, 0)
            else:
                node.at(node.now + later, action[0], **action[1])
        node.close(node.now + 1, outcome or "failed")
        if outcome is None:
            [journal] = folder.glob(f"n{index}-*.jsonl")
            journal.write_text("".join(journal.read_text().splitlines(keepends=True)[:-1]))
        assert not any("Part of the profile" in note for note in node.profiler.report().warnings)

    report = report_of(folder)
    assert min(durations(report)) >= 0
    assert [cycle.kind for cycle in report.cycles].count("startup") == 1
    assert "final" not in [cycle.kind for cycle in report.cycles[:-1]]
    ends = [cycle.started_at + cycle.total_s for cycle in report.cycles]
    starts = [*(c.started_at for c in report.cycles[1:]), report.job.started_at + report.job.wall_s]
    assert all(end <= start + 1e-4 for end, start in zip(ends, starts, strict=True))
    for cycle in report.cycles:
        assert sum(filter(None, cycle.phases_s.values())) == approx(cycle.total_s, abs=1e-4)
    if report.goodput:
        assert sum(report.goodput.seconds.values()) == approx(report.job.wall_s, abs=1e-4)
    assert json.dumps(report.to_dict(), allow_nan=False)
    assert "Fault tolerance summary" in text.render(report)
