"""How often chance alone names a suspect host, and how well a suspect predicts real faults.

The second part needs the path of fault_trace.json, from StepFun's InfiniteHBD-Trace (Apache-2.0):
python -m benchmarks.suspect_hosts PATH
"""

import json
import random
import sys
from collections import Counter, defaultdict
from pathlib import Path

from benchmarks.figures import row, verdict
from ft_profiling.analysis.fleet.hosts import judge_hosts
from ft_profiling.analysis.timeline.intervals import Coverage
from ft_profiling.model.fleet import Incident, JobDigest, Stay
from ft_profiling.model.report import Job

DAY_S = 86_400.0
_SERVERS = 400  # the trace lists only those that had a fault
_AHEAD_DAYS = 7


def digest(stays, incidents):
    start, end = min(it.start for it in stays), max(it.end for it in stays)
    unused = dict.fromkeys(("world_size", "mean_time_between_failures_s", "device_hours_lost"))
    unused |= {"id": "job", "restarts": 0, "lost_s": 0.0, "failures_by_category": {}}
    job = Job(outcome="succeeded", started_at=start, wall_s=end - start, **unused)
    ended = {"path": "", "source": "journal", "health": "ended", "problem": None, "goodput": None}
    return JobDigest(job=job, costs=[], stays=stays, incidents=incidents, **ended)


def random_fleet(chance, hosts, jobs, failures, by_the_job):
    """Jobs of uneven size and length, on hosts of uneven use. No host is worse than another.

    Hardware fails by the node-hour. With `by_the_job`, a few jobs crash again and again instead.
    """
    names, free_at, placed = [f"n{index}" for index in range(hosts)], defaultdict(float), []
    for _ in range(jobs):
        size = min(hosts, 2 ** chance.randrange(hosts.bit_length()))
        own = chance.sample(names[: chance.randint(size, hosts)], size)
        start = max(free_at[host] for host in own)
        end = start + chance.expovariate(jobs / (3 * DAY_S))
        free_at.update(dict.fromkeys(own, end))
        placed.append(([Stay(host, start, end) for host in own], []))
    weights = [
        chance.random() ** 8 if by_the_job else len(stays) * (stays[0].end - stays[0].start)
        for stays, _ in placed
    ]
    kind = ("crash", "possibly") if by_the_job else ("hardware", "yes")
    for stays, incidents in chance.choices(placed, weights, k=failures):
        host, start, end = chance.choice(stays)
        incidents.append(Incident(host, chance.uniform(start, end), *kind))
    return [digest(*job) for job in placed]


def false_alarms(trials, *shape):
    chance = random.Random(0)
    fleets = (random_fleet(chance, *shape) for _ in range(trials))
    return sum(any(it.suspect for it in judge_hosts(fleet)) for fleet in fleets) / trials


def _faults_and_repairs(path):
    faults, down, since = [], defaultdict(list), defaultdict(list)
    for event in sorted(json.loads(Path(path).read_text()), key=lambda it: it["event_time"]):
        host, at = event["node_id"], event["event_time"] * DAY_S
        if event["event_type"] == "fault_start":
            if not since[host]:  # one that is under repair runs no job that it could fail
                faults.append(Incident(host, at, "hardware", "yes"))
            since[host].append(at)
        elif since[host]:
            down[host].append((since[host].pop(), at))
    for host, starts in since.items():
        down[host] += [(start, float("inf")) for start in starts]
    hosts = [*since, *(f"sound-{index}" for index in range(_SERVERS - len(since)))]
    return faults, {host: Coverage(down[host]) for host in hosts}


def predictions(path):
    """Judge each day from the past alone, and look at the week that follows."""
    faults, repairs = _faults_and_repairs(path)
    days, named, hit, foreseen = Counter(), set(), set(), set()
    for day in range(1, int(faults[-1].at / DAY_S) - _AHEAD_DAYS):
        now = day * DAY_S
        stays = [Stay(host, *up) for host, it in repairs.items() for up in it.gaps(0.0, now)]
        ahead = [it for it in faults if now <= it.at < now + _AHEAD_DAYS * DAY_S]
        in_service = {stay.host for stay in stays if stay.end == now}
        for it in judge_hosts([digest(stays, [it for it in faults if it.at < now])]):
            own = [fault for fault in ahead if fault.host == it.host]
            days[it.suspect, bool(own)] += it.host in in_service
            if it.suspect and it.host in in_service:
                named.add(it.host)
                hit.update(fault.host for fault in own)
                foreseen.update(own)
    for name, suspect in (("a suspect", True), ("any other host", False)):
        total = days[suspect, True] + days[suspect, False]
        share = days[suspect, True] / max(1, total)
        row(f"{name} has a fault within a week", f"{share:.1%} of {total:,} host-days")
    row("hosts ever named while in service", f"{len(named)}, of which {len(hit)} then had a fault")
    row("faults of a host that was named in the week before", f"{len(foreseen)} of {len(faults)}")


def main(argv):
    print("Trials in which a host is named, though failures fall at random:")
    shares = []
    for shape in ((4, 10, 6), (16, 40, 24), (16, 40, 300), (400, 100, 100)):
        for by_the_job, how in ((False, "by the node-hour"), (True, "by the job")):
            shares.append(false_alarms(1000, *shape, by_the_job))
            row("{} hosts, {} jobs, {} failures ".format(*shape) + how, f"{shares[-1]:.1%}")
    verdict("under 5% of 1,000 trials each", max(shares) < 0.05, f"at most {max(shares):.1%}")
    for path in argv:
        predictions(path)


if __name__ == "__main__":
    main(sys.argv[1:])
