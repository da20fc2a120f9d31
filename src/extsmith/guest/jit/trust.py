"""Keeps code that another user could have written from being loaded out of the cache."""

import errno
import os
import stat
import sys

VARIABLE = "EXTSMITH_TRUST_CACHE"
_ROOT = "v1"


def _is_own_group(group: int) -> bool:
    """Many systems give each user a group of the same name, and let it write by default."""
    import grp
    import pwd

    try:
        entry, user = grp.getgrgid(group), pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    return entry.gr_name == user.pw_name and set(entry.gr_mem) <= {user.pw_name}


def is_open_to_others(folder: str) -> bool:
    """False also where the user has said that they are trusted."""
    if sys.platform == "win32" or os.environ.get(VARIABLE, "").strip().lower() in ("1", "true", "yes", "on"):
        return False
    try:
        status = os.stat(folder)
    except OSError:
        return False
    if status.st_uid not in (0, os.geteuid()) or status.st_mode & stat.S_IWOTH:
        return True
    return bool(status.st_mode & stat.S_IWGRP) and status.st_gid != 0 and not _is_own_group(status.st_gid)


def own_name() -> str:
    return "user-{}".format(os.geteuid())


def trusted(folder: str) -> str:
    """The cache folder itself, or else a folder inside it for this user alone."""
    if not is_open_to_others(os.path.join(folder, _ROOT)):
        return folder
    own = folder if os.path.basename(folder) == own_name() else os.path.join(folder, own_name())
    # Only the owner counts here, since some disks keep no modes and show every folder as open.
    for path in (own, os.path.join(own, _ROOT)):
        if os.path.lexists(path) and os.lstat(path).st_uid not in (0, os.geteuid()):
            reason = "Another user owns this cache, and {}=1 is not set".format(VARIABLE)
            raise PermissionError(errno.EACCES, reason, path)
    return own
