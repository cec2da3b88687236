"""The memory that a worker shares with its agent, and the files beside it.

The slot is an array of doubles in a node-local file. The worker writes an entry and then the
count that announces it, so neither side needs a lock, and what it wrote outlives it.
Times are `time.monotonic()`, which all processes of a host share.
"""

import os

FOLDER_VARIABLE = "FT_PROFILING_WORKER_FOLDER"
OWNER_VARIABLE = "FT_PROFILING_WORKER_PID"
BELOW = "below-"  # then a pid: the owner is `ft-profile exec`, and any Python may be a worker
SCRATCH_PREFIX = "ft-profiling-scratch-"
INBOX = "inbox"  # where Pythons announce themselves to `exec`
BOOT = os.path.join(os.path.dirname(os.path.abspath(__file__)), "boot")

# Files are named RANK-PID, and then:
NOTES = ".notes"  # the only one that every attached Python has
SLOT, REQUESTS, REPLY, HANDLED, ALIVE = ".slot", ".requests", ".reply-", ".handled", ".alive"

PLACES, PLACES_SO_FAR = ".places", ".places-so-far"

LAYOUT_ID = 20275.0
(
    LAYOUT,
    STEPS,  # how many entries the ring of steps has had
    FIRST_INDEX,  # the entry with which the present way of counting began
    FIRST_AT,
    FIRST_NUMBER,
    SOURCE,
    EVENTS,  # how many entries the ring of events has had
    NOTE_COUNT,
    LISTENS,  # it has a thread that answers requests
    TRAINING_THREAD,
    PHASE_LENGTH,
    PHASE_SINCE,
    SAVING_SINCE,
    PARTS,  # how many parts of initialization have begun
    EVALUATING_SINCE,
    COLLECTED_S,  # all the time that the garbage collector has taken
    RECOUNTED_AFTER,  # the step after which another optimizer's steps were counted
    SPLITS,  # how many entries the ring of splits has had
    STAGE,  # its pipeline stage from 1, or UNKNOWN_STAGE if it only sends and receives
    ON_ACCELERATOR,
    ON_DEVICE,  # its steps are timed by CUDA events
    RESUMED_AT,  # the optimizer's own count of steps before the first that we counted
    SKIPPED,  # how many of the latest steps a gradient scaler has skipped
    EVALUATION_IS_TOLD,  # by the trainer
) = range(24)
UNKNOWN_STAGE = -1.0
BY_OPTIMIZER, BY_SCRIPT, BY_NEXT_OPTIMIZER = 1.0, 2.0, 3.0
BY_TRAINER, BY_TRAINERS_COUNT = 4.0, 5.0  # its own numbers, or ones that begin anew in each attempt

# An event is its kind, start, end, step number, size, contents and length of text, then the text.
(
    SAVED,
    SAVED_FOR_TORCH,  # in a format that cannot be loaded without our seeing it
    SAVE_CUT,
    SAVE_BEGUN,  # in the background
    BLOCKED_BY_SAVE,  # with nothing made whole: staging an async save, or waiting for one
    LOADED,
    SIDE_WORK,
    USUAL_SIDE_WORK,  # the step before had it too
    PATH,  # a piece of the path that the next saves are about; its size is where it begins
    LONG_STEP,  # its size is the microseconds for which the training thread computed
    GONE,  # from where it was saved
    SPARE,  # the path so far is that of another whole copy of the next save, or of an older one
    VACATED,  # the path of an earlier save, which has since been renamed or deleted
    PART,  # the path so far is that of one of the next save's files
) = range(14)
EVENT_FIELDS, EVENT_CELLS, TEXT_BYTES = 7, 23, 128
KEY_LENGTH = 13
# Added to a save's contents: if it is guessed to be a checkpoint, for NaN, and for each network.
GUESSED, DIVERGED, NETWORK = 4, 8, 16
EVALUATION, EVAL_MODE = "evaluation", "eval mode"  # as a trainer says, and as we only see it

PHASE_OFFSET = 24 * 8
STEP_RING, STEP_CAPACITY = 40, 4096  # time, number
EVENT_RING, EVENT_CAPACITY = STEP_RING + 2 * STEP_CAPACITY, 1024
# A split is a step's number and end, and its seconds: in all, for data, for garbage, for peers.
SPLIT_RING, SPLIT_CELLS, SPLIT_CAPACITY = EVENT_RING + EVENT_CELLS * EVENT_CAPACITY, 6, 256
SIZE = 8 * (SPLIT_RING + SPLIT_CELLS * SPLIT_CAPACITY)

# The step after step n is split if `n * LOT % 1` is small. All ranks so draw the same steps, and
# the golden ratio keeps the draw from falling in with anything that a script does periodically.
LOT = 0.6180339887498949


def worker_variables(
    folder: str, probed_path: str | None, below: int | None = None
) -> dict[str, str]:
    """What makes the next Python a worker, or any that is `below` a pid a possible one.

    Given its PYTHONPATH, it also gets the probe.
    """
    variables = {FOLDER_VARIABLE: folder, OWNER_VARIABLE: f"{BELOW}{below}" if below else ""}
    if probed_path is not None:
        entries = probed_path.split(os.pathsep) if probed_path else []
        if not entries:
            variables["FT_PROFILING_WORKER_HAD_NO_PATH"] = "1"
        variables["PYTHONPATH"] = os.pathsep.join([BOOT, *(it for it in entries if it != BOOT)])
    return variables
