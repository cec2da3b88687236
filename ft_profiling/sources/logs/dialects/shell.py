"""What a shell, Python, argparse, Hydra or the script itself says of a process's end."""

import re

from ft_profiling.sources.logs.dialects.rule import Handler, rules
from ft_profiling.sources.logs.lines import Line
from ft_profiling.sources.logs.log import Log
from ft_profiling.sources.logs.run import WorkerExit
from ft_profiling.sources.logs.worker_errors import LoggedError, exception_in

SIGNALS = {
    "Hangup": 1,
    "Interrupt": 2,
    "Illegal instruction": 4,
    "Aborted": 6,
    "Bus error": 7,
    "Floating point exception": 8,
    "Killed": 9,
    "Segmentation fault": 11,
    "Terminated": 15,
}
_FATAL = "Illegal instruction|Aborted|Bus error|Floating point exception|Killed|Segmentation fault"
_ALONE = r"(?:^|%\|.{0,2000}\] *)"  # but for the bar that the process left unfinished
_ARGPARSE = (
    r"[\w.-]{1,200}(?: \w{1,40})?: error: (?:unrecognized arguments|argument |ambiguous option"
    r"|the following arguments are required|one of the arguments).*"
)
_LAUNCHER = re.compile(
    r"\b(?:torchrun|torch\.distributed\.\w+|deepspeed|accelerate|ft_launcher)(?= )"
)
_NO_MODULE = r"python[\d.]{0,8}: (?:No module named|Error while finding module).*"
_NOT_FINITE = r"(?i)\bloss is -?(?:nan|inf)\W{1,3}stopping training"


def _exits_with(exit_code: int, fatal: bool) -> Handler:
    def handler(log: Log, line: Line, found: re.Match[str]) -> None:
        error = log.held.new(line)
        error.say(found[0])
        error.type, error.exit_code, error.uncaught = "exit", exit_code, fatal
        log.raised(error)

    return handler


def _diverged(log: Log, line: Line, found: re.Match[str]) -> object:
    """The scripts that descend from DETR's print this, and exit without a traceback."""
    if line.text.startswith("    ") or exception_in(line.text):
        return False
    return _exits_with(1, fatal=True)(log, line, found)


def _printed(log: Log, line: Line, found: re.Match[str]) -> bool:
    """Note an error that a script caught. It explains only an exit that follows it."""
    if not (log.run.over or log.tracebacks.frames(line) or exception_in(line.text)):
        error = log.held.new(line)
        error.say(found[0])
        error.type = "exit"
    return False


def _hydra_gave_up(log: Log, line: Line, found: re.Match[str]) -> None:
    """Hydra leaves out the outermost frames, which would show that nothing caught the error."""
    log.tracebacks.reaches_the_top(line)


def _killed(log: Log, line: Line, found: re.Match[str]) -> None:
    # After a launcher's own words, this is only how it stopped the rest.
    if not log.run.over:
        death = WorkerExit(-SIGNALS[found[1]])
        if launcher := _LAUNCHER.search(line.text, found.end()):
            said = f"The shell says that {launcher[0]} itself died."
            death.error = LoggedError(message=said, type="signal")
        log.exited(death)


RULES = [
    *rules(": error: ", {f"^{_ARGPARSE}": _exits_with(2, fatal=True)}),
    *rules("can't open file", {r"can't open file '.*": _exits_with(2, fatal=True)}),
    *rules(
        ": line ",
        {
            rf": line \d+: +\d+ ({_FATAL})": _killed,
            r"\S{1,200}: command not found$": _exits_with(127, fatal=False),
        },
    ),
    *rules("No module named", {_NO_MODULE: _exits_with(1, fatal=True)}),
    *rules("HYDRA_FULL_ERROR", {r"^Set the environment variable HYDRA_FULL": _hydra_gave_up}),
    *rules("CUDA out of memory", {r"CUDA out of memory\. Tried.*": _printed}),
    *rules("topping training", {_NOT_FINITE: _diverged}),
    *rules("(core dumped)", {rf"{_ALONE}({_FATAL}) \(core dumped\)$": _killed}),
    *rules("Killed", {rf"{_ALONE}(Killed)$": _killed}),
]
