"""A scheduler writes a job's stdout to one file and its stderr to another."""

import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import PurePath

_STREAM = re.compile(
    r"(?i)(?<![a-z])(?:std)?(?:(?P<out>out(?:put)?|o(?=\d+$))|err(?:or)?|e(?=\d+$))(?![a-z])"
)
_JOB = re.compile(r"\d{4,}(?:_\d+)?")


def twins_among(files: Iterable[str]) -> dict[str, str]:
    """Return the file of each job's stdout, with that of its stderr."""
    groups: dict[object, tuple[list[str], list[str]]] = defaultdict(lambda: ([], []))
    for file in dict.fromkeys(files):
        path = PurePath(file.removesuffix(".gz"))
        if streams := list(_STREAM.finditer(path.name)):
            alike = path.parent, _STREAM.sub("", path.name)
            # Names may differ in more, as output/train-4711.out does from errors/4711.err.
            for key in (alike, tuple(_JOB.findall(path.name)) or alike[1:]):
                groups[key][not streams[-1]["out"]].append(file)
    return {out[0]: err[0] for out, err in groups.values() if len(out) == len(err) == 1}
