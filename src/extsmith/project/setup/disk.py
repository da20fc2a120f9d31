"""The files as a script sees them: the source tree under a placeholder root, and a record of what it would write."""

from __future__ import annotations

import fnmatch
import posixpath
import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from extsmith.model.source_scan import Mention, SourceLocation
from extsmith.model.source_tree import SourceTree, joined
from extsmith.project.setup.control_flow import ControlFlow
from extsmith.project.setup.values import (
    UNKNOWN,
    Instance,
    Maybe,
    Native,
    Raised,
    Unknown,
    is_known,
    items_of,
    maybe,
    options_of,
)

TOP = "/<tree>/top"
CUDA_HOME = "/<cuda>"
TORCH_HOME = "/<torch>"
_MAX_FOLDER_DEPTH = 30


class WalkResult(list[Any]):
    """The result of os.walk. A loop may remove folders from it, which are then skipped."""

    def rows(self) -> Iterator[Any]:
        entered: dict[str, tuple[list[Any], bool]] = {}
        for row in self:
            parent, name = posixpath.split(row[0])
            folders, sure = entered.get(parent, ([], True)) if entered else ([name], True)
            if name in folders or not is_known(folders):
                sure = sure and name in folders
                entered[row[0].rstrip("/")] = (row[1], sure)
                yield row if sure else Maybe(row)


