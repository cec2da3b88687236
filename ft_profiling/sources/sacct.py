"""The reader of sacct's output, with delimiters or in columns, and the asking of sacct itself."""

import contextlib
import csv
import os
import re
import subprocess
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from ft_profiling.model.errors import InputError
from ft_profiling.model.history import NodeHistory
from ft_profiling.model.machine import SchedulerVerdict
from ft_profiling.model.vocabulary import Outcome, Reason
from ft_profiling.sources.files import InputFile
from ft_profiling.sources.reader import Collected, Reader
from ft_profiling.sources.verdicts import (
    NOTICED_WITHIN_S,
    Nodes,
    launches_by_job,
    may_be_of,
    paired,
)

_FIELDS = "JobID,JobIDRaw,JobName,User,State,Start,End,NodeList"
_NEWER_FIELD = "FailedNode"  # since Slurm 23.02; before, sacct refuses the whole request
_HEADER = re.compile(r"(?im)^(?=[\w|,; \t\"]*\r?$)(?=.*\bJobID(?:Raw)?\b).*\bState\b.*$")
# In columns, a state is cut to nine letters.
_REASONS: dict[str, Reason] = {
    "TIMEOUT": "time_limit",
    "DEADLINE": "time_limit",
    "PREEMPTED": "preempted",
    "CANCELLED": "cancelled",
    "REQUEUED": "requeued",
    "NODE_FAIL": "node_failure",
}
_OUT_OF_MEMORY = "OUT_OF_ME"
_OUTCOMES: dict[str, Outcome] = {
    **dict.fromkeys(_REASONS, "interrupted"),
    **dict.fromkeys(("FAILED", "NODE_FAIL", "BOOT_FAIL", _OUT_OF_MEMORY), "failed"),
    **dict.fromkeys(("RUNNING", "PENDING", "SUSPENDED", "COMPLETIN", "CONFIGURI"), "running"),
    "COMPLETED": "succeeded",
}
_SIZE_LIMIT = 64 << 20
_ANSWERS_WITHIN_S = 60.0
_MOST_JOBS = 500

Row = dict[str, str]  # by its column's name in lower case


class SacctReader(Reader):
    def __init__(self) -> None:
        self._rows: list[Row] = []
        self._name: str | None = None

    def recognises(self, beginning: bytes) -> bool:
        lines = beginning[:4096].decode("utf-8-sig", errors="replace").strip().splitlines()
        return bool(_HEADER.search("\n".join(lines[:4])))

    def read(self, file: InputFile, collected: Collected) -> None:
        content = file.stream.read(_SIZE_LIMIT + 1)
        if len(content) > _SIZE_LIMIT:
            raise InputError(f"{file.name}: sacct's output may be at most {_SIZE_LIMIT >> 20} MiB")
        self._name = file.name
        try:
            self._rows += _rows_in(content.decode("utf-8-sig", errors="replace"))
        except csv.Error as error:
            raise InputError(f"{file.name}: not sacct's output: {error}") from None

    def finish(self, collected: Collected) -> None:
        if self._name and not collected.nodes:
            raise InputError(
                f"{self._name}: give sacct's output with the job's journals or its log"
            )
        if self._name:
            _add_verdicts(self._rows, collected)


def ask_sacct(collected: Collected) -> None:
    """Add what Slurm's accounting says of the latest jobs. Failing that, the report says why."""
    known = [job for job in launches_by_job(collected.nodes) if job.isdecimal()]
    guessed = dict.fromkeys(job for node in collected.nodes for job in _ids_in_names(node))
    jobs = (known or list(guessed))[-_MOST_JOBS:]
    if not jobs:
        collected.warn("--sacct was not used, because nothing here is of a Slurm job.")
        return
    try:
        try:
            answer = _answer(jobs, f"{_FIELDS},{_NEWER_FIELD}")
        except subprocess.CalledProcessError:
            answer = _answer(jobs, _FIELDS)
    except subprocess.CalledProcessError as error:
        collected.warn(f"sacct failed: {error.stderr.strip()[-200:] or error.returncode}.")
    except subprocess.TimeoutExpired:
        collected.warn(f"sacct did not answer within {_ANSWERS_WITHIN_S:g} s.")
    except OSError as error:
        collected.warn(f"sacct cannot be run: {error.strerror}.")
    else:
        _add_verdicts(list(_rows_in(answer)), collected)


