"""Seeded faults on real agents, each held against the truth. Exits 1 if anything is amiss."""

import argparse
import random
import signal
import socket
import sys
import time
from collections import Counter
from dataclasses import dataclass, field

from benchmarks.accuracy import resumed_at
from benchmarks.figures import fresh_cluster, spread, start
from benchmarks.hidden_causes import hidden_causes
from ft_profiling.system.processes import is_running
from tests.cluster import SLACK_S
from tests.faulty_fs import FaultyFolder, why_unavailable

WORKER_FAULTS = {
    "SIGKILL": "signal",
    "SIGSEGV": "signal",
    "SIGTERM": "signal",
    "SIGABRT": "signal",
    "raise": "exception",
    "raise:CUDA out of memory.": "exception",
    "exit:3": "exit",
    "sys_exit:4": "exit",
}
ENDLESS = ("--until=stop", "--annotate")
# Any quicker, and on a busy machine torch leaves a living node out of a round.
QUICK = "last_call_timeout=8,keep_alive_interval=1,keep_alive_max_attempt=10"


@dataclass
class Score:
    faults: Counter = field(default_factory=Counter)
    causes: Counter = field(default_factory=Counter)
    delays: list = field(default_factory=list)  # of restarts, while the folder is in trouble
    misled: int = 0  # causes that were certain and wrong
    untried: list = field(default_factory=list)  # of the hidden causes, until all have had a turn
    verdicts: Counter = field(default_factory=Counter)
    problems: list = field(default_factory=list)

    def check(self, holds, kind, what):
        if not holds:
            self.problems.append(f"{kind}: {what}")
            print(f"  {self.problems[-1]}", flush=True)

    def judge(self, report, expected, may_stop=False):
        """`expected` has a type, and a rank or a node, for each cycle after the startup."""
        causes = [cycle.cause for cycle in report.cycles[1:]]
        self.check(len(causes) == len(expected), "wrong", f"{len(causes)} cycles for {expected}")
        for cause, (kind, who) in zip(causes, expected, strict=False):
            right = cause.type == kind and who in (cause.rank, cause.node)
            self.causes[right] += 1
            self.misled += cause.certain and not right
            self.check(right, "wrong", f"{cause} for {kind} on {who}")
        self.judge_verdict(report, may_stop)

    def judge_verdict(self, report, may_stop=False, broken=()):
        """No staged fault would come again. A person's Ctrl-C is a reason to stop."""
        verdict = report.job.verdict
        self.verdicts[verdict.action] += 1
        right = (may_stop or verdict.action != "stop") and set(verdict.hosts) <= set(broken)
        self.check(right, "verdict", verdict)

    def unharmed(self, cluster, agents, ranks, attempts):
        cluster.release()
        codes = [agent.wait() for agent in agents]
        self.check(not any(codes), "harm", f"exit codes {codes}")
        started = cluster.truth("started")
        self.check(len(started) == ranks * attempts, "harm", f"{len(started)} workers were started")
        self.check(
            not any(is_running(fact["pid"]) for fact in started), "harm", "a worker was left"
        )


def series(cluster, score, ranks, faults, chance):
    expected, since = [], 0.0
    for how in faults:
        cluster.wait_for_training(ranks, since)
        rank = chance.randrange(ranks)
        since = cluster.cue(rank, how)["t"]
        expected.append((WORKER_FAULTS.get(how, how), rank))
        score.faults[f"worker {expected[-1][0]}"] += 1
    cluster.wait_for_training(ranks, since)
    return expected


def worker_faults(
    cluster, score, chance, nodes=1, count=10, options=(), faults=WORKER_FAULTS, **env
):
    program = cluster.trainer(*ENDLESS, *options)
    if nodes == 1:
        ranks = 2 if "--ddp" in options else 3
        agents = [cluster.start(*program, workers=ranks, restarts=count, **env)]
    else:
        ranks = nodes
        agents = [
            cluster.node(name, *program, nnodes=nodes, restarts=count, **env)
            for name in "ABC"[:nodes]
        ]
    expected = series(cluster, score, ranks, chance.choices(list(faults), k=count), chance)
    score.unharmed(cluster, agents, ranks, count + 1)
    score.judge(cluster.report(), expected)


def three_nodes(cluster, score, chance):
    worker_faults(cluster, score, chance, nodes=3, count=5)


