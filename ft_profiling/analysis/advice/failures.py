"""Advice on failing less often."""

import re
from collections import Counter, defaultdict

from ft_profiling.analysis.advice.facts import JobFacts, Suggestion
from ft_profiling.analysis.signatures import STALE_KEYS, gist, recognise
from ft_profiling.analysis.timeline.progress import lead_attempt
from ft_profiling.model.history import Attempt
from ft_profiling.model.report import Cause, Cycle

_OF_WORKERS = ("exception", "signal", "exit", "hang")
_NOT_THE_NODES_FAULT = ("user_code", "numerical", "storage", "out_of_memory")
_SOON_S = 600.0


def repeated_failure(facts: JobFacts) -> Suggestion:
    if len(facts.failures) < 2 or facts.report.job.outcome == "succeeded":
        return None
    # Where steps go unobserved, failures that are days apart look like ones in the same place.
    if "steps" in facts.job.unobserved and not _ended_soon_after(*facts.report.cycles[-2:]):
        return None
    last_cycle, last = facts.failures[-1]
    transition = facts.downtimes[last_cycle.index].transition
    step = _step_of(facts, last_cycle)
    got_further = (_step_reached(transition.begun) or 0) > (step or 0)
    if last.type not in _OF_WORKERS or got_further or _on_stale_keys(facts, last_cycle, last):
        return None
    in_vain = _at_the_same_place(facts, step, last)
    saves: float | None = None
    # Without steps or a message, two deaths may be days and much progress apart.
    if len(in_vain) >= (2 if step is not None or last.type == "exception" else 3):
        job = facts.report.job
        saves = job.started_at + job.wall_s - in_vain[-1].started_at
        how = f"{len(in_vain)} times " + (
            "in the same way" if step is None else f"after step {step}"
        )
    elif len(facts.failures) >= 3 and all(_same_exception(c, last) for _, c in facts.failures):
        how = f"{len(facts.failures)} times with the same error"
    else:
        return None
    stop = "pass --max-restarts 0" if facts.under_torchrun else "do not requeue the job"
    return saves, (
        f"The job failed {how}: restarting will not help. Fix the error, and {stop} until then."
    )


def _ended_soon_after(before: Cycle, last: Cycle) -> bool:
    return last.kind == "final" and last.started_at - before.started_at - before.length_s < _SOON_S


def _at_the_same_place(facts: JobFacts, step: int | None, last: Cause) -> list[Cycle]:
    """Return the latest failures, last first, that came at one step or, without steps, alike."""
    found = []
    for cycle, cause in reversed(facts.failures):
        ended = facts.downtimes[cycle.index].transition.ended
        # Counted from an attempt's start, equal steps are the same only if nothing was saved.
        moved_on = any(a.saves and a.steps and not a.steps.numbered for a in ended)
        alike = cause.type != "signal" and _error(cause) == _error(last)
        if moved_on or _step_of(facts, cycle) != step or (step is None and not alike):
            break
        found.append(cycle)
    return found


def _same_exception(cause: Cause, other: Cause) -> bool:
    return cause.type == "exception" and cause.message == other.message


def _error(cause: Cause) -> tuple[object, ...]:
    return cause.type, cause.exit_code, re.sub(r"\d+", "", cause.message or "")


def _step_of(facts: JobFacts, cycle: Cycle) -> int | None:
    """Return the last step of the rank that failed. The others get a step further, or not."""
    downtime = facts.downtimes[cycle.index]
    if downtime.diagnosis and downtime.diagnosis.step is not None:
        return downtime.diagnosis.step
    ended = downtime.transition.ended
    own = [it for it in ended if it.steps and cycle.cause and it.node.id == cycle.cause.node]
    return _step_reached(own or ended)


