"""However busy a job is, its journal grows slowly."""

import pytest

from ft_profiling.journal.writer import as_lines
from ft_profiling.monitor.event_logs import SaveLog, SideWorkLog
from ft_profiling.monitor.probed_process import Event
from ft_profiling.recording.step_log import StepLog
from ft_profiling.worker import slot

KEYS = "".join(f"p{index:012}" for index in range(6))


@pytest.mark.parametrize("step_s", [1.0, 3.9, 9.0])
def test_a_day_with_saves_and_side_work_in_each_step_stays_within_its_part_of_the_bound(step_s):
    written = []
    steps, saves, side = StepLog(written.append), [SaveLog(True), SaveLog(False)], SideWorkLog()
    at, number = 1_800_000_000.123456, 10**8
    while at < 1_800_086_400:
        at, number = at + step_s * (1 if number % 9 else 3) + 1e-6, number + 1
        evaluation = Event(at, at - 0.1, slot.SIDE_WORK, text="evaluation")
        for rank in range(8):
            side.add(evaluation, rank)
        side.end_step(long=False)
        taken = list(side.take(at, everything=False))
        steps.add(number, at, both_ends=bool(taken), busy_s=0.123456)
        saved = Event(at + 0.1, at, slot.SAVED_FOR_TORCH, number, 10**11, KEYS, "/long/path" * 10)
        for rank in range(8):
            saves[bool(rank)].add(saved, number, 16_000 + rank)
        for log in saves:
            if save := log.take(everything=False):
                steps.keep_latest()
                taken.append(save)
        written += taken
        steps.flush(everything=False)

    assert len(as_lines(written)) < 2_000_000  # the rest is for stalls and collections
