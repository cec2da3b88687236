"""dynolog's RPC, to the daemon on this host: a native int32 length and then JSON, both ways."""

import json
import os
import socket
import struct
from typing import Any

PORT_VARIABLE, DEFAULT_PORT = "FT_PROFILING_DYNOLOG_PORT", 1778
_LENGTH = struct.Struct("=i")
_ANSWER_LIMIT = 1 << 20
_PATIENCE_S = 5.0


class DynologError(Exception):
    pass


def trace_this_process(folder: str, duration_s: float) -> str:
    """Returns the path at which Kineto will put the trace."""
    pid, job = os.getpid(), os.environ.get("SLURM_JOB_ID", "")
    config = {
        "ACTIVITIES_LOG_FILE": os.path.join(folder, "kineto.json"),
        "PROFILE_START_TIME": 0,
        "ACTIVITIES_WARMUP_PERIOD_SECS": 1,
        "ACTIVITIES_DURATION_MSECS": max(1, round(duration_s * 1000)),
        "PROFILE_REPORT_INPUT_SHAPES": "true",
    }
    answer = _call(
        fn="setKinetOnDemandRequest",
        config="\n".join(f"{name}={value}" for name, value in config.items()),
        job_id=int(job) if job.isdecimal() else 0,
        pids=[pid],
        process_limit=1000,  # a pid also matches its children, which may come first
    )
    if "processesMatched" not in answer:
        raise DynologError(f"dynolog refused the request: {answer.get('status')}")
    if pid not in answer["processesMatched"]:
        raise DynologError(
            f"dynolog does not know process {pid}: start the job with KINETO_USE_DAEMON=1 "
            "and dynolog with --enable_ipc_monitor"
        )
    if pid not in answer.get("activityProfilersTriggered", ()):
        raise DynologError("dynolog is busy with another trace of this process")
    return os.path.join(folder, f"kineto_{pid}.json")


def _port() -> int:
    value = os.environ.get(PORT_VARIABLE) or str(DEFAULT_PORT)
    if not (value.isdecimal() and 0 < int(value) < 65536):
        raise DynologError(f"{PORT_VARIABLE}={value!r} is not a port")
    return int(value)


def _call(**request: Any) -> dict[str, Any]:
    port, message = _port(), json.dumps(request).encode()
    try:
        with socket.create_connection(("127.0.0.1", port), _PATIENCE_S) as connection:
            connection.sendall(_LENGTH.pack(len(message)) + message)
            with connection.makefile("rb") as stream:
                (length,) = _LENGTH.unpack(stream.read(_LENGTH.size))
                answer = json.loads(stream.read(length)) if 0 < length < _ANSWER_LIMIT else None
    except OSError as error:
        reason = error.strerror or error
        raise DynologError(f"dynolog does not answer on port {port}: {reason}") from None
    except (ValueError, struct.error):
        answer = None
    if not isinstance(answer, dict):
        raise DynologError(f"what listens on port {port} does not answer as dynolog does")
    return answer
