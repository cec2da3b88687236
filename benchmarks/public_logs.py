"""How many logs of jobs are read rightly.

python -m benchmarks.public_logs FOLDER [--misses]

FOLDER holds the logs and `truth.jsonl`, which has a line for the last failure in each:

{"file": "1.log", "outcome": "failed", "type": "exception", "category": "storage", "ranks": [0, 1],
 "says": "No space left"}

Any of `ranks` is right (all, with `all_ranks`), and null, alone or among them, means that naming
none is; "any" leaves it open. A null category may be `user_code`. `says` is part of the message, or
is the signal or the exit code. A null type means no failure; with `earlier_failures`, those of
earlier launches may be the job's too. These are checked where the truth has them:

    step                                the last that is logged
    steps_thrown_away                   in all
    lost_at_least_s, lost_at_most_s     the bounds that the log puts on the time lost
    lasted_at_least_s

Exits 1 unless 90% are right in everything, none is refused, and nothing is both firm and wrong.
"""

import argparse
import json
import sys
from collections import Counter
from pathlib import Path

import ft_profiling
from ft_profiling.model.report import Cause

OF_THE_CAUSE = ("outcome", "type", "category", "rank", "message")
FIELDS = (*OF_THE_CAUSE, "step", "cost")
GOAL = 0.9


def last_cause(report):
    causes = [cycle.cause for cycle in report.cycles if cycle.cause]
    return causes[-1] if causes else Cause(type="unknown")


def wrong_fields(report, truth):
    job, cause, goodput = report.job, last_cause(report), report.goodput
    right = {
        "outcome": job.outcome == truth["outcome"],
        "step": job.step == truth.get("step", job.step),
        "cost": truth.get("lost_at_least_s", 0) <= job.lost_s <= truth.get("lost_at_most_s", 1e99)
        and job.wall_s >= truth.get("lasted_at_least_s", 0),
    }
    if "steps_thrown_away" in truth:
        right["cost"] &= bool(goodput) and goodput.redone_steps == truth["steps_thrown_away"]
    if truth["type"] is None:
        right["type"] = truth.get("earlier_failures") or not job.failures_by_category
    else:
        right |= _of_the_cause(cause, truth)
    return [field for field in FIELDS if not right.get(field, True)]


def _of_the_cause(cause, truth):
    ranks, named = truth["ranks"], (cause.ranks or [None])[0] if cause.rank is None else cause.rank
    some_rank = ranks == "any" or named in (ranks or [None])
    return {
        "type": cause.type == truth["type"],
        "category": cause.category in (truth["category"], truth["category"] or "user_code"),
        "rank": cause.ranks == ranks if truth.get("all_ranks") else some_rank,
        "message": truth["says"] in (cause.message or "")
        or truth["says"] in (cause.signal, str(cause.exit_code)),
    }


def judge(path, truth):
    """Return what is wrong with the log's report, and the cause that it gave."""
    try:
        report = ft_profiling.load(path)
    except ValueError as refusal:
        return ["refused", *FIELDS], refusal
    wrong, cause = wrong_fields(report, truth), last_cause(report)
    if cause.certain and cause.rank is not None and "rank" in wrong:
        wrong.append("wrong culprit called certain")
    if report.job.lost_s > truth.get("lost_at_most_s", 1e99):
        wrong.append("a cost that the log contradicts")
    said = (cause.message or "")[:100]
    return wrong, (report.job.outcome, cause.type, cause.category, cause.ranks, cause.signal, said)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--misses", action="store_true", help="list each log that was misread")
    given = parser.parse_args()
    truths = [json.loads(line) for line in (given.folder / "truth.jsonl").read_text().splitlines()]
    misses, right, explained = Counter(), 0, 0
    for truth in truths:
        wrong, found = judge(given.folder / truth["file"], truth)
        misses.update(wrong)
        right += not wrong
        explained += set(wrong).isdisjoint(OF_THE_CAUSE)
        if wrong and given.misses:
            print(f"{truth['file']}: {', '.join(wrong)}\n  truth {truth}\n  found {found}")
    print(f"right in everything: {right} of {len(truths)} ({right / len(truths):.1%})")
    print(f"right in outcome and cause: {explained}")
    for field in FIELDS:
        print(f"right in {field}: {len(truths) - misses[field]}")
    faults = ("refused", "wrong culprit called certain", "a cost that the log contradicts")
    for fault in faults:
        print(f"{fault}: {misses[fault]}")
    return right < GOAL * len(truths) or any(misses[fault] for fault in faults)


if __name__ == "__main__":
    sys.exit(main())
