"""A launcher of a user's own: launcher.py HOW... -- TRAINER_ARGS..."""

import itertools
import os
import subprocess
import sys
from pathlib import Path

import trainer
from torch.distributed import HashStore, PrefixStore
from torch.distributed.elastic import rendezvous
from torch.distributed.elastic.agent.server.api import WorkerSpec
from torch.distributed.elastic.agent.server.local_elastic_agent import LocalElasticAgent
from torch.distributed.elastic.multiprocessing import (
    DefaultLogsSpecs,
    SubprocessContext,
    start_processes,
)
from torch.distributed.launcher.api import LaunchConfig, elastic_launch

import ft_profiling


class OwnHandler(rendezvous.RendezvousHandler):
    rounds = 0

    def next_rendezvous(self):
        self.rounds += 1
        store = PrefixStore(str(self.rounds), HashStore())
        return rendezvous.RendezvousInfo(
            store, 0, 1, rendezvous.RendezvousStoreInfo("localhost", 1)
        )

    def get_backend(self):
        return "own"

    def get_run_id(self):
        return "own"

    def num_nodes_waiting(self):
        return 0

    def is_closed(self):
        return False

    def set_closed(self):
        pass

    def shutdown(self):
        return True


def run_own_agent(how, arguments):
    parameters = rendezvous.RendezvousParameters("c10d", "127.0.0.1:0", "own", 1, 1, "127.0.0.1")
    own = "own_handler" in how
    handler = OwnHandler() if own else rendezvous.registry.get_rendezvous_handler(parameters)
    program = (str(Path(trainer.__file__)), *arguments)
    spec = WorkerSpec("default", 2, handler, entrypoint=sys.executable, args=program)
    assert (
        not ft_profiling.instrument(LocalElasticAgent(spec, DefaultLogsSpecs())).run().is_failed()
    )


class AgentWithItsOwnRun(LocalElasticAgent):
    def run(self, role="default"):
        try:
            return self._invoke_run(role)
        finally:
            self._shutdown()


def run_subclass(how, arguments):
    program = (trainer.__file__, *arguments)
    spec = WorkerSpec("default", 2, OwnHandler(), entrypoint=sys.executable, args=program)
    assert not AgentWithItsOwnRun(spec, DefaultLogsSpecs()).run().is_failed()


def launch_agent(how, arguments):
    """Named like torch's function, and it meets as that does, but it makes no agent."""
    parameters = rendezvous.RendezvousParameters("c10d", "127.0.0.1:0", "own", 1, 1, "127.0.0.1")
    handler = rendezvous.registry.get_rendezvous_handler(parameters)
    start = start_with_popen if "popen" in how else start_with_torch
    for attempt in itertools.count():
        sizes = {"WORLD_SIZE": "2", "TORCHELASTIC_RESTART_COUNT": str(attempt)}
        if start((trainer.__file__, *arguments), [{**sizes, "RANK": str(n)} for n in range(2)]):
            break
    handler.shutdown()


def start_with_torch(words, variables):
    given = {"args": dict.fromkeys(range(2), words), "envs": dict(enumerate(variables))}
    context = start_processes("own", sys.executable, logs_specs=DefaultLogsSpecs(), **given)
    return not context.wait(period=0.1).is_failed()


def start_with_popen(words, variables):
    workers = [subprocess.Popen([sys.executable, *words], env=os.environ | it) for it in variables]
    if failed := workers[1].wait():
        workers[0].terminate()
    workers[0].wait()
    return not failed


def launch(how, arguments):
    config = LaunchConfig(
        1, 1, 2, rdzv_backend="c10d", rdzv_endpoint="127.0.0.1:0", local_addr="127.0.0.1"
    )
    config.monitor_interval = 0.1
    if "strange_context" in how:
        rename_what_the_hooks_read()
        elastic_launch(config, sys.executable)(trainer.__file__, *arguments)
        return
    config.start_method = how[-1]
    with ft_profiling.get_profiler().span("health_check"):
        pass
    elastic_launch(config, trainer.main)(*arguments)


def break_tickers():
    """The sampler fails once, and the watch for stalls every time."""
    from ft_profiling.monitor.progress import ProgressSampler
    from ft_profiling.monitor.stalls import StallDetector

    def fail_once(*_):
        ProgressSampler.sample = sample
        raise ValueError("once")

    def fail_always(*_):
        raise ValueError("always")

    sample, ProgressSampler.sample, StallDetector.tick = (
        ProgressSampler.sample,
        fail_once,
        fail_always,
    )


def rename_what_the_hooks_read():
    def hidden_from_us(context, name):
        if (
            name == "subprocess_handlers"
            and "ft_profiling" in sys._getframe(1).f_globals["__name__"]
        ):
            raise AttributeError(name)
        return object.__getattribute__(context, name)

    SubprocessContext.__getattribute__ = hidden_from_us


if __name__ == "__main__":
    split = sys.argv.index("--")
    how, arguments = sys.argv[1:split], sys.argv[split + 1 :]
    if "faulty_tickers" in how:
        break_tickers()
    if "install" in how:
        ft_profiling.install()
    ways = {"instrument": run_own_agent, "subclass": run_subclass, "no_agent": launch_agent}
    next((ways[word] for word in how if word in ways), launch)(how, arguments)