def ddp(cluster, score, chance):
    options = ["--ddp", "--timeout-s=6"]
    worker_faults(cluster, score, chance, chance.choice([1, 2]), 2, options, [*WORKER_FAULTS])


def hang(cluster, score, chance):
    worker_faults(
        cluster, score, chance, chance.choice([1, 2]), 1, ["--ddp", "--timeout-s=6"], ["hang"]
    )


def restarts_run_out(cluster, score, chance):
    """Faults of different kinds end the job, so that there is a verdict to get wrong."""
    faults = chance.sample(list(WORKER_FAULTS), 3)
    agent = cluster.start(*cluster.trainer(*ENDLESS), restarts=2)
    expected = series(cluster, score, 2, faults[:2], chance)
    cluster.cue(rank := chance.randrange(2), faults[2])
    score.faults[f"worker {WORKER_FAULTS[faults[2]]}"] += 1
    score.check(agent.wait() == 1, "harm", "not torchrun's exit code")
    score.judge(cluster.report(), [*expected, (WORKER_FAULTS[faults[2]], rank)])


def dead_collector(cluster, score, chance):
    with socket.create_server(("127.0.0.1", 0)) as mute:
        settings = {
            "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{mute.getsockname()[1]}",
            "OTEL_EXPORTER_OTLP_PROTOCOL": chance.choice(["grpc", "http/protobuf"]),
        }
        score.faults["dead collector"] += 1
        worker_faults(cluster, score, chance, count=2, **settings)


def gated_job(cluster, how, profiled):
    """It fails before step 13 once the gate is open, and waits again before its last step."""
    options = ["--annotate", "--steps=30", f"--fault=0:13:{how}", "--gate=13", "--gate=30"]
    program = ["--monitor-interval=0.01", *cluster.trainer(*options)]
    return start(cluster, program, profiled, workers=1)


def story(report):
    """What two runs of the same job have in common."""
    cycles = [
        (c.kind, c.ended_by, c.cause, [name for name, s in c.phases_s.items() if s is not None])
        for c in report.cycles
    ]
    return cycles, report.nodes[0].step, report.goodput.redone_steps, report.warnings


def folder_trouble(cluster, score, chance, kind, begin, end):
    """One job three times, side by side: with the trouble, undisturbed, and without us."""
    how = chance.choice(list(WORKER_FAULTS))
    with fresh_cluster() as undisturbed, fresh_cluster() as stock:
        jobs = {it: gated_job(it, how, it is not stock) for it in (cluster, undisturbed, stock)}
        for it in jobs:
            it.wait_for("step", step=12)
        cluster.wait_for_report(lambda report: report.nodes[0].step == 12)
        begin()
        score.faults.update([f"folder {kind}", f"worker {WORKER_FAULTS[how]}"])
        time.sleep(chance.uniform(0.5, 6))
        took = {}
        for it in jobs:
            it.release("gate-13")
            it.wait_for("step", step=29)
            took[it] = resumed_at(it, *it.truth("fault"), 1) - it.truth("fault")[0]["t"]
        end()
        for it, agent in jobs.items():
            it.release("gate-30")
            score.unharmed(it, [agent], 1, 2)
        score.delays.append(took[cluster] - took[stock])
        score.check(score.delays[-1] < SLACK_S, "harm", f"restarts took {[*took.values()]} s")
        report = cluster.report()
        score.check(story(report) == story(undisturbed.report()), "lost", story(report))
        if len(report.cycles) == 2:
            off = abs(report.cycles[1].total_s - took[cluster])
            score.check(off < SLACK_S, "wrong", f"a restart's time is {off:.2f} s off")
        score.judge(report, [(WORKER_FAULTS[how], 0)])


def mounted_trouble(cluster, score, chance, kind, how):
    if why := why_unavailable():
        print(f"  skipped: a folder that {kind} {why}")
        return
    with FaultyFolder(cluster.root) as folder:
        cluster.profile = folder.path / "profile"
        folder_trouble(cluster, score, chance, kind, lambda: folder.fail(how), folder.mend)


def folder_hangs(cluster, score, chance):
    mounted_trouble(cluster, score, chance, "hangs", "hang")


def folder_errs(cluster, score, chance):
    mounted_trouble(cluster, score, chance, "errs", chance.choice(["EIO", "ENOSPC", "ESTALE"]))