def _follow_the_code(facts: JobFacts) -> set[int]:
    """Return the cycles whose failure came again at the same step, which a bad node's does not."""
    alike: dict[tuple[object, ...], list[int]] = defaultdict(list)
    for cycle, cause in facts.failures:
        step = _step_of(facts, cycle)
        unexplained = cause.type == "exception" and cause.category is None
        if cause.type in _OF_WORKERS and cause.category != "hardware" and (step or unexplained):
            how = cause.where if cause.type == "hang" else gist(cause.message)
            alike[step, cause.type, cause.signal, how].append(cycle.index)
    return {index for indexes in alike.values() if len(indexes) > 1 for index in indexes}


def _step_reached(attempts: list[Attempt]) -> int | None:
    lead = lead_attempt(attempts)
    return lead.steps.numbers[-1] if lead and lead.steps else None


def _on_stale_keys(facts: JobFacts, cycle: Cycle, cause: Cause) -> bool:
    ended = facts.downtimes[cycle.index].transition.ended
    return (
        any(fragment in f"{cause.message}{cause.traceback}" for fragment in STALE_KEYS)
        and any(attempt.ordinal for attempt in ended)
        and not any(attempt.steps for attempt in ended)
    )


def stale_store_keys(facts: JobFacts) -> Suggestion:
    cycles = [cycle for cycle, cause in facts.failures if _on_stale_keys(facts, cycle, cause)]
    if not cycles:
        return None
    if facts.settings.get("backend") == "static":
        cure = "Use --rdzv-backend c10d with TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1."
    else:
        cure = "Set TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1."
    wasted = [facts.report.cycles[c.index - 1] if c.kind == "final" else c for c in cycles]
    return sum(cycle.length_s for cycle in wasted) if cycles[-1].kind == "restart" else None, (
        f"{len(cycles)} attempt(s) died on the store keys that an earlier attempt left: "
        f"a side effect of restarting, not a network fault. {cure}"
    )


def bad_node(facts: JobFacts) -> Suggestion:
    others = len(facts.report.nodes) - 1
    nameless = {node.id for node in facts.job.nodes if "host" in node.unobserved}
    caused: dict[str, list[Cycle]] = defaultdict(list)
    repeated = _follow_the_code(facts)
    for cycle, cause in facts.failures:
        blameless = cause.category in _NOT_THE_NODES_FAULT or _on_stale_keys(facts, cycle, cause)
        if cause.certain and cause.node and not blameless and cycle.index not in repeated:
            caused[cause.node].append(cycle)
    total = sum(map(len, caused.values()))
    broken = {cause.node for _, cause in facts.failures if cause.category == "hardware"}
    bad = {}
    for node, cycles in caused.items():
        usual = (total - len(cycles)) / others if others else len(cycles)
        if node in broken or len(cycles) >= max(3, 4 * usual):
            bad[node] = sum(cycle.lost_s for cycle in cycles) * max(0.0, 1 - usual / len(cycles))
    if not bad:
        return None
    worst = sorted(bad, key=lambda node: (-len(caused[node]), node))[:5]
    sharing = Counter(node.host for node in facts.report.nodes)
    hosts = {n.id: n.host if n.host and sharing[n.host] == 1 else n.id for n in facts.report.nodes}
    counts = ", ".join(
        f"{node} caused {len(caused[node])}" + " (a hardware error)" * (node in broken)
        for node in worst
    )
    named = ",".join(dict.fromkeys(hosts[node] for node in worst if node not in nameless))
    how = f": sbatch --exclude={named}, or kubectl cordon" if named else "; its host is not named"
    return sum(bad[node] for node in worst) or None, (
        f"Of {len(facts.failures)} failure(s), {counts}. Have it checked and leave it out{how}."
    )


def no_restarts_allowed(facts: JobFacts) -> Suggestion:
    last = facts.report.cycles[-1]
    if facts.settings.get("max_restarts") != 0 or last.kind != "final" or last.cause is None:
        return None
    signature = recognise(last.cause.message, last.cause.traceback)
    hopeless = signature is not None and not signature.restart_helps
    if last.cause.type not in _OF_WORKERS or hopeless or facts.report.job.outcome != "failed":
        return None
    return None, (
        "One failure ended the job, because torchrun allows no restarts by default. "
        "Pass --max-restarts 3, and resume from a checkpoint."
    )
