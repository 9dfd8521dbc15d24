"""Whether a mount shows its clients each other's writes, and whether its locks reach them all."""

import os
import re
import shlex
from collections.abc import Callable, Set
from typing import NamedTuple

from atune.model.errors import StorageError

MOUNTINFO = "/proc/self/mountinfo"


class Mount(NamedTuple):
    point: str
    kind: str
    options: frozenset[str]

    @property
    def is_local(self) -> bool:
        return self.kind in _LOCAL

    @property
    def is_sole(self) -> bool:
        """Whether the user says that every worker is on this host, and uses this very mount."""
        return os.environ.get("ATUNE_SOLE_MOUNT") == self.point

    @property
    def shares_locks(self) -> bool:
        """A file system that we do not know is not trusted: markers are slower, but safe."""
        if self.is_local or self.is_sole:
            return True
        return self.kind in _SHARED and _SHARED[self.kind](self.options)

    @property
    def is_coherent(self) -> bool:
        """Whether a file that one client has closed is what the next one opens.

        No lock helps without that. Most FUSE programs cache as they please, and some have no type
        of their own, so only those that are known to be coherent count.
        """
        if self.kind.partition(".")[0] == "fuse":
            return self.is_local or self.kind in _COHERENT_FUSE
        return not self.options & _NEVER_CHECKED_CACHES


_LOCAL = {
    *("ext2", "ext3", "ext4", "xfs", "btrfs", "zfs", "f2fs", "bcachefs", "jfs", "reiserfs"),
    *("tmpfs", "ramfs", "rootfs", "overlay", "fuse.fuse-overlayfs", "ecryptfs"),
    *("vfat", "exfat", "ntfs3", "fuseblk"),
}
# Cluster file systems, and the folders that Docker Desktop shares with its one virtual machine.
# bindfs, mergerfs and the encrypting ones may lie on top of anything, and whether GlusterFS's
# caches are off is not to be seen in the mount table.
_COHERENT_FUSE = {"fuse.ceph-fuse", "fuse.juicefs", "fuse.grpcfuse", "fuse.osxfs"}
# Options of SMB and 9p.
_NEVER_CHECKED_CACHES = {"cache=loose", "cache=singleclient"}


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


def check_coherence(path: str) -> None:
    """Refuse to append at the real path `path` if two clients could overwrite each other."""
    mount = mount_of(path)
    if mount and not (mount.is_coherent or mount.is_sole):
        raise StorageError(
            f"cannot write to {path}: on the {mount.kind} mount {mount.point} one client may not "
            "see what another has written, so workers would overwrite each other's results, "
            "whatever the lock. On one host, keep the journal on a local disk and copy it here "
            "afterwards; or, if every worker uses this same mount, set "
            f"ATUNE_SOLE_MOUNT={shlex.quote(mount.point)}. Several hosts need a shared file system "
            "such as NFS"
        )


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
