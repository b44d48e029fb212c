"""Where one user's processes meet when nothing is set. The paths are a stored format.

No one place will do. systemd's `PrivateTmp` gives a service its own /tmp, `ProtectHome` hides its
home, and a sandbox may bring its own /dev/shm. So a process locks in all that it can use, and two
exclude each other if they have any in common. No variable moves them: cron's differ from a shell's.
"""

import errno
import os
import re
import secrets
import stat
from contextlib import suppress
from pathlib import Path

# Their locks take a round trip, for which the event loop would stand still.
_REMOTE = re.compile(r"nfs|cifs|smb|fuse\.|fuse$|ceph|lustre|gpfs|beegfs|afs|9p|virtiofs")


def candidates() -> list[Path]:
    """The folders to try, in the order in which they are locked."""
    if os.name == "nt":
        from cloudsync.locks.windows import profile_folder

        profile = profile_folder()
        return [profile / "AppData/Local/cloudsync-locks", profile / ".cloudsync-locks"]
    try:
        import pwd
    except ImportError:
        raise OSError(errno.ENOSYS, "this Python cannot tell who its user is") from None
    user = os.geteuid()
    folders = [Path(f"/dev/shm/cloudsync-{user}"), Path(f"/tmp/cloudsync-{user}")]
    with suppress(KeyError, OSError):  # No such account or home, or this is not Linux.
        home = Path(pwd.getpwuid(user).pw_dir)
        if home.is_absolute() and not _is_remote(home):
            folders.append(home / ".cloudsync-locks")
    return folders


def own_folders(candidate: Path) -> list[Path]:
    """`candidate`, made if need be. If another user got there first, a stand-in beside it.

    All stand-ins count, also once the name is free again, since a process may still use them.
    Each process looks after it has made its own, so of any two the later sees the other's.
    """
    with suppress(FileExistsError):
        candidate.mkdir(0o700)
    found = [candidate] if is_own(candidate) else []
    found += _stand_ins(candidate)
    if not found:
        os.listdir(candidate.parent)  # One that others cannot find would exclude nobody.
        made = candidate.with_name(f"{candidate.name}.{secrets.token_hex(8)}")
        made.mkdir(0o700)
        if not is_own(made):  # This file system keeps no owners or modes.
            made.rmdir()
        found = _stand_ins(candidate)
    return found


def is_own(folder: Path) -> bool:
    """Whether it is a real folder of this user's, which no other user can enter."""
    try:
        status = folder.lstat()
    except FileNotFoundError:
        return False
    if os.name == "nt":  # It inherits the profile's access list.
        return stat.S_ISDIR(status.st_mode)
    private = status.st_uid == os.geteuid() and not status.st_mode & 0o077
    return private and stat.S_ISDIR(status.st_mode)


def _stand_ins(candidate: Path) -> list[Path]:
    try:
        names = os.listdir(candidate.parent)
    except PermissionError:
        return []
    prefix = f"{candidate.name}."
    paths = [candidate.with_name(name) for name in names if name.startswith(prefix)]
    return sorted(filter(is_own, paths))


def _is_remote(folder: Path) -> bool:
    device = folder.stat().st_dev
    for mount in os.fsdecode(Path("/proc/self/mountinfo").read_bytes()).split("\n")[:-1]:
        if mount.split(" ")[2] == f"{os.major(device)}:{os.minor(device)}":
            return bool(_REMOTE.match(mount.partition(" - ")[2].partition(" ")[0]))
    return False
