"""What the rules of advice look at."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from ft_profiling.analysis.time.goodput import TimeBreakdown
from ft_profiling.analysis.time.rounds import Round
from ft_profiling.analysis.timeline.jobs import JobHistory
from ft_profiling.model.launchers import Launcher
from ft_profiling.model.report import Cause, Cycle, Report

WORTH_SAYING_S = 1.0

# The seconds that the job would have saved, if that is known, and what to do.
Suggestion = tuple[float | None, str] | None


@dataclass(frozen=True)
class JobFacts:
    report: Report
    job: JobHistory
    rounds: Sequence[Round]  # by cycle index
    breakdown: TimeBreakdown

    @property
    def settings(self) -> Mapping[str, Any]:
        return self.job.launches[-1].nodes[0].settings

    @property
    def launcher(self) -> Launcher:
        return self.job.launches[-1].launcher

    @property
    def for_a_fresh_store(self) -> str:
        if self.settings.get("backend") == "static":
            return "Use --rdzv-backend c10d with TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1."
        return "Set TORCH_DISABLE_SHARE_RDZV_TCP_STORE=1."

    def to_leave_out(self, hosts: str) -> str:
        """The end of a sentence, in the words of this job's scheduler if that is known."""
        nodes = self.job.launches[-1].nodes
        if any(node.pod for node in nodes):
            return f": kubectl cordon {hosts.replace(',', ' ')}"
        in_slurm = any(node.scheduler_job for node in nodes)
        return f": sbatch --exclude={hosts}" + ", or kubectl cordon" * (not in_slurm)

    @property
    def restarts(self) -> list[Cycle]:
        return [cycle for cycle in self.report.cycles if cycle.kind == "restart"]

    @property
    def failures(self) -> list[tuple[Cycle, Cause]]:
        return [(c, c.cause) for c in self.report.cycles if c.cause and c.cause.is_failure]
