"""Launchers that raise when the command that they ran fails, as accelerate does for one process."""

import re

from ft_profiling.sources.logs.dialects.rule import rules
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import Log
from ft_profiling.sources.logs.run import WorkerExit

_LAUNCHER = re.compile(
    r"(?:accelerate/commands|distributed|deepspeed/launcher)/launch\.py"
    r"|torchrun|torch\.distributed\.|deepspeed'"
)
_ENDING = r"(?:returned non-zero exit status (\d{1,3})|died with <Signals\.\w+: (\d{1,2})>)"


def _command_failed(log: Log, line: Line, found: re.Match[str]) -> bool:
    if not _LAUNCHER.search(log.tracebacks.frames(line) + line.text):
        return False  # a worker's own subprocess
    log.tracebacks.discard(line)
    if not log.run.has_agents:
        log.exited(WorkerExit(int(found[1]) if found[1] else -int(found[2])))
    return True


RULES = rules("CalledProcessError: ", {_ENDING: _command_failed})
