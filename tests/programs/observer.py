"""Writes down what a command can tell of its surroundings, and each signal that it gets.

    observer.py LOG

It ends with 7 once the file LOG.stop exists. Signals go to a pipe, which merges no two of them.
"""

import os
import select
import signal
import sys

log = open(sys.argv[1], "a", buffering=1)  # noqa: SIM115
reading, writing = os.pipe2(os.O_NONBLOCK)
signal.set_wakeup_fd(writing)
for name in ("SIGUSR1", "SIGUSR2", "SIGTERM", "SIGINT", "SIGHUP", "SIGWINCH"):
    signal.signal(getattr(signal, name), lambda number, frame: None)
if os.isatty(0):
    print("foreground", os.tcgetpgrp(0) == os.getpgrp(), file=log)
print("ready", os.getpid(), file=log)
while not os.path.exists(sys.argv[1] + ".stop"):
    if select.select([reading], [], [], 0.02)[0]:
        for number in os.read(reading, 100):
            print(signal.Signals(number).name, file=log)
sys.exit(7)
