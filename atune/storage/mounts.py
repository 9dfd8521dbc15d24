"""Whether the kernel's locks on a mount reach every host that shares it."""

import os
import re
from collections.abc import Callable, Set
from typing import NamedTuple

MOUNTINFO = "/proc/self/mountinfo"


class Mount(NamedTuple):
    point: str
    kind: str
    options: frozenset[str]

    @property
    def is_local(self) -> bool:
        return self.kind in _LOCAL

    @property
    def shares_locks(self) -> bool:
        """A file system that we do not know is not trusted: markers are slower, but safe."""
        return self.is_local or (self.kind in _SHARED and _SHARED[self.kind](self.options))


_LOCAL = {
    *("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "jfs", "reiserfs"),
    *("tmpfs", "ramfs", "rootfs", "overlay", "fuse.fuse-overlayfs", "ecryptfs"),
    *("vfat", "exfat", "ntfs3", "fuseblk"),
}


def _nfs_shares(options: Set[str]) -> bool:
    return not options & {"nolock", "local_lock=all", "local_lock=posix"}


# BeeGFS is absent on purpose: whether it shares locks is not to be seen in the mount table.
_SHARED: dict[str, Callable[[Set[str]], bool]] = {
    "nfs": _nfs_shares,
    "nfs4": _nfs_shares,
    "lustre": lambda options: "flock" in options,
    "gpfs": lambda options: True,
    "ceph": lambda options: True,
}


def mount_of(path: str) -> Mount | None:
    """The mount that holds the real path `path`, or None on a system that lists none."""
    try:
        with open(MOUNTINFO, "rb") as table:
            return find_mount(os.fsdecode(table.read()), path)
    except FileNotFoundError:
        return None


def find_mount(mountinfo: str, path: str) -> Mount | None:
    """Follow `path` down the tree of mounts, as the kernel does. See proc_pid_mountinfo(5)."""
    above: dict[str, tuple[str, Mount]] = {}
    for line in filter(None, mountinfo.split("\n")):
        before, _, after = line.partition(" - ")
        own, (kind, *_, shared_options) = before.split(" "), after.split(" ")
        point = re.sub(r"\\([0-7]{3})", lambda match: chr(int(match[1], 8)), own[4])
        if path == point or path.startswith(point.rstrip("/") + "/"):
            options = frozenset(f"{own[5]},{shared_options}".split(","))
            above[own[0]] = own[1], Mount(point, kind, options)
    children: dict[str | None, list[str]] = {}
    for mount_id, (parent, _) in above.items():
        is_root = parent not in above or parent == mount_id
        children.setdefault(None if is_root else parent, []).append(mount_id)
    found = None
    while found in children:
        # A mount nearer the root hides a deeper one that was there before it.
        found = min(reversed(children[found]), key=lambda child: len(above[child][1].point))
    return above[found][1] if found else None
