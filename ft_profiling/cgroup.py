"""This process's control group, under cgroup v2 or v1."""

from pathlib import Path


class Cgroup:
    def __init__(self, root: Path = Path("/")) -> None:
        """`root` stands in for the file system's root, for recorded files."""
        self._folders: dict[str, Path] = {}
        self._tops: dict[str, Path] = {}
        try:
            groups = (root / "proc/self/cgroup").read_text(errors="replace").splitlines()
            mounts = (root / "proc/self/mountinfo").read_text(errors="replace").splitlines()
        except OSError:
            return
        paths = {
            controller: fields[2]
            for line in groups
            if len(fields := line.split(":", 2)) == 3
            for controller in fields[1].split(",")
        }
        for mount in mounts:
            self._add_mount(root, mount, paths)

    def _add_mount(self, root: Path, mount: str, paths: dict[str, str]) -> None:
        where, _, what = (part.split() for part in mount.partition(" - "))
        if len(where) < 5 or len(what) < 3 or what[0] not in ("cgroup", "cgroup2"):
            return
        top = root / where[4].lstrip("/")
        for controller in [""] if what[0] == "cgroup2" else what[2].split(","):
            if controller in paths:
                # A container may see only its own part of the tree, mounted as the top.
                own = Path(paths[controller])
                inside = own.relative_to(where[3]) if own.is_relative_to(where[3]) else Path()
                self._folders[controller] = top / inside if (top / inside).is_dir() else top
                self._tops[controller] = top

    def lineage(self, controller: str) -> list[Path]:
        """Our own folder, then those above it. v2 serves where v1 lacks the controller."""
        key = controller if controller in self._folders else ""
        if key not in self._folders:
            return []
        own = self._folders[key]
        return [folder for folder in (own, *own.parents) if folder.is_relative_to(self._tops[key])]

    def oom_kills(self) -> int | None:
        for folder in self.lineage("memory"):
            for name in ("memory.events", "memory.oom_control"):
                if (count := counters(folder / name).get("oom_kill")) is not None:
                    return count
        return None


def counters(path: Path) -> dict[str, int]:
    try:
        pairs = [line.split() for line in path.read_text(errors="replace").splitlines()]
    except OSError:
        return {}
    return {pair[0]: int(pair[1]) for pair in pairs if len(pair) == 2 and pair[1].isdecimal()}
