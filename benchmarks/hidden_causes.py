"""The scenes of `make chaos` in which the loudest failure is not the cause."""

import os
import signal
import socket
import time
from functools import partial

from benchmarks.figures import fresh_cluster
from ft_profiling import load
from tests.cluster import PROGRAMS, wait_until

AT_A_TIME = 3


def start(cluster, scene, ranks, **env):
    program = PROGRAMS / "culprits.py", cluster.state, *scene.split()
    return cluster.start(*program, workers=ranks, restarts=0, **env)


def until_it_hangs(cluster):
    wait_until(lambda: any(cluster.state.glob("fault-*")))
    cluster.wait_for_report(lambda it: it.cycles[-1].cause and it.cycles[-1].length_s > 7)


def ends_by_itself(scene, kind, cluster, chance):
    culprit = chance.randrange(2)
    start(cluster, f"{scene} {culprit}", 2, TIMEOUT_S=6).wait()
    return cluster.report(), kind, [culprit]


def caught(cluster, chance):
    tell = chance.choice(["print", "log", "traceback"])
    leave = chance.choice(["sys.exit", "os._exit", "raise", "destroy"])
    seen = tell != "print" or leave.endswith("exit")
    return ends_by_itself(
        f"caught {tell} {leave}", "exception" if seen else "exit", cluster, chance
    )


def is_ended(scene, ranks, count, cluster, chance):
    culprits = sorted(chance.sample(range(ranks), count))
    agent = start(cluster, " ".join([scene, *map(str, culprits)]), ranks)
    until_it_hangs(cluster)
    how = chance.choice(["cancelled", "a waiting rank killed", "all killed"])
    if how == "cancelled" and "stop" not in scene:  # a stopped process would outlast SIGTERM
        agent.process.terminate()
    elif how == "a waiting rank killed" and "stop" not in scene:
        waiting = chance.choice([rank for rank in range(ranks) if rank not in culprits])
        os.kill(int((cluster.state / f"pid-{waiting}").read_text()), signal.SIGKILL)
    else:
        agent.kill_with_workers()
    agent.wait()
    return cluster.report(), "hang", culprits


def dumps_alone(cluster, chance):
    culprit = chance.randrange(4)
    start(cluster, f"dumping {culprit}", 4)
    until_it_hangs(cluster)
    cluster.release("dump")
    wait_until(lambda: len(list((cluster.state / "dumps").iterdir())) == 4)
    return load(cluster.state / "dumps"), "hang", [culprit]


def node_set_down(cluster, chance):
    """Both agents get SIGTERM, and only Slurm's log says why."""
    program = cluster.trainer("--until=stop", "--annotate")
    agents = [cluster.node(name, *program, SLURM_JOB_ID=7) for name in "AB"]
    cluster.wait_for_training(2)
    down, now = chance.choice("AB"), time.strftime("%Y-%m-%dT%H:%M:%S")
    (log := cluster.root / "slurm-7.out").write_text(
        f"srun: error: Node failure on {down}\n"
        f"slurmstepd: error: *** JOB 7 ON A CANCELLED AT {now} DUE TO NODE FAILURE ***\n"
    )
    for agent in agents:
        agent.process.terminate()
    for agent in agents:
        agent.wait()
    return load(cluster.profile, log), "node_lost", down


CASES = {
    "a 2x2 mesh": partial(is_ended, "mesh", 4, 1),
    "two culprits": partial(is_ended, "data_parallel read_shard", 4, 2),
    "a pipeline": partial(is_ended, "pipeline", 3, 1),
    "a barrier of one rank": partial(is_ended, "lone_barrier", 3, 1),
    "the GIL held": partial(is_ended, "data_parallel hold_the_gil", 2, 1),
    "a stopped process": partial(is_ended, "data_parallel stop_itself", 2, 1),
    "a watchdog's abort": partial(ends_by_itself, "watchdog later", "hang"),
    "an abort before the first step": partial(ends_by_itself, "watchdog at_first", "hang"),
    "a rank that never joins": partial(ends_by_itself, "never_joins", "hang"),
    "blocked in finally": partial(ends_by_itself, "blocked_in_finally", "exception"),
    "a barrier in finally": partial(ends_by_itself, "barrier_in_finally", "exception"),
    "an error that is caught": caught,
    "an error that is survived": partial(ends_by_itself, "carries_on", "exit"),
    "dumps alone": dumps_alone,
    "a node set down": node_set_down,
}


def hidden_causes(_, score, chance):
    """A few at a time, until each has had its turn."""
    for _ in range(AT_A_TIME):
        score.untried = score.untried or chance.sample(list(CASES), len(CASES))
        name = score.untried.pop()
        with fresh_cluster() as cluster:
            report, kind, who = CASES[name](cluster, chance)
        cause = report.cycles[-1].cause
        right = cause is not None and cause.type == kind and who in (cause.ranks, cause.node)
        score.faults["hidden cause"] += 1
        score.causes[right] += 1
        score.misled += not right and cause is not None and cause.certain
        score.check(right, "wrong", f"{name}: {cause} for {kind} on {who}")
        # A node that Slurm reports as failed is the one to leave out. Here all share a host.
        score.judge_verdict(report, broken=[socket.gethostname()] * (kind == "node_lost"))
        print(f"  {name}: {'certain' if cause and cause.certain else 'not certain'}", flush=True)
