"""The vocabulary of records, shared by everything that writes or reads them."""

import enum
import signal

from ft_profiling.model.redaction import redact

MESSAGE_LIMIT = 2_000
TRACEBACK_LIMIT = 16_000
NAME_LIMIT = 200


class ProfilingEvent(enum.Enum):
    """The moments in a node's restart, in the order in which they happen."""

    FAILURE_DETECTED = "failure_detected"
    WORKER_TERMINATED = "worker_terminated"
    RENDEZVOUS_STARTED = "rendezvous_started"
    RENDEZVOUS_COMPLETED = "rendezvous_completed"
    WORKER_START_STARTED = "worker_start_started"
    WORKER_START_COMPLETED = "worker_start_completed"


def signal_name(number: int) -> str:
    try:
        return signal.Signals(number).name
    except ValueError:
        return f"SIG{number}"


def shorten(text: str, limit: int) -> str:
    """Cut from the middle: an error says most at its beginning and its end.

    Secrets are taken out first, since the part of one that a cut leaves cannot be recognised.
    """
    if len(text) <= limit:
        return text
    return _cut(redact(_cut(text, max(4 * limit, TRACEBACK_LIMIT))), limit)


def _cut(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    gap = " [... cut ...] "
    half = (limit - len(gap)) // 2
    return text[:half] + gap + text[-half:]
