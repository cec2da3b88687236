"""Tells where the summary is to be had, while a job that may soon be killed still has a log."""

from ft_profiling.recording.recording import Observer, Recording
from ft_profiling.render.words import plain

_PATIENCE_S = 2.0


class SlowStopWatch(Observer):
    """Group rank 0 speaks for the job."""

    def __init__(self, recording: Recording) -> None:
        self._recording = recording
        self._said = False

    def tick(self, now: float) -> None:
        node = self._recording.node
        if self._said or node.group_rank or not node.attempts:
            return
        asked = next((it for it in node.attempts[-1].failures if it.type == "interrupted"), None)
        if asked and asked.signal and now - asked.at > _PATIENCE_S:
            self._said = True
            self._recording.say(
                f"The job got {asked.signal}, and has not ended yet. If it is killed before it "
                "logs its summary, this prints it, with where to resume: "
                f"ft-profile report {plain(str(self._recording.settings.directory))}"
            )
