"""What the hooks call on the agent's thread. Each call only stamps and enqueues."""

import contextlib
import traceback
from collections.abc import Callable
from typing import Any

from ft_profiling.elastic.patching import guard, signal_of
from ft_profiling.events import signal_name
from ft_profiling.live.calls import failure_record
from ft_profiling.live.recorder import Recorder
from ft_profiling.notices import describe_error
from ft_profiling.watch.capture_desk import CaptureDesk
from ft_profiling.watch.crew import Crew


class Tracker:
    def __init__(self, recorder: Recorder) -> None:
        self.recorder = recorder
        self.crew = Crew(recorder)
        CaptureDesk(recorder, self.crew)
        self._in_rendezvous = False
        self._noted_error: int | None = None
        self._broken = False
        self._outcome = "unknown"

    def guard(self) -> contextlib.AbstractContextManager[None]:
        return guard(self._does_not_fit)

    def _does_not_fit(self, error: Exception) -> None:
        if not self._broken:
            self._broken = True
            text = f"torchelastic is not as expected ({describe_error(error)}); the job goes on."
            self.recorder.submit(lambda recorder, at: recorder.warn(text))

    def later(self, work: Callable[..., None], *arguments: Any) -> None:
        """Have `work(now, *arguments)` called on the recorder's thread."""
        self.recorder.submit(lambda recorder, at: work(at, *arguments))

    def record(self, kind: str, **facts: Any) -> None:
        known = {name: value for name, value in facts.items() if value is not None}
        if self.recorder.enabled:
            self.later(lambda at: self.recorder.write({"t": at, "k": kind, **known}))

    def record_failure(self, **facts: Any) -> None:
        self.later(lambda at: self.recorder.write(failure_record(at, **facts)))

    def rendezvous_started(self) -> None:
        if not self._in_rendezvous:
            self._in_rendezvous = True
            self.record("rendezvous_started")

    def rendezvous_completed(self, **facts: Any) -> None:
        self._in_rendezvous = False
        self.record("rendezvous_completed", **facts)

    def agent_raised(self, error: BaseException) -> None:
        if id(error) == self._noted_error or (isinstance(error, SystemExit) and not error.code):
            return
        self._noted_error = id(error)
        with self.guard():
            at = self.recorder.now()
            if number := signal_of(error):
                self.record_failure(type="interrupted", at=at, signal=signal_name(number))
                return
            frames = "".join(traceback.format_exception(error))
            self.record_failure(
                type="agent_error", at=at, message=describe_error(error), traceback=frames
            )

    def end(self, outcome: str) -> None:
        self._outcome = outcome
        self.recorder.submit(Recorder.end, outcome)

    def close(self) -> None:
        self.recorder.close(self._outcome)

    def abandon(self) -> None:
        self.recorder.close("unknown", summary=False)
