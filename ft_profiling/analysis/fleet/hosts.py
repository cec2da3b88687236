"""Which hosts have had more trouble of late than chance explains.

The chance of a host's incidents is multiplied by the number of hosts, and must stay under
FALSE_ALARMS. So one hardware error makes no suspect, nor does a host that has no peers.
"""

import math
import time
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from ft_profiling.analysis.timeline.intervals import Interval, seconds, union
from ft_profiling.model.fleet import HostRecord, Incident, JobDigest
from ft_profiling.model.quantities import counted

RECENT_DAYS = 14
FALSE_ALARMS = 0.04  # how often chance alone may name any host at all
_LEAST_INCIDENTS = 2


class _Draws(NamedTuple):
    """So many incidents, each of which could have struck each host with this probability."""

    times: int
    shares: Mapping[str, float]


def judge_hosts(digests: Sequence[JobDigest]) -> list[HostRecord]:
    """Return every host: the suspects, and then those with the most failures."""
    name = _short_names({stay.host for digest in digests for stay in digest.stays})
    digests = [_renamed(digest, name) for digest in digests] if name else digests
    since = max((digest.until for digest in digests), default=0.0) - RECENT_DAYS * 86_400
    hours = _node_hours(digests, float("-inf"))
    caused = Counter(it.host for d in digests for it in d.incidents if it.kind != "straggler")
    why = _suspects([digest for digest in digests if digest.until >= since], since)
    order = {host: place for place, host in enumerate(why)}
    return [
        HostRecord(
            host=host,
            node_hours=seconds(hours[host]),
            failures_caused=caused[host],
            suspect=host in why,
            why=why.get(host),
        )
        for host in sorted(hours, key=lambda it: (order.get(it, len(why)), -caused[it], it))
    ]


def _short_names(hosts: set[str]) -> dict[str, str]:
    """Slurm names a host without its domain. It is kept where it tells two hosts apart."""
    qualified = [host for host in hosts if "." in host[1:] and not host[-1].isdigit()]
    uses = Counter(host.partition(".")[0] for host in qualified)
    return {host: short for host in qualified if uses[short := host.partition(".")[0]] == 1}


def _renamed(digest: JobDigest, name: Mapping[str, str]) -> JobDigest:
    stays = [it._replace(host=name.get(it.host, it.host)) for it in digest.stays]
    incidents = [it._replace(host=name.get(it.host, it.host)) for it in digest.incidents]
    return replace(digest, stays=stays, incidents=incidents)


def _node_hours(digests: Iterable[JobDigest], since: float) -> dict[str, float]:
    """Jobs that share a host at one time do not make its hours count twice."""
    held: dict[str, list[Interval]] = defaultdict(list)
    for digest in digests:
        for host, start, end in digest.stays:
            if end >= since:
                held[host].append((max(start, since), end))
    return {host: sum(b - a for a, b in union(own)) / 3600 for host, own in held.items()}


def _suspects(digests: Sequence[JobDigest], since: float) -> dict[str, str]:
    """Return each suspect with its reason, the one furthest beyond chance first."""
    hours = _node_hours(digests, since)
    struck: dict[str, list[Incident]] = defaultdict(list)
    for incident in (it for digest in digests for it in _telling(digest, since)):
        struck[incident.host].append(incident)
    odds = {
        host: Counter[float]()  # how many tries it had at each probability
        for host, incidents in struck.items()
        if len(incidents) >= _LEAST_INCIDENTS and host in hours
    }
    for times, shares in _draws(digests, since, hours):
        for host in odds.keys() & shares.keys():
            odds[host][shares[host]] += times
    found = []
    for host, tries in odds.items():
        hits, expected = len(struck[host]), sum(share * times for share, times in tries.items())
        own = [(times, share) for share, times in tries.items()]
        # Every host has had its chance to look bad.
        if hits > expected and chance_of_at_least(hits, own) * len(hours) < FALSE_ALARMS:
            found.append((expected - hits, host, _reason(struck[host], hours[host], expected)))
    return {host: why for _, host, why in sorted(found)}


