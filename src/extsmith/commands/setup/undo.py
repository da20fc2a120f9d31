"""`setup --undo`: takes back the patch, and removes what was built from the repository."""

from __future__ import annotations

import tempfile
from contextlib import suppress
from pathlib import Path

from extsmith.commands.setup.record import FileChange, Record, state_of
from extsmith.fetch.git import git
from extsmith.mend.result import Mending
from extsmith.model.cause import Fix
from extsmith.model.errors import BlockedError, UsageError
from extsmith.model.setup import UndoOutcome
from extsmith.probe.packages import Installed
from extsmith.probe.python import probe_python
from extsmith.system.files import read_json


def undo(root: Path, *, dry_run: bool) -> UndoOutcome:
    record = Record.read(root)
    if record.is_foreign:
        raise UsageError(
            f"{record.file} was not written by your `setup` in this folder, so nothing was undone",
            "Run --undo as the user, and in the folder, that ran `setup`. In a checkout, `git diff` shows the patch",
        )
    originals, removed, conflicts = {}, [], []
    for path, change in sorted(record.files.items(), reverse=True):  # a folder comes after its contents
        state = state_of(root / path)
        if state in (None, change.before):
            continue
        if state == change.after and not change.before:
            removed.append(path)
        elif state == change.after and change.before:
            originals[path] = record.saved(change.before).read_bytes()
        elif change.is_patch and change.before:
            if (merged := _without_patch(record, path, change)) is None:
                conflicts.append(f"{path}, whose original is {record.saved(change.before)}")
            else:
                originals[path] = merged
    if conflicts:
        fix = Fix(
            "Take your own edit of those lines back, or copy the original over the file, and run --undo again"
        )
        summary = "the patched lines have been edited since, so nothing was undone"
        raise BlockedError("stale-build-state", summary, fix, evidence=tuple(conflicts))
    packages = {
        name: files
        for python, name, url in record.installed
        if (files := _installed_files(python, name, url))
    }
    if not dry_run:
        Mending(files=originals, originals={path: (root / path).read_bytes() for path in originals}).apply(
            root
        )
        for file in (
            *(file for files in packages.values() for file in files),
            *(root / path for path in removed),
        ):
            _remove_unless_in_use(file)
        record.delete()
    return UndoOutcome(
        restored=tuple(sorted(originals)),
        removed=tuple(sorted(removed)),
        uninstalled=tuple(packages),
        dry_run=dry_run,
    )


def _without_patch(record: Record, path: str, change: FileChange) -> bytes | None:
    """Keeps the user's later edits. None if they touch the patched lines."""
    with tempfile.TemporaryDirectory(prefix="extsmith-") as folder:
        copy = Path(folder, "merged")
        copy.write_bytes((record.root / path).read_bytes())
        versions = (record.saved(change.after), record.saved(change.before or ""))
        return copy.read_bytes() if git(copy.parent, "merge-file", copy, *versions).ok else None


def _installed_files(interpreter: str, name: str, url: str) -> list[Path]:
    """Each folder comes after its contents. There are none if the package has since come from elsewhere."""
    try:
        python = probe_python(Path(interpreter))[0]
    except UsageError:  # the environment is gone
        return []
    installed = Installed(python)
    folder, distribution = installed.folder(name), installed.get(name)
    if not folder or not distribution or (read_json(folder / "direct_url.json") or {}).get("url") != url:
        return []
    site = folder.parent
    files = {Path(site, file).parent.resolve() / file.name for file in distribution.files or ()}
    files |= {cached for file in files for cached in (file.parent / "__pycache__").glob(f"{file.stem}.*.pyc")}
    folders = {parent for file in files for parent in file.parents if site.resolve() in parent.parents}
    return sorted(files | folders, reverse=True)


def _remove_unless_in_use(path: Path) -> None:
    """A folder stays if something else has been put in it."""
    if path.is_dir() and not path.is_symlink():
        with suppress(OSError):
            path.rmdir()
    else:
        path.unlink(missing_ok=True)