def _answer(jobs: list[str], fields: str) -> str:
    command = ["sacct", "--duplicates", "--parsable2", "--format", fields, "--jobs", ",".join(jobs)]
    return subprocess.run(
        command,
        capture_output=True,
        errors="replace",
        timeout=_ANSWERS_WITHIN_S,
        check=True,
        env={**os.environ, "SLURM_TIME_FORMAT": "standard"},
    ).stdout


def _rows_in(text: str) -> Iterator[Row]:
    text = "\n".join(text.splitlines())
    header = _HEADER.search(text)
    first, *lines = text[header.start() :].split("\n") if header else [""]
    lines = [line for line in lines if line.strip()]
    delimiter = next((it for it in "|;,\t" if it in first), " ")
    if lines and not lines[0].strip("- "):
        spans = [slice(*dashes.span()) for dashes in re.finditer("-+", lines[0])]
        table = [[line[span] for span in spans] for line in (first, *lines[1:])]
    else:
        table = [_cells(line, delimiter) for line in (first, *lines)]
    names = [name.strip().lower() for name in table[0]]
    for cells in table[1:]:
        if len(cells) > len(names) and "jobname" in names:  # the name holds the delimiter
            start = names.index("jobname")
            name = slice(start, start + 1 + len(cells) - len(names))
            cells[name] = [delimiter.join(cells[name])]
        yield dict(zip(names, map(str.strip, cells), strict=False))


def _cells(line: str, delimiter: str) -> list[str]:
    """A spreadsheet quotes. sacct does not, and a job's name may hold a quotation mark."""
    if delimiter == "|" and not line.startswith('"'):
        return line.split(delimiter)
    return next(csv.reader([line], delimiter=delimiter), [])


def _add_verdicts(rows: list[Row], collected: Collected) -> None:
    by_id: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        job, _, step = (row.get("jobidraw") or row.get("jobid", "")).partition(".")
        if not step:
            by_id[job].append(row)
        elif by_id[job] and row.get("state", "").startswith(_OUT_OF_MEMORY):
            last = by_id[job][-1]
            if last.get("state") == "FAILED" and _ended_together(row, last):
                last["state"] = row["state"]
    _identify(collected.nodes, by_id)
    matched = False
    for job, runs in launches_by_job(collected.nodes).items():
        own = by_id.get(runs[0][0].array_task or job) or by_id.get(job, [])
        matched = matched or bool(own)
        fitting = [it for it in own if may_be_of(runs, _time(it, "start"), _time(it, "end"))]
        if own and not fitting:
            when = own[-1].get("end") or own[-1].get("start")
            collected.warn(f"sacct's job {job} is of another time ({when}), and was left out.")
        if odd := next((it for row in own for it in _odd_times(row)), None):
            collected.warn(
                f'sacct\'s time "{odd[:40]}" cannot be read, so its rows for job {job} may be of '
                "an earlier job with that id. Save them with SLURM_TIME_FORMAT=standard."
            )
            fitting = fitting[-1 - runs[-1][0].requeues :] if not runs[0][0].unobserved else fitting
        pairs = _paired(runs, fitting)
        for run, row in pairs:
            _add_row(run, row, runs[runs.index(run) + 1 :])
        unpaired = [row for row in fitting[-1:] if all(row is not it for _, it in pairs)]
        for row in [row for run, row in pairs if run is runs[-1]] or unpaired:
            _settle(runs[-1], row)
    if not matched:
        collected.warn("sacct lists none of these jobs.")


