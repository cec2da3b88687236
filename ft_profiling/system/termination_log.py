"""The file in which a container leaves Kubernetes its last words, for `kubectl describe`."""

import contextlib
import os
import stat

PATH = "/dev/termination-log"
_MARK = b"[ft_profiling] "
_LIMIT = 4096  # of a longer one the kubelet keeps the end


def leave_message(text: str) -> None:
    """It replaces an earlier one of ours, but never the script's. The file is not created."""
    message = (_MARK + text.encode(errors="backslashreplace"))[: _LIMIT - 1]
    with contextlib.suppress(OSError):
        if not stat.S_ISREG(os.stat(PATH).st_mode):
            return
        with open(PATH, "r+b") as file:
            if file.read(len(_MARK)) in (b"", _MARK):
                file.seek(0)
                file.write(message.decode(errors="ignore").encode() + b"\n")
                file.truncate()
