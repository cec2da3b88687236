"""Sorts journals into families: those that can be of one job, and so must be read together.

Every rule by which `group_jobs` joins nodes or launches has a key here. So a family that is read
alone gives the same jobs as it would among all the others.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Mapping
from pathlib import Path

import msgspec

from ft_profiling.analysis.timeline.jobs import meeting_place
from ft_profiling.analysis.timeline.resume_keys import saved_by, sought_by_steps, steps_of
from ft_profiling.journal.outline import read_outline
from ft_profiling.journal.reader import is_journal
from ft_profiling.sources.files import open_input
from ft_profiling.sources.fleet.cache import ResultCache, has_settled, key_of
from ft_profiling.sources.fleet.walk import Stamp


class JoinKeys(msgspec.Struct, array_like=True, gc=False):
    """What one file of journals shares with others. A file of another kind has none."""

    anywhere: tuple[str, ...] = ()  # its own id, its launch's and Slurm's
    job_ids: tuple[str, ...] = ()
    offers: tuple[str, ...] = ()  # where it met others, and the checkpoints that it saved
    seeks: tuple[str, ...] = ()  # where it met others whom it does not know, and what it loaded
    in_a_nodes_folder: bool = False


def join_keys_of(path: str, stamp: Stamp, cache: ResultCache[JoinKeys]) -> JoinKeys:
    """Raises InputError or OSError for a journal that cannot be read."""
    key = key_of([(path, stamp)])
    if (keys := cache.get(key)) is None:
        settled = has_settled(stamp)
        keys = read_join_keys(path)
        if settled:
            cache.put(key, keys)
    return keys


def read_join_keys(path: str) -> JoinKeys:
    with open_input(Path(path), lambda warning: None) as file:
        nodes = read_outline(file.stream, path) if is_journal(file.beginning) else []
    folder = os.path.basename(os.path.dirname(path))
    ids = ((n.source, n.own_launch, n.agreed_launch, n.scheduler_job, n.array_task) for n in nodes)
    attempts = [attempt for node in nodes for attempt in node.attempts]
    saved = (key for node in nodes for key in saved_by(node))
    loaded = (key for attempt in attempts if attempt.loaded for key in attempt.loaded.keys)
    places = {node: ascii(meeting_place(node)) for node in nodes}
    unnamed = (place for node, place in places.items() if node.agreed_launch is None)
    lighthouses = [node.settings.get("lighthouse") for node in nodes]
    by_steps = (key for node in nodes for key in sought_by_steps(node))
    return JoinKeys(
        anywhere=_distinct(name for names in ids for name in names),
        job_ids=_distinct(node.job_id for node in nodes),
        offers=_distinct([*places.values(), *lighthouses, *saved, *map(steps_of, nodes)]),
        seeks=_distinct([*unnamed, *lighthouses, *loaded, *by_steps]),
        in_a_nodes_folder=any(folder in (node.id, node.host) for node in nodes),
    )


def _distinct(names: Iterable[str | None]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for name in names if name is not None))


def families(keys: Mapping[str, JoinKeys], scope: Callable[[str], str]) -> list[list[str]]:
    """Return the paths by family. Ids that people choose join only journals of one `scope`."""
    sharing: dict[Hashable, list[str]] = defaultdict(list)
    sought: dict[tuple[str, str], list[str]] = defaultdict(list)
    scopes = {path: scope(path) for path in keys}
    for path, own in keys.items():
        for name in own.anywhere:
            sharing[name].append(path)
        for name in own.job_ids:
            sharing["job", scopes[path], name].append(path)
        for name in own.seeks:
            sought[scopes[path], name].append(path)
    for path, own in keys.items() if sought else ():
        for name in own.offers:
            if (key := (scopes[path], name)) in sought:
                sharing.setdefault(key, sought[key]).append(path)
    return _joined(keys, sharing.values())


def _joined(members: Iterable[str], groups: Iterable[list[str]]) -> list[list[str]]:
    """Return the members in sets, where groups that overlap are one set."""
    family = {member: [member] for member in members}
    for group in groups:
        large = family[group[0]]
        for member in group:
            if (small := family[member]) is not large:
                if len(small) > len(large):
                    small, large = large, small
                large += small
                family.update(dict.fromkeys(small, large))
    return list({id(found): found for found in family.values()}.values())