def folder_vanishes(cluster, score, chance):
    if chance.random() < 0.5 and not why_unavailable():
        mounted_trouble(cluster, score, chance, "vanishes", "ENOENT")
    else:
        delete = lambda: cluster.profile.rename(cluster.root / "deleted")  # noqa: E731
        folder_trouble(cluster, score, chance, "vanishes", delete, lambda: None)


def agent_signalled(cluster, score, chance):
    agent = cluster.start(*cluster.trainer(*ENDLESS), FT_PROFILING_NODE_ID="A")
    expected = series(cluster, score, 2, chance.choices(list(WORKER_FAULTS)), chance)
    agent.process.send_signal(signal.SIGSTOP)
    time.sleep(chance.uniform(0, 1))
    agent.process.send_signal(signal.SIGCONT)
    agent.process.send_signal(sent := chance.choice([signal.SIGTERM, signal.SIGINT, signal.SIGHUP]))
    score.faults["agent stopped"] += 1
    score.check(agent.wait() == 1, "harm", "not torchrun's exit code")
    left = [fact for fact in cluster.truth("started") if is_running(fact["pid"])]
    score.check(not left, "harm", "a worker was left")
    score.judge(cluster.report(), [*expected, ("interrupted", "A")], may_stop=sent == signal.SIGINT)


def agent_killed(cluster, score, chance):
    agent = cluster.start(*cluster.trainer(*ENDLESS))
    expected = series(cluster, score, 2, chance.choices(list(WORKER_FAULTS)), chance)
    time.sleep(chance.uniform(1, 2))
    killed_at = time.time()
    agent.kill_with_workers()
    score.faults["agent killed"] += 1
    report = cluster.report()
    due = [fact for fact in cluster.truth("step", rank=0) if fact["t"] < killed_at - 1][-1]
    score.check(report.nodes[0].last_step_at > due["t"] - 0.04, "lost", f"step {due['step']}")
    score.check(report.job.outcome == "unknown", "wrong", f"the outcome {report.job.outcome}")
    score.judge(report, expected)


def node_comes_and_goes(cluster, score, chance):
    def node(name):
        return cluster.node(name, *cluster.trainer(*ENDLESS, "--ddp"), nnodes="1:2", conf=QUICK)

    a = node("A")
    cluster.wait_for_training(1)
    since, b = time.time(), node("B")
    cluster.wait_for_training(2, since)
    since, killed = time.time(), chance.random() < 0.5
    b.kill_with_workers() if killed else b.process.terminate()
    score.faults.update(["node joined", "agent killed" if killed else "agent stopped"])
    cluster.wait_for_training(1, since)
    score.unharmed(cluster, [a], 1, 4)
    gone = "node_lost" if killed else "interrupted"
    score.judge(cluster.report(), [("membership_change", "B"), (gone, "B")])


SCENES = (
    worker_faults,
    three_nodes,
    restarts_run_out,
    agent_killed,
    agent_signalled,
    folder_hangs,
    folder_errs,
    folder_vanishes,
    dead_collector,
    hang,
    ddp,
    node_comes_and_goes,
    hidden_causes,
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--scene", action="append", choices=[it.__name__ for it in SCENES])
    given = parser.parse_args()
    scenes = [it for it in SCENES if not given.scene or it.__name__ in given.scene]
    chance, score = random.Random(given.seed), Score()
    while score.faults.total() < given.faults:
        for scene in scenes:
            known = len(score.problems)
            with fresh_cluster() as cluster:
                scene(cluster, score, chance)
                if len(score.problems) > known:
                    print(*(agent.output for agent in cluster.agents), sep="\n")
            print(f"{scene.__name__}: {score.faults.total()} faults so far", flush=True)
    kinds = Counter(problem.partition(":")[0] for problem in score.problems)
    print(f"\nFaults: {', '.join(f'{count} {kind}' for kind, count in score.faults.most_common())}")
    print(f"Causes right: {score.causes[True]} of {score.causes.total()}")
    print(f"Causes certain and wrong: {score.misled}")
    given = ", ".join(f"{count} {action}" for action, count in score.verdicts.most_common())
    print(f"Verdicts: {given}. Wrong `stop` or `exclude`: {kinds['verdict']}")
    if score.delays:
        print(f"Added to a restart by a folder in trouble: {spread(score.delays, 'ms', 1e3, 0)}")
    print(f"Jobs harmed: {kinds['harm']}. Records lost or dropped unsaid: {kinds['lost']}.")
    return bool(score.problems or score.causes[False] or score.misled)


if __name__ == "__main__":
    sys.exit(main())
