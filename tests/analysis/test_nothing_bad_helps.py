"""On seeded timelines: no fault and no pause raises goodput, and the shares always add up."""

import random
from dataclasses import dataclass, field

import pytest
from pytest import approx

from tests.replay import play


@dataclass
class Plan:
    """What happens after which step. A fault strikes once, and undoes all since the last save."""

    durations: list
    save_every: int
    numbered: bool
    trouble: dict = field(default_factory=dict)


class Journal:
    def __init__(self, plan):
        self.plan, self.now, self.records = plan, 0.0, []
        self.trouble, self.saved, self.step = dict(plan.trouble), 0, 0
        self.start()
        while self.step < len(plan.durations):
            self.train()
        self.write("end", outcome="succeeded")

    def write(self, kind, after=0.0, **fields):
        self.now += after
        self.records.append((self.now, kind, fields))

    def start(self):
        self.write("worker_start_completed", 1.0)
        self.step = self.resumed = self.saved
        if self.saved:
            self.write("load", 2.0, keys=[f"f{self.saved}"])

    def train(self):
        self.now += self.plan.durations[self.step]
        self.step += 1
        number = self.step - self.resumed * (not self.plan.numbered)
        counted = {"rank": 0, "source": "any", "numbered": self.plan.numbered}
        self.write("steps", numbers=[number], times=[self.now], **counted)
        if self.step % self.plan.save_every == 0:
            whole = {"completed": True, "for_torch": True, "keys": [f"f{self.step}"]}
            self.write("save", 1.5, start=self.now, by_lead=True, step=number, **whole)
            self.saved = self.step
        kind, seconds = self.trouble.pop(self.step, (None, 0.0))
        if kind == "side_work":
            self.write(kind, seconds, start=self.now, name="evaluation", ranks=[0])
        elif kind == "stall":
            self.now += seconds
        elif kind:
            self.fail(seconds, forgets=kind == "amnesia")

    def fail(self, seconds, forgets):
        self.write("failure", 0.1, type="exit", at=self.now + 0.1, rank=0, exit_code=1)
        self.write("failure_detected")
        self.write("worker_terminated", seconds)
        self.saved *= not forgets
        self.start()


def checked_goodput(plan):
    report = play(Journal(plan).records)
    seconds, job = report.goodput.seconds, report.job
    assert min(seconds.values()) >= 0
    assert sum(seconds.values()) == approx(job.wall_s, abs=1e-4)
    assert seconds["restart"] + seconds["redone"] + seconds["stalled"] == approx(
        job.lost_s, abs=1e-4
    )
    for kind, share in (("stall", "stalled"), ("side_work", "side_work")):
        listed = sum(it.seconds for it in report.slowdowns if it.kind == kind)
        assert listed == approx(seconds[share], abs=0.01)
    return (seconds["productive"] - report.goodput.maybe_redone_s) / job.wall_s


@pytest.mark.parametrize("seed", range(25))
def test_adding_trouble_never_raises_the_goodput_that_is_sure(seed):
    """A stall has to be longer than the steps' own spread explains, or nobody could tell."""
    chance = random.Random(seed)
    step_s, sigma = chance.choice([0.1, 1, 10]), chance.choice([0, 0.02, 0.1, 0.25])
    durations = [step_s * chance.lognormvariate(0, sigma) for _ in range(chance.randint(40, 200))]
    plan = Plan(durations, chance.choice([7, 25, 1000]), numbered=chance.random() < 0.5)
    before = checked_goodput(plan)
    for step in chance.sample(range(1, len(durations)), 6):
        kind = chance.choice(["stall", "side_work", "crash", "amnesia"])
        plan.trouble[step] = kind, max(1, step_s * chance.uniform(10, 50))
        after = checked_goodput(plan)
        assert after <= before, plan.trouble
        before = after