def _telling(digest: JobDigest, since: float) -> list[Incident]:
    recent = (incident for incident in digest.incidents if incident.at >= since)
    return [incident for incident in recent if incident.machines_fault in ("possibly", "yes")]


def _draws(digests: Sequence[JobDigest], since: float, hours: Mapping[str, float]) -> list[_Draws]:
    """Say where chance would have put each incident.

    Hardware fails by the hour. The rest may be a job's own doing: a first one goes by the hour or
    by the job, whichever excuses a host more, and a repeat falls among that job's hosts. So
    does all that is in a log, which may show a host for much less time than it ran.
    """
    by_hour = _shares(hours)
    jobs: dict[str, float] = defaultdict(float)
    certain, firsts, repeats = 0, 0, []
    for digest in digests:
        hosts = {stay.host for stay in digest.stays}
        for host in hosts:
            jobs[host] += 1 / len(hosts)
        telling = _telling(digest, since)
        if digest.source == "log":
            repeats += [_Draws(len(telling), dict.fromkeys(hosts, 1 / max(1, len(hosts))))]
            continue
        doubtful = [it for it in telling if it.machines_fault == "possibly"]
        certain += len(telling) - len(doubtful)
        firsts += bool(doubtful)
        repeats += [_Draws(1, _among_those_present(digest, it)) for it in doubtful[1:]]
    either = {host: max(it, by_hour.get(host, 0.0)) for host, it in _shares(jobs).items()}
    return [_Draws(certain, by_hour), _Draws(firsts, either), *repeats]


def _shares(weights: Mapping[str, float]) -> dict[str, float]:
    total = sum(weights.values())
    return {host: weight / total if total else 1.0 for host, weight in weights.items()}


def _among_those_present(digest: JobDigest, incident: Incident) -> dict[str, float]:
    present = {it.host for it in digest.stays if it.start <= incident.at <= it.end}
    present.add(incident.host)
    return dict.fromkeys(present, 1 / len(present))


def chance_of_at_least(hits: int, odds: Iterable[tuple[int, float]]) -> float:
    """Return the chance of so many hits or more, in so many tries at each probability."""
    exactly = [1.0]  # the chance of each count below `hits`
    for tries, chance in odds:
        own = [_binomial(count, tries, chance) for count in range(min(hits, tries + 1))]
        joint = [0.0] * min(hits, len(exactly) + len(own) - 1)
        for before, one in enumerate(exactly):
            for count, other in enumerate(own[: hits - before], before):
                joint[count] += one * other
        exactly = joint
    return max(0.0, 1 - math.fsum(exactly))


def _binomial(hits: int, tries: int, chance: float) -> float:
    if not 0 < chance < 1:
        return float(hits == tries * (chance > 0))
    ways = math.lgamma(tries + 1) - math.lgamma(hits + 1) - math.lgamma(tries - hits + 1)
    return math.exp(ways + hits * math.log(chance) + (tries - hits) * math.log1p(-chance))


def _reason(incidents: Sequence[Incident], hours: float, expected: float) -> str:
    kinds = Counter(incident.kind for incident in incidents)
    facts = []
    straggled = kinds.pop("straggler", 0)
    if count := kinds.total():
        named = ", ".join(f"{n} {kind.replace('_', ' ')}" for kind, n in kinds.most_common())
        facts.append(f"{counted(count, 'failure')} that a machine can cause ({named})")
    if straggled:
        facts.append(f"a straggler in {counted(straggled, 'job')}")
    latest = time.strftime("%Y-%m-%d", time.localtime(max(incident.at for incident in incidents)))
    return (
        f"{' and '.join(facts)} in its last {hours:,.{1 if hours >= 1 else 2}f} node-hours, where "
        f"chance would give {expected:.{1 if expected >= 1 else 2}f}; the latest on {latest}"
    )
