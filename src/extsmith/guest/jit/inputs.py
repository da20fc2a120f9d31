"""The record of what a build read, and the test of whether all of it is still the same.

Objects, wheels, editable builds, the JIT and the shared cache all use this one record.
"""

import hashlib
import os
import stat
import time
from contextlib import suppress
from typing import Any, Callable, Dict, Iterator, List, Optional, Tuple

# What a compiler or linker reads without being told on its command line.
COMPILER_VARIABLES = (
    *("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH"),
    *("COMPILER_PATH", "GCC_EXEC_PREFIX", "CCC_OVERRIDE_OPTIONS", "SOURCE_DATE_EPOCH"),
)
NVCC_VARIABLES = ("NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "PTXAS_FLAGS", "CUDAFE_FLAGS")
HIP_VARIABLES = ("HIPCC_COMPILE_FLAGS_APPEND", "HIPCC_LINK_FLAGS_APPEND", "HIP_COMPILE_CXX_AS_HIP")

# The state of a path is None if it is absent, one of these texts, or "DIGEST@STAMP" if it was read.
# A list for each of 5,000 headers would start Python's garbage collector, which takes 80 ms once torch is imported.
FILE, FOLDER, LISTING = "file", "folder", "listing "
_LINKED = "linked "  # starts the digest of a shared library that was only linked to
_LINKED_BYTES = 1 << 20  # these hold its build id and its table of symbols' hashes
_SETTLED_SECONDS = 2  # a younger file may change again and keep its times
_FEW_NAMES = 16


def digest_of_bytes(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _stamp(status: os.stat_result) -> str:
    """A file that keeps this need not be read again. No program can set the time of a change."""
    return "@%x" % hash((status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino))


def state_of_read(digest: str, status: os.stat_result) -> str:
    return digest + (_stamp(status) if time.time() - status.st_ctime > _SETTLED_SECONDS else "@")


def digest_in(state: Optional[str]) -> Optional[str]:
    """None for a path that was not read."""
    return state.partition("@")[0] if state and "@" in state else None


def _digest_of_file(path: str, status: os.stat_result, linked: bool) -> str:
    if not stat.S_ISREG(status.st_mode):
        raise OSError("{} is not a file".format(path))
    digest = hashlib.sha256()
    with open(path, "rb") as file:
        if linked:
            return "{}{} {}".format(_LINKED, status.st_size, digest_of_bytes(file.read(_LINKED_BYTES)))
        for block in iter(lambda: file.read(1 << 20), b""):
            digest.update(block)
    return digest.hexdigest()[:32]


def kind_of(path: str) -> Optional[str]:
    try:
        return FOLDER if stat.S_ISDIR(os.stat(path).st_mode) else FILE
    except (OSError, ValueError):
        return None


def _listing_of(path: str) -> str:
    names = sorted(name for name in os.listdir(path) if name != "__pycache__")
    return LISTING + digest_of_bytes(ascii(names).encode())


class Inputs:
    def __init__(self, document: Optional[Dict[str, Any]] = None) -> None:
        document = document or {}
        self.folders: Dict[str, Dict[str, Any]] = document.get("folders", {})  # the state of each name
        self.links: Dict[str, str] = document.get("links", {})  # those whose target was asked for
        self.unsure: Optional[str] = document.get("unsure")  # why the build may have read more than this
        self.reads_clock: bool = document.get("reads_clock", False)
        self.changed_at: int = document.get("changed_at", 0)  # the last change to any of it, in nanoseconds
        self.has_conflict = False  # whether two steps saw one path differently
        self.files_read_again = 0

    @property
    def document(self) -> Dict[str, Any]:
        names = ("folders", "links", "unsure", "reads_clock", "changed_at")
        return {name: getattr(self, name) for name in names}

    @property
    def contents(self) -> Dict[str, Dict[str, Any]]:
        """Without the stamps, which hold only on this machine."""
        return {
            folder: {name: digest_in(state) or state for name, state in names.items()}
            for folder, names in self.folders.items()
        }

    def states(self) -> Iterator[Tuple[str, Any]]:
        for folder, names in self.folders.items():
            for name, state in names.items():
                yield folder + "/" + name, state

    def state_of(self, path: str) -> Any:
        folder, _, name = path.rpartition("/")
        return self.folders.get(folder, {}).get(name)

    def files(self) -> List[str]:
        return [path for path, state in self.states() if digest_in(state)]

    def set(self, path: str, state: Any) -> None:
        folder, _, name = path.rpartition("/")
        names = self.folders.setdefault(folder, {})
        earlier = names.get(name, state)
        before, now = digest_in(earlier), digest_in(state)
        if before and now and before.startswith(_LINKED) == now.startswith(_LINKED):
            if before != now:
                self._note_conflict(path)
        elif (earlier is None) != (state is None):
            self._note_conflict(path)
        elif before and (not now or now.startswith(_LINKED)):
            state = earlier  # which says more
        names[name] = state

    def _note_conflict(self, path: str) -> None:
        self.has_conflict, self.unsure = True, "{} changed during the build".format(path)

    def add_file(self, path: str, linked: bool = False) -> None:
        try:
            status = os.stat(path)
            self.set(path, state_of_read(_digest_of_file(path, status, linked), status))
            self.changed_at = max(self.changed_at, os.stat(path).st_ctime_ns, os.lstat(path).st_ctime_ns)
        except (OSError, ValueError):
            self.add_search(path)

    def add_search(self, path: str) -> None:
        """For a file that was only looked for."""
        self.set(path, kind_of(path))

    def add_link(self, path: str) -> None:
        with suppress(OSError, ValueError):
            self.links[path] = os.readlink(path)

    def add_listing(self, path: str) -> None:
        try:
            self.set(path.rstrip("/") + "/.", _listing_of(path))
            self.changed_at = max(self.changed_at, os.stat(path).st_ctime_ns)
        except (OSError, ValueError):
            self.add_search(path)

    def update(self, other: "Inputs") -> None:
        for folder, names in other.folders.items():
            own = self.folders.setdefault(folder, {})
            for name in [name for name in names if own.get(name, False) != names[name]]:
                self.set(folder + "/" + name, names[name])
        self.links.update(other.links)
        self.unsure = self.unsure or other.unsure
        self.reads_clock = self.reads_clock or other.reads_clock
        self.changed_at = max(self.changed_at, other.changed_at)

    def moved(self, new_path: Callable[[str], Optional[str]]) -> "Inputs":
        """The same record for files in other places. Those that `new_path` gives no place are left out."""
        moved = Inputs(dict(self.document, folders={}, links={}))
        for path, state in self.states():
            place = new_path(path)
            if place:
                moved.set(place, state)
        for path, target in self.links.items():
            place = new_path(path)
            if place:
                moved.links[place] = target
        return moved

    def are_unchanged(self) -> bool:
        """The stamps of files whose content is the same are brought up to date."""
        try:
            return (
                not self.unsure
                and all(os.readlink(path) == target for path, target in self.links.items())
                and all(self._is_unchanged(folder, names) for folder, names in self.folders.items())
            )
        except (OSError, ValueError):
            return False

    def _is_unchanged(self, folder: str, names: Dict[str, Any]) -> bool:
        read = {name: state for name, state in names.items() if state and "@" in state}
        for name in _with_other_stamps(folder, read) if read else ():
            path, digest = folder + "/" + name, read[name].partition("@")[0]
            status = os.stat(path)
            if _digest_of_file(path, status, digest.startswith(_LINKED)) != digest:
                return False
            names[name] = state_of_read(digest, status)
            self.files_read_again += names[name] != read[name]
        others = names.keys() - read.keys()
        if len(others) > _FEW_NAMES:
            with suppress(OSError):
                listed = set(os.listdir(folder + "/"))
                others = {name for name in others if names[name] or name in listed}
        for name in others:
            look = _listing_of if (names[name] or "").startswith(LISTING) else kind_of
            if look(folder + "/" + name) != names[name]:
                return False
        return True


def _with_other_stamps(folder: str, read: Dict[str, str]) -> List[str]:
    """This runs for each of torch's 5,000 headers in a load that has nothing to build."""
    below = os.open(
        folder + "/", getattr(os, "O_PATH", os.O_RDONLY)
    )  # which spares walking the path each time
    try:
        return [
            name for name, state in read.items() if not state.endswith(_stamp(os.stat(name, dir_fd=below)))
        ]
    finally:
        os.close(below)
