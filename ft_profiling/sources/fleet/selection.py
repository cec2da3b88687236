"""Chooses one job's journals in a folder of many, without decoding the others."""

import re
from pathlib import Path

from ft_profiling.journal.scan import COPY_SUFFIXES, files_below
from ft_profiling.model.errors import InputError
from ft_profiling.sources.dumps.files import find_dumps
from ft_profiling.sources.fleet.cache import ResultCache
from ft_profiling.sources.fleet.join_keys import JoinKeys, families, join_keys_of
from ft_profiling.sources.fleet.walk import Stamp

_NUMBERED = re.compile(r"#\d+$")  # as the second of two jobs that ran at once with one id


def journals_of(job_id: str, folder: str) -> list[str] | None:
    """Return all that can be of this job. None means that the whole folder must be read.

    That is so if a file is not a sound journal, since only reading it says what is wrong.
    """
    cache, wanted = ResultCache("keys", JoinKeys, [folder]), {job_id, _NUMBERED.sub("", job_id)}
    try:
        entries = (e for e in files_below(folder, 1, True) if e.name.endswith(COPY_SUFFIXES))
        keys = {it.path: join_keys_of(it.path, Stamp.of(it.stat()), cache) for it in entries}
        if not keys or not all(it.anywhere for it in keys.values()) or find_dumps(Path(folder)):
            return None
    except (InputError, OSError):
        return None
    named = {path for path, it in keys.items() if not wanted.isdisjoint(it.anywhere + it.job_ids)}
    chosen = (it for it in families(keys, lambda path: "") if not named.isdisjoint(it))
    return sorted(path for family in chosen for path in family) or None
