"""What has been told of a job. It lies in the profile folder, so that it outlasts a requeue."""

import contextlib
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from ft_profiling.system.replacing import replacing

BURST = 3
THEN_EVERY_S = 1800.0


@dataclass
class Ledger:
    messages: int = 0
    failures_until: float = 0.0  # those that began later are news
    stalls_until: float = 0.0
    actions: list[str] = field(default_factory=list)  # the verdicts that ends were told with
    spent_until: dict[str, float] = field(default_factory=dict)  # by the kind of message

    def allows(self, kind: str, now: float) -> bool:
        return self.spent_until.get(kind, 0.0) - now <= (BURST - 1) * THEN_EVERY_S

    def spend(self, kind: str, now: float) -> None:
        self.messages += 1
        self.spent_until[kind] = max(now, self.spent_until.get(kind, 0.0)) + THEN_EVERY_S


def read_ledger(path: Path) -> Ledger:
    return msgspec.json.decode(path.read_bytes(), type=Ledger)


def write_ledger(path: Path, ledger: Ledger) -> None:
    with contextlib.suppress(OSError), replacing(path) as file:
        file.write(msgspec.json.encode(ledger))
