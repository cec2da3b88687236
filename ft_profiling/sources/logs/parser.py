"""Hands each line of a log to the dialect that understands it, or to the tracebacks."""

from functools import lru_cache
from io import BufferedIOBase

from ft_profiling.model.errors import InputError
from ft_profiling.sources.logs import tracebacks, trainers
from ft_profiling.sources.logs.dialects import RULES, VITAL, failure_table, torchrun
from ft_profiling.sources.logs.dialects.rule import Rule
from ft_profiling.sources.logs.last_lines import Ends
from ft_profiling.sources.logs.lines import Line, blocks
from ft_profiling.sources.logs.log import Log
from ft_profiling.sources.logs.run import UNTIMED
from ft_profiling.sources.logs.scanner import Scanner
from ft_profiling.sources.logs.trainer_lines import TrainerLines
from ft_profiling.sources.logs.worker_errors import LoggedError

_MARKERS = {*(rule.marker.encode() for rule in RULES), *tracebacks.MARKERS, *failure_table.MARKERS}


class LogParser:
    def __init__(self, log: Log) -> None:
        self.understood = False  # whether any line was a dialect's
        self._log, self._tables = log, failure_table.FailureTables(log)
        self._trainers = TrainerLines(log)
        self.ends = Ends()

    def read(self, file: BufferedIOBase) -> None:
        log = self._log
        scanner = Scanner(_MARKERS, VITAL, trainers.MARKERS, self._read_line, self._passed)
        scanner.scan(self.ends.keep(blocks(file, log.name, log.warn)))
        if log.agents.backwards > 0:
            raise InputError(f"{log.name}: the newest lines come first; reverse it with tac")
        if scanner.dropped:
            log.warn(
                f"{log.name} is flooded with errors or warnings, so "
                f"{scanner.dropped / 1e6:,.0f} MB of it were passed over. "
                "An error among them may be missing; read the log in parts."
            )
        self._trainers.log_ends()
        torchrun.log_ends(log)
        if not log.run.over:
            self._read_last_lines()
        log.close()

    def _read_last_lines(self) -> None:
        log, run, errors = self._log, self._log.run, self._log.held.unspent
        since = max([*(it.seen_at for it in errors), *(it.others_then for it in log.runs[-2:])])
        lines = self.ends.last_lines(log.held.others - since)
        if signal := lines.stopped_by:
            log.cancelled(UNTIMED, signal)
        elif not errors and (said := lines.gave_up):
            self._gave_up(said[0], stopped=bool(said["stopped"]))
        elif total := lines.open_bar:
            stopped_early = any(it.said_done and it.last.total == total for it in run.trainings)
            run.seems = None if stopped_early else "cut"
        elif lines.stops_in_a_later_training:
            run.seems = "cut"
        elif (run.trainings or len(log.runs) == 1) and lines.finished:
            if not any(it.uncaught and it.index > run.outlived for it in errors):
                run.seems = "finished"
            elif lines.trains and not run.has_agents:
                log.next_run().seems = "finished"
        if errors and not any(it.uncaught for it in errors) and lines.trains:
            run.outlived = log.held.count

    def _gave_up(self, words: str, stopped: bool) -> None:
        if stopped:
            self._log.cancelled(UNTIMED).text = words
        else:
            self._log.held.new(Line("", None, None, None, "", words, False)).say(words)

    def _passed(self, lines: int) -> None:
        self._log.held.others += lines

    def _read_line(self, raw: bytes, markers: tuple[bytes, ...]) -> bool:
        log, line = self._log, self._log.prefixes.strip(raw)
        if line is None:
            return False
        of_a_step = self._trainers.read(line)
        for marker, pattern, handler in _rules(markers):
            found = marker in line.text and pattern.search(line.text)
            if found and handler(log, line, found) is not False:
                self.understood = True
                return True
        if self._tables.add(line) or torchrun.continues(log, line):
            self.understood = True
            return True
        if listed := tracebacks.listed_in(line):
            for printed in filter(None, map(log.tracebacks.add, listed)):
                printed.uncaught = False  # the script has it in hand, to print it so
            return True
        if line.text.endswith(tracebacks.HEADER):
            line = log.relabelled(line, len(line.text) - len(tracebacks.HEADER))
        if error := log.tracebacks.add(line):
            self._in_a_traceback(line, error)
        else:
            log.other_output(line, of_a_step)
        return error is not None

    def _in_a_traceback(self, line: Line, error: LoggedError) -> None:
        log = self._log
        if line.label in log.next_is_of:
            error.local_rank, error.uncaught = log.next_is_of.pop(line.label), True
        if not error.message or not log.tracebacks.completed(line):
            return
        if error.of_launcher:
            torchrun.raised(log, line, error)
        else:
            log.raised(error)


@lru_cache(maxsize=256)
def _rules(markers: tuple[bytes, ...]) -> list[Rule]:
    return [rule for rule in RULES if rule.marker.encode() in markers]
