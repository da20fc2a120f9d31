"""Tracks what patches and builds change in a repository, to roll it back on failure and record it for --undo."""

from __future__ import annotations

import os
import shutil
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from extsmith.commands.setup.record import FOLDER, FileChange, Record, state_of
from extsmith.commands.setup.repository import pattern
from extsmith.fetch.folders import is_environment
from extsmith.guest.in_place import is_library_name
from extsmith.mend.result import Mending
from extsmith.model.setup import Component
from extsmith.system.cache import Cache
from extsmith.system.files import digest_of, remove
from extsmith.system.transaction import Transaction, all_or_nothing, roll_back_unfinished

_Stamp = tuple[int, int] | None  # the size and time of a file; None for a folder


def _journal(root: Path, cache: Cache) -> Path:
    return cache.use("editable", f"{digest_of(root)}-patch")


def roll_back_interrupted(root: Path, cache: Cache) -> bool:
    journal = _journal(root, cache)
    return journal.exists() and roll_back_unfinished(journal)


def _outputs(root: Path, components: Collection[Component]) -> dict[str, _Stamp]:
    """Only what is known to come from a build, since other programs may write to the repository meanwhile."""
    found: dict[str, _Stamp] = {}
    is_output = pattern("files", "build_outputs").fullmatch
    generated = {path for component in components for path in component.generated_files}
    build_folders = tuple(
        f"{c.build_folder}/" for c in components if c.build_folder and c.build_folder != c.path
    )
    for folder, children, names in os.walk(root):
        children[:] = [
            name
            for name in children
            if name not in (".git", FOLDER) and not is_environment(Path(folder, name))
        ]
        start = Path(folder).relative_to(root).as_posix()
        from_cython = {name[:-3] + end for name in names if name.endswith(".pyx") for end in ("c", "cpp")}
        for name in (*children, *names):
            path = name if start == "." else f"{start}/{name}"
            is_generated = path in generated or f"{path}/".startswith(build_folders)
            if name in from_cython or is_generated or is_output(path):
                with suppress(FileNotFoundError):
                    status = os.lstat(root / path)
                    found[path] = None if name in children else (status.st_size, status.st_mtime_ns)
    return found


class Changes:
    def __init__(
        self, record: Record, transaction: Transaction, scratch: Path, components: Collection[Component]
    ) -> None:
        self.record, self._root, self._transaction = record, record.root, transaction
        self._components = components
        self._patched: dict[str, tuple[bytes | None, bytes]] = {}  # the original and the new content
        self._before = _outputs(self._root, components)
        self._backups: dict[str, Path] = {}
        for number, (path, stamp) in enumerate(self._before.items()):
            # Build folders are large, and only their libraries are used by anything but the next build.
            is_intermediate = "build" in path.split("/")[:-1] and not is_library_name(path.rpartition("/")[2])
            if stamp and not is_intermediate and not (self._root / path).is_symlink():
                self._backups[path] = Path(shutil.copy2(self._root / path, scratch / str(number)))

    def apply(self, mending: Mending) -> None:
        if not mending.files:
            return
        self._transaction.note(*(self._root / name for name in mending.files))
        mending.apply(self._root)
        self._transaction.note()  # so that a rollback keeps what the user edits from now on
        for name, content in mending.files.items():
            original = self._patched[name][0] if name in self._patched else mending.originals.get(name)
            self._patched[name] = (original, content)

    def _written(self) -> list[str]:
        """Each folder comes after its contents."""
        now = _outputs(self._root, self._components).items()
        changed = (path for path, stamp in now if path not in self._before or self._before[path] != stamp)
        return sorted((path for path in changed if path not in self._patched), reverse=True)

    def roll_back_builds(self) -> None:
        written = self._written()
        for path in written:
            if path not in self._before:
                remove(self._root / path)
        for path, backup in self._backups.items():
            file = self._root / path
            if path in written or not os.path.lexists(file):  # a script may start with `make clean`
                remove(file)
                file.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy2(backup, file)

    def add_to_record(self) -> None:
        record = self.record
        for path, (original, content) in self._patched.items():
            before, earlier = None if original is None else record.save(original), record.files.get(path)
            is_continued = earlier and earlier.after == before  # then --undo goes back to before both
            record.files[path] = FileChange(
                earlier.before if earlier and is_continued else before, record.save(content), True
            )
        for path in self._written():
            earlier, after = record.files.get(path), state_of(self._root / path) or "0"
            if earlier and not earlier.is_patch:
                record.files[path] = FileChange(earlier.before, after)
            elif path in self._backups:
                record.files[path] = FileChange(record.save(self._backups[path].read_bytes()), after)
            elif path not in self._before:
                record.files[path] = FileChange(None, after)


@contextmanager
def tracked(
    record: Record,
    cache: Cache,
    components: Collection[Component] = (),
    before_writing: Callable[[], None] = lambda: None,
) -> Iterator[Changes]:
    """`before_writing` is called once the record lists the changed files."""
    with cache.work_folder() as scratch, all_or_nothing(_journal(record.root, cache)) as transaction:
        changes = Changes(record, transaction, scratch, components)
        try:
            yield changes
            if os.access(record.root, os.W_OK):
                changes.add_to_record()
                before_writing()
                record.write()
        except BaseException:
            changes.roll_back_builds()
            raise
