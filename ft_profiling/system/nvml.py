"""Asks NVIDIA's management library what is wrong with the GPUs.

A call into a broken driver may never return, so the asking is done by a process of its own, which
runs this file on the standard library alone.
"""

import ctypes
import json
import subprocess
import sys
from collections.abc import Iterator

_LOST = {15: "has fallen off the bus", 16: "needs a reset"}  # by NVML's return code
_ABSENT = (9, 12)  # the driver is not loaded, or the library is only a stub
_UNKNOWN_ERROR = 999
_UNCORRECTED, _SINCE_THE_DRIVER_LOADED = 1, 0

Trouble = tuple[str, bool]  # and whether it proves the GPU to be broken now


def ask(within_s: float) -> list[Trouble] | None:
    """Return None where there is no NVML. Raises if it is there, and could not be asked."""
    if not sys.executable or getattr(sys, "frozen", False):
        return None
    command = [sys.executable, "-I", "-S", __file__]
    pipe = subprocess.PIPE
    child = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe, text=True)
    try:
        output, complaint = child.communicate(timeout=within_s)
    except subprocess.TimeoutExpired:
        child.kill()  # and no wait, since it may be stuck in the driver
        return [(f"the driver did not answer within {within_s:g} s", False)]
    if child.returncode:
        raise ChildProcessError(complaint.strip() or f"its process ended with {child.returncode}")
    found = json.loads(output)
    return None if found is None else [(text, proof) for text, proof in found]


def _troubles(nvml: ctypes.CDLL) -> Iterator[Trouble]:
    count = ctypes.c_uint()
    nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
    for index in range(count.value):
        yield from ((f"GPU {index} {text}", proof) for text, proof in _of_a_device(nvml, index))


def _of_a_device(nvml: ctypes.CDLL, index: int) -> Iterator[Trouble]:
    device, errors = ctypes.c_void_p(), ctypes.c_ulonglong()
    code = nvml.nvmlDeviceGetHandleByIndex_v2(index, ctypes.byref(device))
    if code == _UNKNOWN_ERROR:
        yield "cannot be reached", True
    code = code or nvml.nvmlDeviceGetTotalEccErrors(
        device, _UNCORRECTED, _SINCE_THE_DRIVER_LOADED, ctypes.byref(errors)
    )
    if code in _LOST:
        yield _LOST[code], True
    elif code == 0 and errors.value:
        yield f"has had {errors.value} uncorrected ECC error(s) since its driver loaded", False
    rows = [ctypes.c_uint() for _ in ("corrected", "uncorrected", "pending", "failed")]
    remapped = getattr(nvml, "nvmlDeviceGetRemappedRows", None)
    if code == 0 and remapped and remapped(device, *map(ctypes.byref, rows)) == 0:
        if rows[3].value:
            yield "has failed to remap a row of its memory", True
        elif rows[2].value:
            yield "waits for a reset to remap a row of its memory", False


def _main() -> list[Trouble] | None:
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return None
    code = nvml.nvmlInit_v2()
    if code in _LOST:
        return [(f"a GPU {_LOST[code]}", True)]
    if code and code not in _ABSENT:
        sys.exit(f"nvmlInit gave error {code}")
    return None if code else list(_troubles(nvml))


if __name__ == "__main__":
    print(json.dumps(_main()))
