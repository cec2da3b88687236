"""Divides the files below some paths into those that must be read together."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import NamedTuple

from ft_profiling.journal import PULSE_SUFFIX
from ft_profiling.journal.scan import COPY_SUFFIXES
from ft_profiling.model.errors import InputError
from ft_profiling.sources.fleet.cache import ResultCache
from ft_profiling.sources.fleet.join_keys import JoinKeys, families, join_keys_of
from ft_profiling.sources.fleet.walk import Found
from ft_profiling.sources.registry import is_evidence

_AS_AN_AGENT_NAMES_IT = re.compile(r"-[0-9a-f]{12}\.jsonl(\.gz)?$")
# As Slurm's slurm-%j.out, %x-%j.out and %A_%a.err. Nodes and ranks have numbers too.
_OF_SLURM = re.compile(
    r"(?:^slurm-|(?:^|(?<!node|rank|host)[._-])(?=[1-9]\d{2}))(\d{1,12}(?:_\d{1,6})?)"
    r"\.(?:out|err)(?:\.gz)?$"
)
# Where torchrun's --log-dir, or a launch script, puts the output of one part of a job.
_PART_OF_A_JOB = re.compile(
    r"(?i)(?:(?:^|/)[^/]+/attempt_\d+/\d+|(?:^|/)(?:node|rank|host|worker)[._-]?\d+)+$"
)


class Family(NamedTuple):
    journals: list[str]
    logs: list[str]


def divide(
    found: Found, cache: ResultCache[JoinKeys], warn: Callable[[str], None]
) -> tuple[list[Family], list[str]]:
    """Return the families, and the files that the user named as evidence for all of them."""
    keys, logs, evidence, named = dict[str, JoinKeys](), [], [], set(found.named)
    for path, stamp in found.files.items():
        try:
            if path.endswith(PULSE_SUFFIX):
                continue
            suffixed = path.endswith(COPY_SUFFIXES)
            if (suffixed or path in named) and (own := join_keys_of(path, stamp, cache)).anywhere:
                keys[path] = own
            elif path in named and is_evidence(Path(path)):
                evidence.append(path)
            elif path in named or not suffixed:
                logs.append(path)
            elif _AS_AN_AGENT_NAMES_IT.search(path):
                warn(f"Skipped {path}: not a journal, or cut within its first line.")
        except InputError as error:
            warn(f"Skipped {error}.")
        except OSError as error:
            warn(f"Skipped {path}: {error.strerror}.")
    of_journals = [Family(it, []) for it in families(keys, lambda it: _profile_folder(it, keys))]
    by_id = {name: it for it in of_journals for path in it.journals for name in keys[path].anywhere}
    alone = _without_journals(logs, by_id)
    of_logs = [*_together(alone), *([stream] for stream in found.streams)]
    return [*of_journals, *(Family([], it) for it in of_logs)], evidence


def _profile_folder(path: str, keys: Mapping[str, JoinKeys]) -> str:
    folder = os.path.dirname(path)
    return os.path.dirname(folder) if keys[path].in_a_nodes_folder else folder


def _slurm_job(path: str) -> str | None:
    named = _OF_SLURM.search(os.path.basename(path))
    return named[1] if named else None


def _without_journals(logs: Iterable[str], by_id: Mapping[str, Family]) -> list[str]:
    """Put each Slurm job's log with its journals, and return the other logs."""
    others: list[str] = []
    for path in logs:
        family = by_id.get(_slurm_job(path) or "")
        (family.logs if family else others).append(path)
    return others


def _together(logs: Iterable[str]) -> Iterable[list[str]]:
    """Return the logs by folder, and by job where they are named after several."""
    folders: dict[str, list[str]] = defaultdict(list)
    for path in logs:
        folders[_PART_OF_A_JOB.sub("", os.path.dirname(path))].append(path)
    for paths in folders.values():
        jobs: dict[str | None, list[str]] = defaultdict(list)
        for path in paths:
            jobs[_slurm_job(path)].append(path)
        several = len(jobs.keys() - {None}) > 1 and not any(map(_adds_to_all, jobs.get(None, ())))
        yield from jobs.values() if several else [paths]


def _adds_to_all(path: str) -> bool:
    try:
        return is_evidence(Path(path))
    except (InputError, OSError):
        return False  # reading it will say what is wrong
