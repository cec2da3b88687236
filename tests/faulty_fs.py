"""A file system that hangs or fails on cue, as a shared one does. Needs fusepy and FUSE.

Run as a program, with BACKING MOUNT CUE, it shows BACKING at MOUNT. While the file CUE holds
"hang", every call hangs; while it holds an error's name, such as EIO, every call fails with it.
"""

import contextlib
import errno
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

STAT = ("st_atime", "st_ctime", "st_gid", "st_mode", "st_mtime", "st_nlink", "st_size", "st_uid")


def why_unavailable():
    try:
        import fuse  # noqa: F401
    except (ImportError, OSError):
        return "needs fusepy and libfuse2"
    usable = os.access("/dev/fuse", os.R_OK | os.W_OK) and shutil.which("fusermount")
    return None if usable else "needs access to /dev/fuse, and fusermount"


class FaultyFolder:
    """Mounted at `path` for the length of a `with` block."""

    def __init__(self, root):
        self.path, self.backing, self._cue = root / "mount", root / "backing", root / "fs-cue"
        self.path.mkdir()
        self.backing.mkdir()

    def __enter__(self):
        self.mount()
        return self

    def __exit__(self, *_):
        self.mend()
        self.unmount()

    def mount(self):
        from tests.cluster import wait_until

        self._server = subprocess.Popen(
            [sys.executable, __file__, self.backing, self.path, self._cue]
        )
        wait_until(lambda: self.path.is_mount() or self._server.poll() is not None, "the mount")
        assert self.path.is_mount()

    def unmount(self):
        subprocess.run(["fusermount", "-u", "-z", self.path], check=False)
        self._server.kill()
        self._server.wait()

    def fail(self, how):
        self._cue.with_suffix(".new").write_text(how)
        self._cue.with_suffix(".new").replace(self._cue)

    def mend(self):
        self._cue.unlink(missing_ok=True)


def serve(backing, mount, cue):
    from fuse import FUSE, FuseOSError, Operations

    def trouble():
        with contextlib.suppress(FileNotFoundError):
            return Path(cue).read_text()

    class Faulty(Operations):
        def __call__(self, operation, path, *args):
            while (how := trouble()) == "hang":
                time.sleep(0.05)
            if how and operation != "release":
                raise FuseOSError(getattr(errno, how))
            return super().__call__(operation, backing + path, *args)

        def getattr(self, path, handle=None):
            found = os.lstat(path)
            return {name: getattr(found, name) for name in STAT}

        def readdir(self, path, handle):
            return [".", "..", *os.listdir(path)]

        def create(self, path, mode, info=None):
            return os.open(path, os.O_RDWR | os.O_CREAT, mode)

        def read(self, path, size, offset, handle):
            return os.pread(handle, size, offset)

        def write(self, path, data, offset, handle):
            return os.pwrite(handle, data, offset)

        def truncate(self, path, length, handle=None):
            os.truncate(path, length)

        def rename(self, old, new):
            os.rename(old, backing + new)

        def release(self, path, handle):
            os.close(handle)

        open, mkdir, rmdir, unlink = os.open, os.mkdir, os.rmdir, os.unlink
        chmod, utimens = os.chmod, os.utime

    FUSE(Faulty(), mount, foreground=True)


if __name__ == "__main__":
    serve(*sys.argv[1:])
