"""What the hooks record of the agent itself. Each call only stamps and enqueues."""

import contextlib
import traceback

from ft_profiling.elastic.patching import guard, signal_of
from ft_profiling.events import signal_name
from ft_profiling.journal.records import FailureRecord, RendezvousCompleted, RendezvousStarted
from ft_profiling.live.recorder import Recorder
from ft_profiling.notices import describe_error


class Tracker:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self._in_rendezvous = False
        self._noted_error: int | None = None
        self._broken = False

    def guard(self) -> contextlib.AbstractContextManager[None]:
        return guard(self._does_not_fit)

    def _does_not_fit(self, error: Exception) -> None:
        if not self._broken:
            self._broken = True
            text = f"torchelastic is not as expected ({describe_error(error)}); the job goes on."
            self.recorder.warn(text)

    def rendezvous_started(self) -> None:
        if not self._in_rendezvous:
            self._in_rendezvous = True
            self.recorder.record(RendezvousStarted(self.recorder.now()))

    def rendezvous_completed(self, record: RendezvousCompleted) -> None:
        self._in_rendezvous = False
        self.recorder.record(record)

    def agent_raised(self, error: BaseException) -> None:
        if id(error) == self._noted_error or (isinstance(error, SystemExit) and not error.code):
            return
        self._noted_error = id(error)
        with self.guard():
            at = self.recorder.now()
            failure = FailureRecord(at, type="agent_error", at=at)
            if number := signal_of(error):
                failure.type, failure.signal = "interrupted", signal_name(number)
            else:
                failure.message = describe_error(error)
                failure.traceback = "".join(traceback.format_exception(error))
            self.recorder.record(failure)
