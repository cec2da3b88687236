"""Advice on failing less often."""

from collections import Counter, defaultdict

from ft_profiling.analysis.advice.checkpoints import (
    diverged_checkpoint,
    lacking_a_piece,
    left_incomplete,
)
from ft_profiling.analysis.advice.facts import JobFacts, Suggestion
from ft_profiling.analysis.advice.precautions import precaution
from ft_profiling.analysis.advice.repetition import OF_WORKERS, may_pass, repetition
from ft_profiling.analysis.machines import is_only_a_pod
from ft_profiling.analysis.recurrence import machines_faults, ranks_differ
from ft_profiling.analysis.signatures import recognise
from ft_profiling.model.quantities import counted
from ft_profiling.model.report import Cycle


def repeated_failure(facts: JobFacts) -> Suggestion:
    if (repeats := repetition(facts)) is None:
        return None
    job, restarts = facts.report.job, facts.settings.get("max_restarts")
    stop = "do not launch it again" if restarts == 0 else facts.launcher.to_stop_restarts
    saves = None if repeats.since is None else job.started_at + job.wall_s - repeats.since
    if repeats.certain:
        cure = f"restarting will not help. Fix the error, and {stop} until then."
    else:
        cure = "that is unlikely to be bad luck. Look for its reason before it comes again."
    return saves, f"The job failed {repeats.how}: {cure}"


def stale_store_keys(facts: JobFacts) -> Suggestion:
    cycles = [
        cycle for cycle, _ in facts.failures if facts.rounds[cycle.index].teardown.on_stale_keys
    ]
    if not cycles:
        return None
    wasted = [facts.report.cycles[c.index - 1] if c.kind == "final" else c for c in cycles]
    return sum(cycle.length_s for cycle in wasted) if cycles[-1].kind == "restart" else None, (
        f"{counted(len(cycles), 'attempt')} died on the store keys that an earlier attempt left: "
        f"a side effect of restarting, not a network fault. {facts.for_a_fresh_store}"
    )


def bad_node(facts: JobFacts) -> Suggestion:
    others = len(facts.report.nodes) - 1
    nameless = {n.id for n in facts.job.nodes if "host" in n.unobserved or is_only_a_pod(n)}
    caused: dict[str, list[Cycle]] = defaultdict(list)
    faults = machines_faults(facts.rounds, facts.report.cycles)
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
        f"{node} caused {len(caused[node])}" + ", including a hardware error" * (node in broken)
        for node in worst
    )
    named = ",".join(dict.fromkeys(hosts[node] for node in worst if node not in nameless))
    how = facts.to_leave_out(named) if named else "; its host is not named"
    return sum(bad[node] for node in worst) or None, (
        f"Of {counted(len(facts.failures), 'failure')}, {counts}. Have it checked and leave it "
        f"out{how}."
    )


def no_restarts_allowed(facts: JobFacts) -> Suggestion:
    last = facts.report.cycles[-1]
    if facts.settings.get("max_restarts") != 0 or last.kind != "final" or last.cause is None:
        return None
    signature = recognise(last.cause.message, last.cause.traceback)
    hopeless = signature is not None and not signature.restart_helps
    hopeless |= ranks_differ(last.cause) or facts.report.job.verdict.action != "restart"
    has_a_place = last.cause.type in ("exception", "hang") or last.cause.category == "user_code"
    hopeless |= has_a_place and precaution(last.cause) is not None and not may_pass(last.cause)
    spoilt = any(left_incomplete(run) or lacking_a_piece(run) for run in facts.breakdown.runs[-1:])
    hopeless |= spoilt or diverged_checkpoint(facts) is not None
    if last.cause.type not in OF_WORKERS or hopeless or facts.report.job.outcome != "failed":
        return None
    text = (
        "One failure ended the job, because torchrun allows no restarts by default. If the script "
        "resumes from its checkpoint, pass --max-restarts 3."
    )
    if facts.settings.get("shares_store") and facts.report.job.world_size != 1:
        text += f" A restart can hang on old keys in torch's store. {facts.for_a_fresh_store}"
    return None, text
