"""Maps a file into memory. Unlike `mmap.mmap`, this keeps no descriptor for a script to close."""

import ctypes
import os
import weakref

_READ, _WRITE, _SHARED = 1, 2, 1  # PROT_READ, PROT_WRITE and MAP_SHARED

# Not CDLL, which gives up the GIL at each call and may then wait 5 ms to get it back.
libc = ctypes.PyDLL(None, use_errno=True)
libc.mmap.restype = ctypes.c_ssize_t
libc.mmap.argtypes = (ctypes.c_void_p, ctypes.c_size_t, *[ctypes.c_int] * 3, ctypes.c_long)
libc.munmap.argtypes = (ctypes.c_ssize_t, ctypes.c_size_t)


def map_file(path: str, size: int, writable: bool = False) -> memoryview:
    with open(path, "r+b" if writable else "rb", buffering=0) as file:
        if os.fstat(file.fileno()).st_size < size:
            raise ValueError(f"{path} is shorter than {size} bytes")
        return map_descriptor(file.fileno(), size, writable)


def map_descriptor(descriptor: int, size: int, writable: bool = False) -> memoryview:
    address = libc.mmap(None, size, _READ | _WRITE * writable, _SHARED, descriptor, 0)
    if address == -1:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    memory = (ctypes.c_char * size).from_address(address)
    weakref.finalize(memory, libc.munmap, address, size).atexit = False
    view = memoryview(memory).cast("B")
    return view if writable else view.toreadonly()
