"""What an error's text says about its kind. The labels are model-labelled.

Messages nest, so the table runs from the most specific to the least, and the first match wins.
"""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from ft_profiling.model.history import Failure
from ft_profiling.model.vocabulary import Category

CRASH_SIGNALS = ("SIGSEGV", "SIGABRT", "SIGBUS", "SIGILL", "SIGFPE")
STUCK_WATCHDOG = "watchdog got stuck for"  # of its own rank, which may wait for no other
_GLOO_CANNOT_CONNECT = "Gloo connectFullMesh failed"
_NCCL_ABORTED = "Software caused connection abort"
_NCCL_REFUSED = "Connection refused, exceeded error retry count"
# Every rank of a distributed save or load raises this.
_FAILED_ON = re.compile(r"CheckpointException:? ranks:dict_keys\(\[([\d, ]+)\]")
LOADER_DIED = "DataLoader worker (pid"
OUT_OF_TIME = "so its time to stop had probably run out"
SHARED_MEMORY_IS_FULL = (  # as a DataLoader and NCCL put it
    "Unexpected bus error encountered in worker",
    "is killed by signal: Bus error",
    "unable to write to file </torch_",
    "unable to allocate shared memory",
    "Error while creating shared memory segment",
    "failed to extend /dev/shm/",
    "No space left on device: '/dev/shm",
)
# What a restart raises on the addresses that an earlier attempt left in the store.
STALE_KEYS = (_GLOO_CANNOT_CONNECT, _NCCL_ABORTED, _NCCL_REFUSED)


@dataclass(frozen=True)
class Signature:
    """A fragment of an error's text, and what an error that holds it means."""

    fragment: str
    category: Category
    victim: bool = False  # another rank failed first, if any did
    restart_helps: bool = False
    at_start: bool = False  # no step can have come before it
    only_with: str = ""  # a pattern that the error or its traceback must match too


def _group(category: Category, *fragments: str, **traits: Any) -> list[Signature]:
    return [Signature(fragment, category, **traits) for fragment in fragments]


