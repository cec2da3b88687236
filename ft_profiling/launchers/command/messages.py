"""What a host's monitor hears from tasks and their descendants. `t` is `time.monotonic()`."""

import ast

import msgspec
from msgspec import Struct


class Message(Struct, tag_field="k"):
    t: float
    pid: int


class TaskBegan(Message, tag="task"):
    began: float
    rank: int | None


class CommandStarted(Message, tag="command"):
    command: int


class TaskSignalled(Message, tag="signal"):
    number: int


class TaskExited(Message, tag="exited"):
    exit_code: int


class PythonStarted(Message, tag="python"):
    stem: str  # of its files
    parent: int  # the nearest Python above it, or else its task
    rank: int | None
    world_size: int | None
    local_size: int | None
    entrypoint: str | None
    invocation: int = 0  # a digest of its arguments and settings


class Spawned(Message, tag="spawned"):
    rank: int


class GroupCalled(Message, tag="group"):
    """Sent as init_process_group begins, and again once the process has `joined`."""

    rank: int | None
    world_size: int | None
    endpoint: str | None
    joined: bool = False


class Ended(Message, tag="reaped"):
    """From the process's parent, or from the monitor's thread that waited for its death."""

    exit_code: int | None


class TakenOver(Message, tag="taken_over"):
    """A torchelastic agent, or another `exec`, profiles the workers."""


_ANY = (
    TaskBegan
    | CommandStarted
    | TaskSignalled
    | TaskExited
    | PythonStarted
    | Spawned
    | GroupCalled
    | Ended
    | TakenOver
)


def decode(line: bytes) -> Message | None:
    """None for what another release may say."""
    try:
        message: Message = msgspec.convert(ast.literal_eval(line.decode()), _ANY)
    except (SyntaxError, ValueError):
        return None
    return message
