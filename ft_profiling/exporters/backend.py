"""What every back end offers, and how one is opened."""

import contextlib
import importlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Protocol

from ft_profiling.exporters import LIBRARIES
from ft_profiling.exporters.telemetry import Batch
from ft_profiling.journal.writer import file_name_part


class ExportError(Exception):
    """The message is ours. A library's own can quote a header or a URL's password."""


class SwitchedOff(ExportError):
    """The user's settings say to send nothing, which a running job need not be told."""


class Backend(Protocol):
    def send(self, batch: Batch) -> None:
        """Returns once the batch has been accepted. Raises ExportError."""

    def close(self) -> None:
        """May come from another thread, to cut a `send` short."""


def open_backend(name: str, folder: Path, owner: str, warn: Callable[[str], None]) -> Backend:
    """A back end that writes a file does so in `folder`, and names it after `owner`."""
    with explained(name):
        module = importlib.import_module(f"ft_profiling.exporters.{name}")
        backend: Backend = module.open_backend(folder / file_name_part(owner), warn)
        return backend


@contextlib.contextmanager
def explained(name: str) -> Iterator[None]:
    """Whatever a library raises becomes an ExportError."""
    try:
        yield
    except ExportError:
        raise
    except ImportError as error:
        raise ExportError(
            f"The {name} back end cannot import {error.name or 'its library'}. "
            f"Install it with: pip install {' '.join(LIBRARIES[name]) or error.name}"
        ) from None
    except Exception as error:
        reason = error.strerror if isinstance(error, OSError) else None
        raise ExportError(
            f"The {name} back end failed: {reason or type(error).__name__}."
        ) from error
