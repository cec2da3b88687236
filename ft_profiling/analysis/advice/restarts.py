"""Advice on making each restart shorter."""

import math

from ft_profiling.analysis.advice.facts import WORTH_SAYING_S, JobFacts, Suggestion
from ft_profiling.analysis.recurrence import ranks_differ
from ft_profiling.analysis.thresholds import SHORTEST_TIMEOUT_S
from ft_profiling.model.quantities import duration

_PROMPT_EXIT_S = 0.1
_POLL_S = 0.1
_SHORTEST_LAST_CALL_S = 2
_LEAST_TIMEOUT_S = 120  # a job has pauses that it has not shown yet, and a timeout kills it in them
_NCCL_DUMPS_S = 60


def slow_termination(facts: JobFacts) -> Suggestion:
    """A process that is stopped runs no handler, so its script is not at fault."""
    if _saves_as_it_leaves(facts):
        return None
    # Other launchers poll, and under them a victim's own way out counts as termination.
    usual_s = WORTH_SAYING_S if facts.launcher.has_agents else 5 * WORTH_SAYING_S
    cycles = [
        cycle
        for cycle in facts.report.cycles
        if cycle.recovery not in ("in_process", "replica")
        if cycle.cause and (cycle.kind == "restart" or cycle.cause.is_failure)
        if cycle.cause.type != "interrupted"  # the time that a scheduler grants is there to be used
        if (cycle.phases_s["termination"] or 0) > usual_s
        if not facts.rounds[cycle.index].teardown.was_stopped
    ]
    if not (slow := [cycle.phases_s["termination"] or 0.0 for cycle in cycles]):
        return None
    last = cycles[slow.index(max(slow))].last_to_exit
    at = f", rank {last.rank} at {last.where}" if last else ""
    return sum(slow) - _PROMPT_EXIT_S * len(slow), (
        f"Surviving workers took up to {duration(max(slow))} to exit{at}. If the script handles "
        "SIGTERM and saves nothing there, make the handler exit at once."
        + facts.launcher.on_slow_exits
    )


def _saves_as_it_leaves(facts: JobFacts) -> bool:
    """Whether workers ever finished a save that they were at while they were being stopped."""
    return any(
        name == "termination" and (run.training.checkpoints.last_saved_at or start) > start
        for run in facts.breakdown.runs
        for name, start, _ in (run.ended_by.phases if run.ended_by else ())
    )


def slow_detection(facts: JobFacts) -> Suggestion:
    reasons = (_polling(facts), _lingering(facts), _timeouts(facts))
    found = [(saves, text) for saves, text in reasons if saves > WORTH_SAYING_S]
    if found:
        return sum(saves for saves, _ in found), " ".join(text for _, text in found)
    waits = [
        cycle.phases_s["detection"] or 0
        for cycle, cause in facts.failures
        if cause.type != "hang" and facts.rounds[cycle.index].teardown.world_size != 1
    ]
    if max(waits, default=0) < SHORTEST_TIMEOUT_S:
        return None
    static = facts.launcher.has_rendezvous and facts.settings.get("backend") == "static"
    return None, (
        f"Some nodes took up to {duration(max(waits))} to notice a failure. If their workers "
        "waited in a collective until it timed out, lower the process groups' timeouts, but "
        "keep them well above the longest save or evaluation."
        + " Use --rdzv-backend c10d, under which agents tell each other."
        * static
    )


def _polling(facts: JobFacts) -> tuple[float, str]:
    interval = facts.settings.get("monitor_interval", _POLL_S)
    late = [min(r.teardown.noticed_after_s, interval) for r in facts.rounds if r.failed]
    saves = sum(max(0.0, delay - _POLL_S / 2) for delay in late) if interval > _POLL_S else 0.0
    text = (
        f"The agent looks at its workers every {duration(interval)}: pass --monitor-interval 0.1."
    )
    return saves, text


