"""Advice on failing less often."""

from collections import Counter, defaultdict

from ft_profiling.analysis.advice.facts import JobFacts, Suggestion
from ft_profiling.analysis.recurrence import error_of, machines_faults
from ft_profiling.analysis.signatures import recognise
from ft_profiling.model.report import Cause, Cycle

_OF_WORKERS = ("exception", "signal", "exit", "hang")
_SOON_S = 600.0


def repeated_failure(facts: JobFacts) -> Suggestion:
    if len(facts.failures) < 2 or facts.report.job.outcome == "succeeded":
        return None
    # Where steps go unobserved, failures that are days apart look like ones in the same place.
    if "steps" in facts.job.unobserved and not _ended_soon_after(*facts.report.cycles[-2:]):
        return None
    last_cycle, last = facts.failures[-1]
    summary = facts.rounds[last_cycle.index]
    step = summary.teardown.step
    got_further = summary.training is not None and summary.training.progress.last > (step or 0)
    if last.type not in _OF_WORKERS or got_further or summary.teardown.on_stale_keys:
        return None
    in_vain = _at_the_same_place(facts, step, last)
    saves: float | None = None
    errors = {error_of(cause) for _, cause in facts.failures}
    # Without steps or a message, two deaths may be days and much progress apart.
    if len(in_vain) >= (2 if step is not None or last.type == "exception" else 3):
        job = facts.report.job
        saves = job.started_at + job.wall_s - in_vain[-1].started_at
        how = f"{len(in_vain)} times " + (
            "in the same way" if step is None else f"after step {step}"
        )
    elif len(facts.failures) >= 3 and last.type == "exception" and len(errors) == 1:
        how = f"{len(facts.failures)} times with the same error"
    else:
        return None
    stop = facts.launcher.to_stop_restarts
    return saves, (
        f"The job failed {how}: restarting will not help. Fix the error, and {stop} until then."
    )


def _ended_soon_after(before: Cycle, last: Cycle) -> bool:
    return last.kind == "final" and last.started_at - before.started_at - before.length_s < _SOON_S


def _at_the_same_place(facts: JobFacts, step: int | None, last: Cause) -> list[Cycle]:
    """Return the latest failures, last first, that came at one step or, without steps, alike."""
    found = []
    for cycle, cause in reversed(facts.failures):
        run = facts.breakdown.run_after.get(facts.rounds[cycle.index - 1])
        # Counted from an attempt's start, equal steps are the same only if nothing was saved.
        moved_on = run and run.checkpoints and not run.training.numbered
        alike = cause.type != "signal" and error_of(cause) == error_of(last)
        if (
            moved_on
            or facts.rounds[cycle.index].teardown.step != step
            or (step is None and not alike)
        ):
            break
        found.append(cycle)
    return found


def stale_store_keys(facts: JobFacts) -> Suggestion:
    cycles = [
        cycle for cycle, _ in facts.failures if facts.rounds[cycle.index].teardown.on_stale_keys
    ]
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
    faults = machines_faults(facts.rounds)
    for cycle, cause in facts.failures:
        if cause.certain and cause.node and faults[facts.rounds[cycle.index]] != "no":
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
