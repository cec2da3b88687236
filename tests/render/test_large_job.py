import ft_profiling
from benchmarks.large_job import WORKERS, write_large_job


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
    assert [text for text in report.warnings if not text.startswith("No end record")] == []
