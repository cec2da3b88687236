"""Reading other threads' frames leaves the garbage collector as it was."""

import gc
import os
import threading

from ft_profiling.worker.frames import of_all_threads


def test_a_child_that_is_forked_during_a_read_collects_and_can_read():
    usual, reading, forked = gc.get_threshold(), threading.Event(), threading.Event()
    reader = threading.Thread(target=of_all_threads, args=[lambda: (reading.set(), forked.wait())])
    reader.start()
    reading.wait()
    if (child := os.fork()) == 0:
        of_all_threads(dict)
        os._exit(gc.get_threshold() != usual)
    forked.set()
    reader.join()

    assert (os.waitpid(child, 0)[1], gc.get_threshold()) == (0, usual)
