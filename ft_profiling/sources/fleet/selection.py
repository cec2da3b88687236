"""Chooses one job's journals in a folder of many, without decoding the others."""

import re
from pathlib import Path

from ft_profiling.journal.scan import journal_entries
from ft_profiling.model.errors import InputError
from ft_profiling.sources.dumps.files import find_dumps
from ft_profiling.sources.fleet.cache import ResultCache
from ft_profiling.sources.fleet.ties import Ties, families, ties_of
from ft_profiling.sources.fleet.walk import Stamp

_NUMBERED = re.compile(r"#\d+$")  # as the second of two jobs that ran at once with one id


def journals_of(job_id: str, folder: str) -> list[str] | None:
    """Return all that can be of this job. None means that the whole folder must be read.

    That is so if a file is not a sound journal, since only reading it says what is wrong.
    """
    cache, wanted = ResultCache("ties", Ties, [folder]), {job_id, _NUMBERED.sub("", job_id)}
    try:
        entries = journal_entries(folder, copies=True)
        ties = {it.path: ties_of(it.path, Stamp.of(it.stat()), cache) for it in entries}
        if not ties or not all(it.anywhere for it in ties.values()) or find_dumps(Path(folder)):
            return None
    except (InputError, OSError):
        return None
    named = {path for path, it in ties.items() if not wanted.isdisjoint(it.anywhere + it.job_ids)}
    chosen = (it for it in families(ties, lambda path: "") if not named.isdisjoint(it))
    return sorted(path for family in chosen for path in family) or None
