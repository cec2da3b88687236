"""From the paths that a user names to all the jobs below them."""

import logging
import os
import socket
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import chain

from ft_profiling.capture.listing import captures_of
from ft_profiling.journal import PULSE_SUFFIX, SUFFIX
from ft_profiling.model.errors import InputError
from ft_profiling.model.fleet import JobDigest
from ft_profiling.model.quantities import counted
from ft_profiling.model.report import Report
from ft_profiling.sources.fleet.cache import ResultCache, has_settled, key_of
from ft_profiling.sources.fleet.duplicates import without_duplicates
from ft_profiling.sources.fleet.families import Family, divide
from ft_profiling.sources.fleet.join_keys import JoinKeys
from ft_profiling.sources.fleet.reading import Reading, jobs_in, read_family
from ft_profiling.sources.fleet.walk import Stamp, pulse_beside, walk
from ft_profiling.sources.reader import Collected
from ft_profiling.sources.registry import progress_bar, read_paths
from ft_profiling.system import notices


def load_all(*paths: str | os.PathLike[str]) -> list[Report]:
    """The report of each job in these journals and logs, or below these folders, oldest first.

    A file that cannot be read costs a warning on the `ft_profiling` logger.
    Raises ValueError if a path cannot be read, or if there is no job at all.
    """
    search = JobSearch([os.fspath(path) for path in paths], cached=False)
    reports = search.reports()
    for warning in search.warnings:
        notices.say(warning, logging.WARNING)
    return reports


class JobSearch:
    """The files below some paths, sorted into families and not yet read."""

    def __init__(self, paths: Sequence[str], cached: bool) -> None:
        if not paths:
            raise InputError("name at least one folder, journal or log")
        self.warnings: list[str] = []
        self._warn, self._paths = self.warnings.append, paths
        self._found = walk(paths, self._warn)
        self._named = {*self._found.named, *self._found.streams}
        keys = ResultCache("keys", JoinKeys, paths if cached else ())
        self._families, self._evidence = divide(self._found, keys, self._warn)
        keys.save()
        self._cached = cached and not self._evidence and not self._found.streams

    @property
    def logs(self) -> list[str]:
        return [path for family in self._families for path in family.logs]

    def reports(self) -> list[Report]:
        digests, reports = [], {}
        for reading in chain.from_iterable(self._read(self._families)):
            for digest, analysis in jobs_in(reading, self._warn):
                captures = captures_of(analysis.job, reading.collected.profile_folders)
                digests.append(digest)
                reports[id(digest)] = replace(analysis.report, captures=captures)
        return [reports[id(digest)] for digest in self._listed(digests)]

    def digests(self, progress: bool) -> list[JobDigest]:
        """Return the jobs, oldest first. Those that are over are read only the first time."""
        cache = ResultCache("jobs", list[JobDigest], self._paths if self._cached else ())
        kept = [cache.get(self._key(family)) for family in self._families]
        unread = [family for family, it in zip(self._families, kept, strict=True) if it is None]
        digests = [digest for own in kept for digest in own or ()]
        readings = self._read(unread)
        with progress_bar(unread, "jobs", progress) as counted:
            for family in counted:
                digests += self._digest(family, readings, cache)
        cache.save()
        return self._listed(digests)

    def _digest(
        self, family: Family, upcoming: Iterator[list[Reading]], cache: ResultCache[list[JobDigest]]
    ) -> list[JobDigest]:
        settled = all(has_settled(stamp) for _, stamp in self._stamps(family) if stamp)
        warned, readings = len(self.warnings), next(upcoming)
        # Before the analysis, which may decide that a node that was heard of lately is gone.
        live = any(node.alive for reading in readings for node in reading.collected.nodes)
        digests = [it for reading in readings for it, _ in jobs_in(reading, self._warn)]
        if settled and not live and len(self.warnings) == warned:
            cache.put(self._key(family), digests)
        return digests

    def _stamps(self, family: Family) -> list[tuple[str, Stamp | None]]:
        pulses = map(pulse_beside, family.journals)
        files = self._found.files
        return [(path, files.get(path)) for path in (*family.journals, *family.logs, *pulses)]

    def _key(self, family: Family) -> bytes:
        """An agent that is stopped seems alive on its own host, and lost on any other."""
        stamps = self._stamps(family)
        has_pulse = any(stamp and path.endswith(PULSE_SUFFIX) for path, stamp in stamps)
        named = [path for path in family.logs if path in self._named]  # they get more warnings
        return key_of(stamps, ascii((has_pulse and socket.gethostname(), named)))

    def _read(self, families: Sequence[Family]) -> Iterator[list[Reading]]:
        """One family at a time, to spare memory, unless there is evidence to share out."""
        readings = (
            read_family(family, self._named, bool(self._evidence), self._warn)
            for family in families
        )
        if not self._evidence:
            return readings
        whole = list(readings)
        nodes = [node for own in whole for reading in own for node in reading.collected.nodes]
        self.warnings += read_paths(self._evidence, False, Collected(nodes)).warnings
        return iter(whole)

    def _listed(self, digests: list[JobDigest]) -> list[JobDigest]:
        if not digests:
            nothing = f"{self._paths[0]}: no journal (*{SUFFIX}) and no job's log"
            raise InputError(self.warnings[0] if self.warnings else nothing)
        distinct = without_duplicates(digests)
        if twice := len(digests) - len(distinct):
            self._warn(f"Logs repeat {counted(twice, 'job')} of other files. Each counts once.")
        return sorted(distinct, key=lambda it: (it.job.started_at, it.job.id, it.path))
