"""Which files of a folder are logs, and what their paths say of whose output they hold."""

import re
from collections import defaultdict
from pathlib import Path

from ft_profiling.journal.scan import files_below
from ft_profiling.sources.logs.run import Run

_DEEPEST = 3  # as in torchrun's --log-dir: RUN/attempt_0/3/stderr.log
_NAME = re.compile(
    r"(?i)(?:\.(?:log|out|err|txt|[oe]\d+)|(?:^|[._-])std(?:out|err))(?:\.\d+)?(?:\.gz)?$"
)
_OF_LOG_DIR = re.compile(r"(.*)/attempt_(\d{1,4})/(\d{1,4})/std(?:err|out)\.log(?:\.gz)?")
_RANK_IN_NAME = re.compile(r"(?i)(?<![a-z])(?<!node.)(?<!lora.)rank[._-]?(\d{1,5})(?!\d)")
_JOB_IN_NAME = re.compile(r"slurm-(\d{1,12})\.")

_NUMBER_IN_NAME = re.compile(
    r"(?i)(?:(?<![^\W_])|(?<=\.[oe])|(?<=job))(?<!rank.)(?<!node.)"
    r"([1-9]\d{0,8}(?:_\d{1,6})?)(?![^\W_])"
)


def find_logs(folder: Path) -> list[Path]:
    return [Path(file) for file in files_below(folder, _DEEPEST) if is_named_like_a_log(file.name)]


def is_named_like_a_log(name: str) -> bool:
    return _NAME.search(name) is not None


def numbers_in_name(file: str) -> list[str]:
    """Return those that may be its job's id, as in train-4711.out or train-4711_3.out."""
    found = _NUMBER_IN_NAME.findall(Path(file).name)
    return list(dict.fromkeys([*found, *(number.partition("_")[0] for number in found)]))


def read_path(path: Path, runs: list[Run]) -> None:
    in_log_dir = _OF_LOG_DIR.fullmatch(path.absolute().as_posix())
    rank, job = _RANK_IN_NAME.search(path.name), _JOB_IN_NAME.match(path.name)
    for run in runs:
        run.slurm.job = run.slurm.job or (job and job[1])
        if in_log_dir:
            run.attempt, run.worker = (in_log_dir[1], int(in_log_dir[2])), int(in_log_dir[3])
            for error in run.errors:
                error.local_rank = run.worker
        elif rank and not run.has_agents and not run.ended:
            run.worker = int(rank[1])
            for error in run.errors:
                error.rank = run.worker if error.rank is None else error.rank


def in_sequences(files: list[list[Run]]) -> list[list[Run]]:
    """Return runs that came one after another: those of a file, and those of a --log-dir."""
    folders: dict[str, list[Run]] = defaultdict(list)
    for run in (run for runs in files for run in runs):
        if run.attempt:
            folders[run.attempt[0]].append(run)
    attempts = [sorted(runs, key=lambda run: run.attempt or ()) for runs in folders.values()]
    return [runs for runs in files if not runs[0].attempt] + attempts
