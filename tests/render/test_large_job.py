import json

import ft_profiling
from benchmarks.large_job import WORKERS, write_large_job
from ft_profiling.journal.records import KINDS

# A launcher's own spans, and what an agent writes only when it is in trouble itself.
NOT_FROM_A_SOUND_AGENT = {"span_started", "span_ended", "warning", "dropped"}
NOT_FROM_A_SOUND_AGENT |= {"recovery", "last_to_exit"}  # and what only some scripts bring about
# Flags that depend on the very moment at which an agent looks.
BY_CHANCE = {"died_slowly", "only_left", "expected_to_step"}
BY_CHANCE |= {f"ranks.{name}" for name in ("absence", "error", "moving", "phase", "working")}
BY_CHANCE |= {"long", "worked_until"}


def fields_in(folder):
    """Each kind of record with each of its fields, and those of the ranks in a stall."""
    lines = (line for path in folder.glob("*.jsonl") for line in path.read_text().splitlines()[1:])
    records = list(map(json.loads, lines))
    ranks = [rank for record in records if record["k"] == "stall" for rank in record["ranks"]]
    found = {(record["k"], name) for record in records for name in record}
    return found | {("stall", f"ranks.{name}") for rank in ranks for name in rank}


def test_the_simulated_job_reads_as_it_was_planned(tmp_path):
    report = ft_profiling.load(write_large_job(tmp_path, nodes=8, restarts=60))

    job, causes = report.job, [cycle.cause for cycle in report.cycles[1:]]
    assert (job.outcome, job.restarts, job.world_size) == ("succeeded", 60, 8 * WORKERS)
    assert len(report.nodes) == 8
    assert {cause.type for cause in causes} == {"exception", "signal", "hang", "node_lost"}
    assert all(cause.certain for cause in causes)
    assert all(cycle.victims and cycle.ended_by == "step" for cycle in report.cycles[1:])
    assert all(len(cycle.resources) == 8 for cycle in report.cycles)
    assert report.goodput.seconds["checkpoint"] > 0
    found = {(it.kind, it.node) for it in report.slowdowns}
    assert found == {("straggler", "gpu-0005"), ("side_work", None)}
    assert [text for text in report.warnings if not text.startswith("No end record")] == []
    assert {kind for kind, _ in fields_in(tmp_path)} == KINDS.keys() - NOT_FROM_A_SOUND_AGENT


def test_the_simulated_job_writes_all_that_a_real_agent_does(cluster, tmp_path):
    program = cluster.trainer("--ddp", "--annotate", "--until=stop", "--timeout-s=6")
    agent = cluster.start(*program, FT_PROFILING_HANG_S=2)
    cluster.fail_in_turn(agent, 2, ["raise", "SIGKILL", "hang"])

    real = fields_in(cluster.profile)
    missing = real - fields_in(write_large_job(tmp_path / "simulated", nodes=8, restarts=60))
    assert {"splits", "stall", "failure", "save"} <= {kind for kind, _ in real}
    assert {name for kind, name in missing if kind not in NOT_FROM_A_SOUND_AGENT} <= BY_CHANCE