def _lingering(facts: JobFacts) -> tuple[float, str]:
    waits = []
    for summary in facts.rounds:
        failure = summary.diagnosis.failure if summary.diagnosis else None
        if failure and failure.type == "exception" and summary.cycle.recovery == "new_workers":
            wait = (summary.cycle.phases_s["detection"] or 0) - summary.teardown.noticed_after_s
            waits.append(
                wait if failure.died_at is None else min(wait, failure.died_at - failure.at)
            )
    # An interpreter that has imported torch needs seconds to leave in any case, on a busy host.
    slow = [wait for wait in waits if wait > 5 * WORTH_SAYING_S]
    return sum(slow), (
        f"A rank lived on for up to {duration(max(slow, default=0))} after its exception, and the "
        "restart waited for it. Look for atexit hooks and non-daemon threads."
    )


def _timeouts(facts: JobFacts) -> tuple[float, str]:
    """Suggest a shorter collective timeout, except for hangs in a save, which need a longer one."""
    hung = [
        (summary.cycle.phases_s["detection"] or 0, summary.teardown.on_nccl)
        for summary in facts.rounds
        if (found := summary.diagnosis) and found.cause.type == "hang"
        if not ranks_differ(found.cause)
        if found.phase != "checkpoint_save" and summary.teardown.world_size != 1
    ]
    if not facts.breakdown.runs or "event_times" in facts.job.unobserved:
        return 0.0, ""  # no timeout is known to be long enough
    timeout = max(_LEAST_TIMEOUT_S, math.ceil(2 * _longest_wait(facts)))
    on_nccl = any(nccl for _, nccl in hung)
    ends_after = timeout + _NCCL_DUMPS_S * on_nccl
    long = [wait for wait, _ in hung if wait >= 2 * ends_after]
    return sum(wait - ends_after for wait in long), (
        f"A hang lasted up to {duration(max(long, default=0))}. Pass "
        f"timeout=timedelta(seconds={timeout}) to init_process_group and to every new_group: "
        "subgroups, those of a DeviceMesh too, keep a default of their own. That is at least twice "
        "this job's longest wait so far; keep it above any longer save or evaluation to come."
        + f" NCCL's watchdog takes about {duration(_NCCL_DUMPS_S)} more to abort." * on_nccl
        + facts.launcher.on_hangs
    )


def _longest_wait(facts: JobFacts) -> float:
    """The longest that a healthy rank may have had to wait for another."""
    waits = [c.phases_s["initialization"] or 0 for c in facts.report.cycles if c.ended_by == "step"]
    for run in facts.breakdown.runs:
        waits += [(end - start) / steps for start, end, steps in run.progress.intervals]
        waits += [end - start for start, end in run.progress.saving.intervals]
        waits += run.paused_s.values()
    return max(waits, default=0.0)


def last_call_timeout(facts: JobFacts) -> Suggestion:
    last_call, most = facts.settings.get("last_call_timeout"), facts.settings.get("max_nodes")
    if not last_call or not most or facts.launcher.keeps_spares:
        return None
    short = [met for summary in facts.rounds if (met := summary.rendezvous) and met.nodes < most]
    waits = sum(met.seconds >= last_call for met in short)
    spread = max((met.arrivals_s for met in short), default=0.0)
    shorter = max(_SHORTEST_LAST_CALL_S, math.ceil(2 * spread))
    if waits * (last_call - shorter) < WORTH_SAYING_S:
        return None
    lost_a_node = any(cause.type == "node_lost" for _, cause in facts.failures)
    return waits * (last_call - shorter), (
        f"{waits} rendezvous waited {duration(last_call)} for nodes that never came. "
        f"Pass --rdzv-conf last_call_timeout={shorter}."
        + (" Adding keep_alive_interval=1 gives up on a lost node sooner." if lost_a_node else "")
    )


def cpu_throttling(facts: JobFacts) -> Suggestion:
    """Name a throttled node. The kernel sums throttled time over cores, so no saving is known."""
    throttled = [
        used
        for cycle in facts.restarts
        if (used := facts.rounds[cycle.index].most_throttled)
        if used.throttled_s and used.throttled_s > max(WORTH_SAYING_S, 0.1 * cycle.length_s)
    ]
    if not throttled:
        return None
    worst = max(throttled, key=lambda used: used.throttled_s or 0)
    limit = f" of {worst.cpu_limit_cores:g} cores" if worst.cpu_limit_cores else ""
    return None, (
        f"{worst.node} was throttled for {duration(worst.throttled_s)} of a restart by its CPU "
        f"limit{limit}. Raise it: resources.limits.cpu in Kubernetes, --cpus in Docker."
    )