RANKS_DISAGREE = (
    "Detected mismatch between collectives on ranks",
    "op.preamble.length <= op.nbytes",  # gloo got more than it waited for
)
SIGNATURES = (
    *_group(
        "hardware",
        "uncorrectable ECC error encountered",
        "uncorrectable NVLink error detected",
        "GPU has fallen off the bus",
        "reason :GPU Hang",
        "GPU is lost",
        "Unable to determine the device handle for GPU",
        "Invalid access of peer GPU memory over nvlink",
        "CUDA error: system not yet initialized",
        restart_helps=True,
    ),
    *_group(
        "out_of_memory",
        "CUDA out of memory",
        "CUDA error: out of memory",
        "CUBLAS_STATUS_ALLOC_FAILED",
        "HIP out of memory",
        "NPU out of memory",
        "XPU out of memory",
        "DefaultCPUAllocator: can't allocate memory",
        "Some of the step tasks have been OOM Killed",
        "MemoryError",
        "CUDNN_STATUS_ALLOC_FAILED",
        "CUSOLVER_STATUS_ALLOC_FAILED",
        "CUDA_ERROR_OUT_OF_MEMORY",
        "Cuda failure 2 'out of memory'",
        "Cuda failure 'out of memory'",
        "Failed to CUDA calloc",
        "[CUDA]: out of memory",
        "Ran out of memory in memory space",
        "RESOURCE_EXHAUSTED: Out of memory",
        "backend out of memory",
        "Cannot allocate memory",
        "std::bad_alloc",
        "due to the node running low on memory",
        "No available memory for the cache blocks",
    ),
    *_group("out_of_memory", *SHARED_MEMORY_IS_FULL),
    *_group(
        "user_code",
        "invalid device ordinal",
        "Duplicate GPU detected",
        "no kernel image is available",
        "No CUDA GPUs are available",
        "no GPUs found",
        "Found no NVIDIA driver",
        "driver on your system is too old",
        "CUDA driver version is insufficient",
        "not compiled with CUDA enabled",
        "can't open file",
        ": error: unrecognized arguments",
        ": error: the following arguments are required",
        ": error: argument ",
        ": error: ambiguous option",
        ": error: one of the arguments",
        "Error initializing torch.distributed using env://",
        at_start=True,
    ),
    *_group(
        "crash",
        "an illegal memory access was encountered",
        "an illegal instruction was encountered",
        "CUDA error: misaligned address",
        "is killed by signal: Segmentation fault",
        "is killed by signal: Aborted",
        "Fatal Python error: Segmentation fault",
    ),
    *_group(
        "crash",
        "Memory access fault by GPU node",
        ") exited unexpectedly",
        "is killed by signal: Killed",  # only the kernel can say that it was for memory
        "terminated abruptly while the future",
        "The actor died unexpectedly",
        "The actor is temporarily unavailable",
        "The worker died unexpectedly",
        restart_helps=True,
    ),
    *_group(
        "user_code",
        "device-side assert triggered",
        "No module named",
        "undefined symbol:",
        *RANKS_DISAGREE,
        "ncclInvalidUsage",
        "Communication with the workers is no longer possible",
        "Expected to have finished reduction in the prior iteration",
        "Expected to mark a variable ready only once",
        "parameters that were not used in producing the loss",
        "DDP expects same model across all ranks",
        "CUBLAS_STATUS_INVALID_VALUE",
        "CUBLAS_STATUS_NOT_SUPPORTED",
        "CUDNN_STATUS_BAD_PARAM",
        "CUDNN_STATUS_NOT_SUPPORTED",
        "CUDNN_STATUS_SUBLIBRARY",
        "cuDNN version incompatibility",
        "CUDA error: invalid configuration argument",
        "cannot open shared object file",
    ),
    # These have many causes: a full device, an earlier fault of a kernel, a library's own bug.
    *_group(
        "crash",
        "CUBLAS_STATUS_",
        "CUDNN_STATUS_",
        "CUSOLVER_STATUS_",
        "CUSPARSE_STATUS_",
        "cuFFT error",
        "cuDNN Frontend error",
        "CUDA error: unspecified launch failure",
        "CUDA error: unknown error",
        "CUDA error: the launch timed out",
        restart_helps=True,
    ),
    *_group("storage", "Stale file handle", "Input/output error", restart_helps=True),
    *_group(
        "storage",
        "No space left on device",
        "Disk quota exceeded",
        "[Errno 28]",
        "[Errno 122]",
        "PytorchStreamWriter failed writing file",
        "PytorchStreamReader failed reading",
        "Error while deserializing header",
        "Not enough disk space",
        "Not enough free disk space",
        "database or disk is full",
        "Read-only file system",
        "File too large",
        "unexpected pos ",
        "Transport endpoint is not connected: '",
    ),
    Signature("found NaN in local grad norm", "numerical", restart_helps=True),
    Signature("Current loss scale already at minimum", "numerical"),
    *_group("numerical", "Loss is nan, stopping training", "Loss is inf, stopping training"),
    *_group("network", "Got completion from peer", "Got completion with error", restart_helps=True),
    *_group("network", _GLOO_CANNOT_CONNECT, _NCCL_ABORTED),
    Signature(_NCCL_REFUSED, "network", victim=True),  # a peer that died at its start refuses too
    Signature("The server socket has failed to listen", "network"),
    Signature("Address already in use", "network"),
    Signature("The client socket has timed out after", "network", victim=True),
    Signature("RendezvousTimeoutError", "collective_timeout", victim=True),
    *_group(
        "collective_timeout",
        "Watchdog caught collective operation timeout",
        STUCK_WATCHDOG,
        "ms for recv operation to complete",
        "ms for send operation to complete",
        "Application timeout caused pair closure",  # gloo's, for a call behind the one that did
        "wait timeout after",
        "Timed out initializing process group",
        "failed to pass monitoredBarrier",
        "seconds waiting for clients",
        "DistStoreError: Socket Timeout",
        "RuntimeError: Socket Timeout",
        "error code is 507048",  # HCCL's
        "The wait execution of the Notify register times out",
        "DEADLINE_EXCEEDED: Barrier timed out",  # JAX's
        "DEADLINE_EXCEEDED: Timed out waiting for",
        victim=True,
        restart_helps=True,
    ),
    Signature("The connection to the C10d store has failed", "peer_lost", victim=True),
    Signature("RendezvousClosedError", "peer_lost", victim=True),
    *_group(
        "peer_lost",
        "remote process exited or there was a network error",
        "Connection closed by peer",
        "to recv, got 0 bytes",
        "successfully reached monitoredBarrier",
        "NCCL communicator was aborted",
        "ncclRemoteError",
        "JAX distributed service detected fatal errors",
        "heartbeat timeout. This indicates that the remote task has failed",
        victim=True,
        restart_helps=True,
    ),
    *_group(
        "peer_lost",
        "Connection reset by peer",
        "Broken pipe",
        victim=True,
        restart_helps=True,
        only_with=r"(?i)gloo|c10d|nccl|Dist\w*Error",
    ),
    Signature("unhandled system error", "network", restart_helps=True),
    *_group(
        "network",
        "Connection reset by peer",
        "Connection refused",
        "Connection timed out",
        "Network is unreachable",
        "No route to host",
        "Temporary failure in name resolution",
        "Name or service not known",
        "Max retries exceeded with url",
        "Read timed out",
        "We couldn't connect to",
        "ConnectionError: ",
        # The Hub, and the HTTP libraries under it.
        "Cannot send a request, as the client has been closed",
        "Server disconnected",
        "Remote end closed connection",
        "peer closed connection without sending",
        "IncompleteRead(",
        "ReadTimeout",
        "ConnectTimeout",
        "ConnectError: ",
        "Too Many Requests",
        " Server Error: ",
        "Server error '5",
        "CAS service error",
        "UNEXPECTED_EOF_WHILE_READING",
        restart_helps=True,
    ),
    # As an abort these are crashes, so they are as exceptions.
    *_group(
        "crash",
        "CUDA error: ",
        "CUDA driver error: ",
        "HIP error: ",
        "Triton Error [CUDA]",
        "NCCL error",
        "NCCL Error",
        "HCCL function error",
        "NPU function error",
        "ncclInternalError",
        "ncclUnhandledCudaError",
        restart_helps=True,
    ),
)
# What Python and torch raise at a mistake in the program, its settings or its paths.
_MISTAKES = (
    r"^(Syntax|Indentation|Tab|Name|UnboundLocal|Import|ModuleNotFound|Attribute|Type|Key|Index"
    r"|Value|Assertion|ZeroDivision|NotImplemented|Recursion|FileNotFound|FileExists|NotADirectory"
    r"|IsADirectory|Permission|HFValidation|RepositoryNotFound|GatedRepo|Config\w+)Error\b",
    r"^(Unsupported|BackendCompilerFailed|TorchRuntimeError|InductorError|InternalTorchDynamoError"
    r"|FailOnRecompileLimitHit|RecompileLimitExceeded|LoweringException|CompilationError"
    r"|CppCompileError|OutOfResources|CheckpointError|MisconfigurationException"
    r"|ZeRORuntimeException|ConfigCompositionException|MissingConfigException|MissingMandatoryValue"
    r"|InterpolationKeyError|ValidationError|DatasetNotFoundError|PicklingError)\b",
    r"No such file or directory|Not found: |command not found|does not appear to have a file named"
    r"|no file named|cannot be opened|Error building extension|in loading state_dict"
    r"|Weights only load failed"
    r"|not (being )?installed|not (currently |yet )?supported|does(n't| not) support"
    r"|requires? setting|process group has not been initialized|process group twice",
    # The words in which torch and its libraries reject an argument or a setting.
    r"(?i)^RuntimeError: .{0,300}?\b(expect(ed|s)|must|should|divisible|(mis)?match(es)?|argument"
    r"|dim(ension)?s?|shapes?|dtypes?|d?tensors?|invalid|out of (range|bounds)|not implemented"
    r"|unsupported|not allowed)\b",
    r"does not require grad|modified by an inplace operation|through the graph a second time"
    r"|grad can be implicitly created|[Ii]nference tensor|output of CUDAGraphs that",
)
_MISTAKE_PATTERNS = [re.compile(pattern, re.MULTILINE) for pattern in _MISTAKES]
_A_MISTAKE = Signature("a mistake", "user_code")
_NAN_PATTERN = re.compile(r"(?i)\bnans?\b|^FloatingPointError")
_ASSERTS_A_NUMBER = re.compile(r"assert .*\bis(nan|finite|inf)\b.*\n([ ~^]+\n)?AssertionError\s*$")
_CUT_SHORT = re.compile(r"\[Errno 22\]|^EOFError|invalid load key|pickle data was truncated")
_UNREADABLE = Signature("", "storage")
_NOT_A_NUMBER = Signature("NaN", "numerical", restart_helps=True)
_FIGURES = re.compile(r"0x[0-9a-f]+|[\d.]+(?: (?:[KMG]iB|bytes))?")
_GIST = 120
_AWAITED = re.compile(
    r"from remote rank:? \[(\d{1,6})\]|^/job:\w+/replica:\d+/task:(\d{1,6})$", re.MULTILINE
)


