"""The lines of NVRx's `ft_launcher`. Its messages are with torchrun's, in agent_messages.py."""

import re

from ft_profiling.sources.logs.dialects import torchrun
from ft_profiling.sources.logs.dialects.rule import rules
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import Log

_HEAD = (
    r"(\d{4})-(\d\d)-(\d\d) (\d\d):(\d\d):(\d\d,\d{3}) \[\w{1,9}\] \[(\S{1,200})\] "
    r"\[workload:\S{1,30} infra:\S{1,30}\] \S{1,100}:\d{1,6}(?: |$)"
)
_PID = re.compile(r"(?:The node '|Node: )\S{1,200}_(\d{1,9})_\d+['\s]", re.ASCII)
_UTC = re.compile(r" Time: (\S{10}) (\S{12}) UTC")


def _line(log: Log, line: Line, head: re.Match[str]) -> None:
    message = line.text[head.end() :]
    line = log.relabelled(line, head.start())
    at = log.reading(line, *head.group(2, 3, 4, 5), head[6].replace(",", "."))
    if at is None:
        return
    log.calendar.learn_year(at, int(head[1]))
    if utc := _UTC.search(message):
        log.calendar.learn_zone(at, f"{utc[1]}T{utc[2]}Z")
    agent = torchrun.hear(log, line, head[7], at, message)
    if agent and (found := _PID.search(message)):
        log.agents.has_pid(agent, int(found[1]))


RULES = rules("[workload:", {_HEAD: _line})
