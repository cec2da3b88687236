"""A row for each job, for a spreadsheet or a data frame."""

from ft_profiling.model.fleet import Fleet, JobDigest
from ft_profiling.render.csv import as_csv

# Users' scripts may count columns, so new ones go at the end.
_OF_THE_JOB = (
    *("id", "name", "user", "outcome", "started_at", "wall_s", "world_size", "restarts"),
    *("lost_s", "lost_is_lower_bound", "device_hours_lost"),
)
_OF_THE_DIGEST = ("health", "problem", "source", "path")
_COMPUTED = ("scheduler_ids", "failures", "end_cause_type", "end_cause_category")


def render(fleet: Fleet) -> str:
    return as_csv((*_OF_THE_JOB, "goodput", *_OF_THE_DIGEST, *_COMPUTED), map(_row, fleet.jobs))


def _row(digest: JobDigest) -> list[object]:
    job, cause = digest.job, digest.job.end_cause
    return [
        *(getattr(job, name) for name in _OF_THE_JOB),
        digest.goodput_ratio,
        *(getattr(digest, name) for name in _OF_THE_DIGEST),
        " ".join(job.scheduler_ids),
        sum(job.failures_by_category.values()),
        cause and cause.type,
        cause and cause.category,
    ]