@lru_cache(maxsize=4096)
def recognise(message: str | None, traceback: str | None = None) -> Signature | None:
    message, traceback = message or "", traceback or ""
    # Indented lines are source code, which may quote an error that never happened.
    errors = "\n".join(line for line in traceback.splitlines() if not line.startswith(" "))
    said = f"{message}\n{errors}"
    # NCCL's first line gives only a class of errors, and the lines after it say which.
    for text in (said,) if "NCCL error" in message else (message, errors):
        for signature in SIGNATURES:
            if signature.fragment in text and re.search(signature.only_with, said):
                return signature
    if _CUT_SHORT.search(message) and "torch/serialization.py" in traceback[-800:]:
        return _UNREADABLE
    if _NAN_PATTERN.search(message) or _ASSERTS_A_NUMBER.search(traceback[-500:]):
        return _NOT_A_NUMBER
    # An error that was handled says nothing of the next, unless that was raised from it.
    text = said if "was the direct cause" in errors else message
    return _A_MISTAKE if any(pattern.search(text) for pattern in _MISTAKE_PATTERNS) else None


def gist(message: str | None) -> str:
    """Return what is equal for one error on several ranks, which differ in their figures."""
    # torch goes on to list the processes on the device, in any order.
    text = "".join((message or "")[: 4 * _GIST].partition(" out of memory. ")[:2])
    return _FIGURES.sub("", text)[:_GIST]


def awaited_ranks(traceback: str | None) -> set[int]:
    """Return those that a timeout of HCCL's or JAX's says that it waited for."""
    return {int(hccl or jax) for hccl, jax in _AWAITED.findall(traceback or "")}


def category_of(failure: Failure) -> Category | None:
    if failure.proven_category:
        return failure.proven_category
    if failure.type == "hang" and not failure.signal:
        return "collective_timeout"
    if signature := recognise(failure.message, failure.traceback):
        return signature.category
    return "crash" if failure.signal in CRASH_SIGNALS and failure.type == "signal" else None


def is_a_victims(message: str | None) -> bool:
    """Say whether the message alone shows an error that a peer's failure brings about."""
    return (signature := recognise(message)) is not None and signature.victim


def blames_a_peer(failure: Failure) -> bool:
    if failure.rank is not None and (named := _FAILED_ON.search(failure.message or "")):
        return str(failure.rank) not in named[1].split(", ")
    signature = recognise(failure.message, failure.traceback)
    return signature is not None and signature.victim and not failure.proven_category
