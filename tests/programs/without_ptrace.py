"""Runs a command under a seccomp filter that refuses to read another process, as Yama does."""

import ctypes
import errno
import os
import platform
import struct
import sys

PTRACE, PROCESS_VM_READV = {"x86_64": (101, 310), "aarch64": (117, 270)}[platform.machine()]
LOAD, JUMP_IF_EQUAL, RETURN, ALLOW, FAIL = 0x20, 0x15, 0x06, 0x7FFF0000, 0x50000
FILTER = [
    (LOAD, 0, 0, 0),
    (JUMP_IF_EQUAL, 2, 0, PTRACE),
    (JUMP_IF_EQUAL, 1, 0, PROCESS_VM_READV),
    (RETURN, 0, 0, ALLOW),
    (RETURN, 0, 0, FAIL | errno.EACCES),
]
NO_NEW_PRIVILEGES, SET_SECCOMP, BY_FILTER = 38, 22, 2

code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in FILTER))
program = struct.pack("HP", len(FILTER), ctypes.addressof(code))
libc = ctypes.CDLL(None)
assert libc.prctl(NO_NEW_PRIVILEGES, 1, 0, 0, 0) == 0
assert libc.prctl(SET_SECCOMP, BY_FILTER, program, 0, 0) == 0
os.execvp(sys.argv[1], sys.argv[1:])