def _ended_together(step: Row, job: Row) -> bool:
    own, jobs = _time(step, "end"), _time(job, "end")
    return own is None or jobs is None or jobs - own < NOTICED_WITHIN_S


def _ids_in_names(node: NodeHistory) -> list[str]:
    return [] if node.scheduler_job else list(node.numbers_in_names)


def _identify(nodes: Nodes, by_id: dict[str, list[Row]]) -> None:
    """A number in a log's name is its job's id if sacct has such a job at that time."""
    listed = {row.get("jobid") or job: job for job, rows in by_id.items() for row in rows}
    launches: dict[str, Nodes] = defaultdict(list)
    for node in nodes:
        launches[node.launch].append(node)
    for run in launches.values():
        named = {listed.get(number, number) for number in _ids_in_names(run[0])}
        jobs = {
            job
            for job in named
            for row in by_id.get(job, ())
            if may_be_of([run], _time(row, "start"), _time(row, "end"))
        }
        for node in run if len(jobs) == 1 else ():
            node.scheduler_job = min(jobs)


def _paired(runs: list[Nodes], rows: list[Row]) -> list[tuple[Nodes, Row]]:
    """With --duplicates there is a row for each requeue. Without, only for the last run."""
    restarts = [run[0].requeues for run in runs]
    if len(rows) > max(1, *restarts) and not runs[0][0].unobserved:
        return [(run, rows[count]) for run, count in zip(runs, restarts, strict=True)]
    found = paired(runs, [(_time(row, "end"), row) for row in rows])
    return found or ([(runs[-1], rows[0])] if len(rows) == 1 else [])


def _time(row: Row, column: str) -> float | None:
    with contextlib.suppress(ValueError, OverflowError):
        return datetime.fromisoformat(row.get(column, "")).timestamp()
    return None


def _odd_times(row: Row) -> list[str]:
    """A job that has not begun or ended has a word there."""
    unread = (row.get(column, "") for column in ("start", "end") if _time(row, column) is None)
    return [text for text in unread if any(map(str.isdigit, text))]


def _settle(run: Nodes, row: Row) -> None:
    """Give the job's state to a launch whose own records show no end."""
    state = row.get("state", "").partition(" ")[0].rstrip("+")
    outcome = _OUTCOMES.get(state[:9])
    if outcome is None or any(node.outcome or node.alive for node in run):
        return
    # A batch script can outlive its training, and end well however that did.
    failed = any(attempt.failures for node in run for attempt in node.attempts[-1:])
    silent = any("liveness" not in node.unobserved for node in run)
    if outcome in ("running", "succeeded") and (failed or silent):
        return
    for node in run:
        if outcome == "running":
            node.alive = True
        else:
            node.outcome = outcome
        if not silent and not node.verdict:
            node.ended_at = None if node.alive else node.until
            node.warn(f"The log shows no end. sacct has job {node.scheduler_job} as {state}.")


def _add_row(run: Nodes, row: Row, later: list[Nodes]) -> None:
    state = row.get("state", "").rstrip("+")
    reason, full = _REASONS.get(state.partition(" ")[0]), state.startswith(_OUT_OF_MEMORY)
    text = f"sacct has job {row.get('jobid') or row.get('jobidraw')} as {state}"
    left_out = {node.id for node in run} - {node.id for node in (later[0] if later else run)}
    replaced = left_out.pop() if len(left_out) == 1 else None
    failed = row.get("failednode") or None
    verdict = SchedulerVerdict("slurm", _time(row, "end"), reason, text, failed, full, replaced)
    in_the_log = any(it.reason for node in run for a in node.attempts for it in a.failures)
    for node in run:
        node.job_name = node.job_name or row.get("jobname") or None
        node.user = node.user or row.get("user") or None
        if (reason or full) and not in_the_log and not (node.verdict and node.verdict.host):
            node.verdict = verdict