class VirtualDisk:
    def __init__(self, tree: SourceTree, project: str, flow: ControlFlow) -> None:
        self.tree = tree
        self.flow = flow
        self.folder: str | None = joined(TOP, project)  # the current one; None once it is unknown
        self.written: set[str] = set()
        self.writes_more = False
        self.edits_sources = False
        self.fetches_submodules = False

    def absolute(self, path: Any) -> str:
        if self.folder is None and not str(path).startswith("/"):
            raise ValueError
        return joined(self.folder or "/", _path_text(path))

    def inside(self, path: Any) -> str | None:
        """The path relative to the source tree, or None if it is unknown or outside."""
        if not isinstance(path, str | PurePosixPath) or (
            self.folder is None and not str(path).startswith("/")
        ):
            return None
        whole = self.absolute(path)
        return whole[len(TOP) + 1 :] if f"{whole}/".startswith(f"{TOP}/") else None

    def may_appear(self, path: str) -> bool:
        return self.writes_more or any(
            f"{path}/".startswith(f"{written}/") or written.startswith(f"{path}/") for written in self.written
        )

    def is_a(self, path: Any, *kinds: str) -> Any:
        inside = self.inside(path)
        if inside is None:
            is_of_cuda = re.fullmatch(rf"{CUDA_HOME}(/bin(/nvcc)?|/include|/lib64)?", self.absolute(path))
            return ("file" if is_of_cuda[2] else "folder") in kinds if is_of_cuda else UNKNOWN
        kind = self.tree.kind(inside)
        unsettled = self.may_appear(inside) or self.fetches_submodules or ".git" in inside.split("/")
        return UNKNOWN if inside in self.written or (unsettled and not kind) else kind in kinds

    def write(self, *paths: Any) -> None:
        for path in (option for argument in paths for option in options_of(argument)):
            inside = self.inside(path)
            if inside is not None:
                self.written.add(inside)
            elif not isinstance(path, str | PurePosixPath) or self.folder is None:
                self.writes_more = True

    def open(self, file: Any, mode: Any = "r", *_: Any, **__: Any) -> Any:
        if not isinstance(mode, str) or set(mode) & set("wax+"):
            self.write(file)
            return Instance(
                "file",
                {name: Native(lambda *_: None, strict=False) for name in ("write", "writelines", "close")},
            )
        inside = self.inside(file)
        if inside is not None and self.is_a(file, "file", "folder") is False:
            raise Raised("FileNotFoundError", Mention(inside, SourceLocation(*self.flow.where), True))
        if inside is None or self.is_a(file, "file") is not True:
            return UNKNOWN
        content = self.tree.text(inside)
        lines = content.splitlines(keepends=True)
        methods = {"read": lambda: content, "readlines": lambda: list(lines), "close": lambda: None}
        return Instance("file", {"lines": lines, **{name: Native(run) for name, run in methods.items()}})

    def _with_more(self, found: list[Any], folder: str) -> list[Any]:
        may_grow = self.may_appear(folder) or (self.fetches_submodules and not found)
        return [*found, Maybe(UNKNOWN)] if may_grow else found

    def listed(self, folder: Any = ".") -> Any:
        inside = self.inside(folder)
        if inside is None or self.tree.kind(inside) != "folder":
            return UNKNOWN
        return self._with_more(list(self.tree.names(inside)), inside)

    def scanned(self, folder: Any = ".") -> Any:
        """os.scandir. It returns an object, since scripts use it in `with`."""

        def entry(name: str) -> Instance:
            path = posixpath.join(_path_text(folder), name)
            asks = {"is_file": "file", "is_dir": "folder"}
            tests = {ask: Native(partial(self.is_a, path, kind)) for ask, kind in asks.items()}
            return Instance("entry", {"name": name, "path": path, **tests})

        names = items_of(self.listed(folder))
        return Instance("entries", {"lines": [entry(name) if is_known(name) else name for name in names]})

    def walk(self, top: Any, *_: Any, **__: Any) -> Any:
        inside = self.inside(top)
        if inside is None:
            return UNKNOWN
        found = WalkResult()
        for below in self._folders(inside, "", hidden=True):
            names = self.tree.names(joined(inside, below))
            folders = [name for name in names if self.tree.kind(joined(inside, below, name)) == "folder"]
            row = (
                posixpath.join(_path_text(top), below) if below else _path_text(top),
                folders,
                [n for n in names if n not in folders],
            )
            found.append(row)
        return found

    def _folders(self, base: str, below: str, *, hidden: bool) -> Iterator[str]:
        if self.tree.kind(joined(base, below)) == "folder" and below.count("/") < _MAX_FOLDER_DEPTH:
            yield below
            for name in self.tree.names(joined(base, below)):
                if (hidden or name[0] != ".") and self.tree.kind(
                    joined(base, below, name, "pyvenv.cfg")
                ) is None:
                    yield from self._folders(base, posixpath.join(below, name), hidden=hidden)

    def glob(self, pathname: Any, *, recursive: bool = False) -> Any:
        parts = _path_text(pathname).split("/")
        fixed = next((at for at, part in enumerate(parts) if re.search(r"[*?\[]", part)), len(parts) - 1)
        prefix = "/".join(parts[:fixed])
        base = self.inside(prefix or ".")
        if base is None:
            return UNKNOWN
        found = [""]
        for number, part in enumerate(parts[fixed:], fixed + 1):
            if part == "**" and recursive:
                found = [folder for below in found for folder in self._folders(base, below, hidden=False)]
                if number < len(parts):
                    continue
            found = [
                posixpath.join(below, name)
                for below in found
                for name in self.tree.names(joined(base, below))
                if fnmatch.fnmatchcase(name, part) and (name[0] != "." or part[:1] == ".")
            ]
        return self._with_more([posixpath.join(prefix, match) for match in found], base)

    def path_method(self, path: PurePosixPath, name: str) -> Native | None:
        def as_paths(found: Any, base: PurePosixPath) -> Any:
            return (
                found
                if isinstance(found, Unknown)
                else [base / item if is_known(item) else maybe(item) for item in found]
            )

        def read_text(*_: Any, **__: Any) -> Any:
            file = self.open(path)
            return file if isinstance(file, Unknown) else file.names["read"].run()

        methods: dict[str, Callable[..., Any]] = {
            "resolve": lambda **_: PurePosixPath(self.absolute(path)),
            "absolute": lambda: PurePosixPath(self.absolute(path)),
            "exists": lambda: self.is_a(path, "file", "folder"),
            "is_file": lambda: self.is_a(path, "file"),
            "is_dir": lambda: self.is_a(path, "folder"),
            "iterdir": lambda: as_paths(self.listed(path), path),
            "glob": lambda pattern: as_paths(self.glob(path / pattern, recursive=True), PurePosixPath()),
            "rglob": lambda pattern: as_paths(
                self.glob(path / "**" / pattern, recursive=True), PurePosixPath()
            ),
            "open": lambda mode="r", *_, **__: self.open(path, mode),
            "read_text": read_text,
            "mkdir": lambda *_, **__: self.make_folder(path),
            **dict.fromkeys(
                ("write_text", "write_bytes", "touch", "symlink_to", "unlink"),
                lambda *_, **__: self.write(path),
            ),
            **dict.fromkeys(("rename", "replace"), lambda target: self.write(path, target)),
        }
        return Native(methods[name], strict=False) if name in methods else None

    def make_folder(self, path: Any, *_: Any, **__: Any) -> None:
        inside = self.inside(path)
        if inside is not None and not self.tree.kind(inside):
            self.write(path)

    def change_folder(self, path: Any) -> None:
        known = self.inside(path) is not None and not self.flow.is_uncertain
        self.folder = self.absolute(path) if known else None


def _path_text(path: Any) -> str:
    if not isinstance(path, str | PurePosixPath):
        raise TypeError
    return str(path)
