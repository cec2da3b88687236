"""The sidecar process itself, and the messages that it exchanges with its owner."""

import contextlib
import os
import pickle
import socket
import struct
import sys
import threading
import traceback
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import Any, TypeVar

Result = TypeVar("Result")

_HEADER = struct.Struct("=QQ")  # the task's number, and the length of what follows


def send(connection: socket.socket, number: int, body: bytes) -> None:
    connection.sendall(_HEADER.pack(number, len(body)) + body, socket.MSG_NOSIGNAL)


def receive(connection: socket.socket) -> tuple[int, bytearray] | None:
    """None once the other side has gone."""
    try:
        number, length = _HEADER.unpack(_read(connection, _HEADER.size))
        return number, _read(connection, length)
    except (OSError, EOFError):
        return None


def _read(connection: socket.socket, length: int) -> bytearray:
    read = bytearray()
    while len(read) < length:
        if not (piece := connection.recv(length - len(read))):
            raise EOFError
        read += piece
    return read


def in_thread(function: Callable[..., Result], *arguments: Any) -> "Future[Result]":
    """Unlike a ThreadPoolExecutor's, this thread is not awaited at exit."""
    future: Future[Result] = Future()

    def run() -> None:
        try:
            result = function(*arguments)
        except Exception as error:
            future.set_exception(error)
        else:
            future.set_result(result)

    threading.Thread(target=run, name="ft_profiling-task", daemon=True).start()
    return future


def serve(linger_s: float) -> None:
    connection, sending = socket.socket(fileno=0), threading.Lock()

    def answer(number: int, task: bytearray) -> None:
        body = _perform(task)
        with sending, contextlib.suppress(OSError):
            send(connection, number, body)

    running: list[Future[None]] = []
    pool = ThreadPoolExecutor(sys.maxsize)  # a task that hangs must not hold up the next
    while message := receive(connection):
        running = [*(task for task in running if not task.done()), pool.submit(answer, *message)]
    wait(running, linger_s)
    os._exit(0)


def _perform(task: bytearray) -> bytes:
    try:
        function, arguments = pickle.loads(task)
        return pickle.dumps((function(*arguments), None, ""))
    except Exception as error:
        where = traceback.format_exc()  # which pickle leaves out
        with contextlib.suppress(Exception):
            return pickle.dumps((None, error, where))
        return pickle.dumps((None, RuntimeError(type(error).__name__), where))
