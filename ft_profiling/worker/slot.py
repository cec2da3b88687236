"""The memory that a worker shares with its agent, and the files beside it.

The slot is an array of doubles in a node-local file. The worker writes an entry and then the
count that announces it, so neither side needs a lock, and what it wrote outlives it.
Times are `time.monotonic()`, which all processes of a host share.
"""

import os

FOLDER_VARIABLE = "FT_PROFILING_WORKER_FOLDER"
OWNER_VARIABLE = "FT_PROFILING_WORKER_PID"
_BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")

# Files are named RANK-PID, and then:
SLOT, NOTES, REQUESTS, DUMP, REPLY = ".slot", ".notes", ".requests", ".dump", ".reply-"

LAYOUT_ID = 20261.0
(
    LAYOUT,
    ATTACHED_AT,
    STEPS,  # how many entries the ring of steps has had
    FIRST_INDEX,  # the entry with which the present way of counting began
    FIRST_AT,
    FIRST_NUMBER,
    SOURCE,
    SAVES,
    NOTE_COUNT,
    LEAVING_AT,
    LISTENER,  # the id of the thread that answers requests
    DUMPS_ON_SIGNAL,
    PHASE_LENGTH,
    SAVING_SINCE,
    PARTS,  # how many parts of initialization have begun
    EXEC_AT,  # set from a call of exec until the probe starts again
) = range(16)
BY_OPTIMIZER, BY_SCRIPT = 1.0, 2.0

PHASE_OFFSET, PHASE_BYTES = 16 * 8, 128
STEP_RING, STEP_CAPACITY = 32, 4096  # time, number
SAVE_RING, SAVE_CAPACITY = STEP_RING + 2 * STEP_CAPACITY, 1024  # start, end, completed
SIZE = 8 * (SAVE_RING + 3 * SAVE_CAPACITY)


def worker_variables(folder: str, probed_path: str | None) -> dict[str, str]:
    """What makes the next Python a worker. Given its PYTHONPATH, it also gets the probe."""
    variables = {FOLDER_VARIABLE: folder, OWNER_VARIABLE: ""}
    if probed_path is not None:
        variables["PYTHONPATH"] = _BOOT + os.pathsep + probed_path if probed_path else _BOOT
    return variables
