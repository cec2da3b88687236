"""One error has one category, however it ends its rank and whichever line of it tells."""

import pytest

from ft_profiling.analysis.signatures import STALE_KEYS, blames_a_peer, category_of
from ft_profiling.model.history import Failure

NCCL = "DistBackendError: NCCL error in: NCCLUtils.cpp:77, {}, NCCL version 2.27.5"
SYSTEM = NCCL.format("unhandled system error")
CUDA = NCCL.format("unhandled cuda error")
REMOTE = NCCL.format("remote process exited or there was a network error")
ABORTED = "socketStartConnect: Connect to 10.0.0.1<4> failed : Software caused connection abort"
REFUSED = "connect to 10.0.0.1<4> returned Connection refused, exceeded error retry count (35)"


def raised(message, detail=""):
    return Failure("exception", 0, message=message, traceback=f"{message}\nLast error:\n{detail}")


@pytest.mark.parametrize(
    ("message", "detail", "category"),
    [
        (CUDA, "Cuda failure 2 'out of memory'", "out_of_memory"),
        (CUDA, "Cuda failure 999 'unknown error'", "crash"),
        (SYSTEM, "Error while creating shared memory segment /dev/shm/nccl-a", "out_of_memory"),
        (SYSTEM, "Error: failed to extend /dev/shm/nccl-a to 9637892 bytes", "out_of_memory"),
        (SYSTEM, "Call to ibv_reg_mr failed", "network"),
        (SYSTEM, ABORTED, "network"),
        (REMOTE, REFUSED, "network"),
        (REMOTE, "", "peer_lost"),
        (NCCL.format("internal error"), "", "crash"),
        ("RuntimeError: NCCL communicator was aborted on rank 5", "", "peer_lost"),
        ("CUDA error: Invalid access of peer GPU memory over nvlink or a hardware", "", "hardware"),
        ("RuntimeError: CUDA error: a kind that is yet to come", "", "crash"),
        ("RuntimeError: DataLoader worker (pid 5) is killed by signal: Killed.", "", "crash"),
        ("OSError: [Errno 28] No space left on device: '/dev/shm/a'", "", "out_of_memory"),
    ],
)
def test_an_exception_and_an_abort_have_one_category(message, detail, category):
    abort = Failure("signal", 0, signal="SIGABRT", message=f"{message}\n{detail}")
    assert category_of(raised(message, detail)) == category_of(abort) == category


@pytest.mark.parametrize(
    ("message", "category"),
    [
        ("RuntimeError: Expected tensor of type Long; but got Float instead", "user_code"),
        ("RuntimeError: cannot reshape tensor of 0 elements into shape [2, 0]", "user_code"),
        ("RuntimeError: Unable to load the op due to ninja not being installed.", "user_code"),
        ("RuntimeError: start (0) + length (9) exceeds dimension size (4).", "user_code"),
        ("RuntimeError: the parallel size (1) is not divisible by 2", "user_code"),
        ("OSError: [Errno 122] Can't write data", "storage"),
        ("ConnectionError: Couldn't reach the hub", "network"),
        ("ActorDiedError: The actor died unexpectedly before finishing this task.", "crash"),
        ("RuntimeError: something that the script found", None),
    ],
)
def test_the_category_of_an_exception(message, category):
    assert category_of(raised(message)) == category


def test_an_error_that_only_passes_another_on_has_its_category():
    cause = "KeyError: 'size'\nThe above exception was the direct cause of the following exception:"
    assert category_of(raised("RuntimeError: stage 2 failed", cause)) == "user_code"


def test_nccl_on_stale_keys_and_on_a_dead_peer_looks_the_same():
    assert all(any(text in said for text in STALE_KEYS) for said in (ABORTED, REFUSED))
    assert blames_a_peer(raised(REMOTE, REFUSED))


@pytest.mark.parametrize(
    ("message", "category", "victim"),
    [
        ("HfHubHTTPError: 502 Server Error: Bad Gateway for url: https://x", "network", False),
        ("HfHubHTTPError: 429 Client Error: Too Many Requests for url: x", "network", False),
        ("ReadTimeout: The read operation timed out", "network", False),
        ("RemoteProtocolError: Server disconnected without sending a response.", "network", False),
        ("GatedRepoError: 401 Client Error: Cannot access gated repo", "user_code", False),
        ("RuntimeError: NPU out of memory. Tried to allocate 2.00 GiB", "out_of_memory", False),
        ("RuntimeError: NPU function error: error code is 507048", "collective_timeout", True),
        ("RuntimeError: NPU function error: error code is 507035", "crash", False),
        (
            "Terminating process because the JAX distributed service detected fatal errors",
            "peer_lost",
            True,
        ),
    ],
)
def test_errors_of_the_hub_and_of_other_accelerators(message, category, victim):
    assert (category_of(raised(message)), blames_a_peer(raised(message))) == (category, victim)
