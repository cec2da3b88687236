"""An error as text, made without an import: the script may have a `token.py` of its own."""

from __future__ import annotations

import sys

from ft_profiling.model.secret_variables import hide, secret_values
from ft_profiling.system.guard import frames_of

_MOST_FRAMES = 60
# Far more than the agent keeps, which cuts a text only once it has redacted it.
_MOST_TEXT = 64_000


def headline(error: BaseException) -> str:
    """Raises what the error's `__str__` raises."""
    text = str(error)
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def places_of(error: BaseException) -> str:
    """Without source lines, which would have to be read from the disk."""
    lines = [
        f'  File "{frame.f_code.co_filename}", line {line}, in {frame.f_code.co_name}\n'
        for frame, line in frames_of(error)
    ]
    return "".join(["Traceback (most recent call last):\n", *lines[-_MOST_FRAMES:]])


def message_of(error: BaseException) -> str:
    return to_pass_on(headline(error))


def in_full(error: BaseException) -> str:
    """As Python prints it, if the script has imported `traceback`, as torch does."""
    if format_exception := getattr(sys.modules.get("traceback"), "format_exception", None):
        return to_pass_on("".join(format_exception(type(error), error, error.__traceback__)))
    chain = [error]
    while (earlier := _earlier(chain[-1])) and earlier not in chain:
        chain.append(earlier)
    parts = (f"{places_of(link)}{headline(link)}\n" for link in reversed(chain))
    return to_pass_on("\nThat led to this exception:\n\n".join(parts))


def _earlier(error: BaseException) -> BaseException | None:
    return error.__cause__ if error.__suppress_context__ else error.__context__


def identity(error: BaseException | None) -> tuple[int, type]:
    """Holding the error would keep its frames' tensors alive."""
    return id(error), type(error)


def to_pass_on(text: str) -> str:
    """The agent does not know the variables that the script has set."""
    if len(text) > _MOST_TEXT:
        text = f"{text[: _MOST_TEXT // 2]} {text[-_MOST_TEXT // 2 :]}"
    return hide(text, secret_values())
