"""Models of os, glob, pathlib and shutil. Writes are recorded and never performed."""

from __future__ import annotations

import fnmatch
import posixpath
from collections.abc import Callable
from pathlib import PurePosixPath
from typing import Any

from extsmith.cxx.external_headers import torch_has_header
from extsmith.project.setup import operations
from extsmith.project.setup.disk import CUDA_HOME, TORCH_HOME
from extsmith.project.setup.state import InterpreterState
from extsmith.project.setup.values import UNKNOWN, Native, Unknown


def file_functions(state: InterpreterState) -> dict[str, Any]:
    disk = state.disk

    def copy(_: Any, target: Any, *__: Any, **___: Any) -> None:
        disk.write(target)

    def join(*parts: Any) -> Any:
        path = operations.apply(posixpath.join, parts)
        return Unknown(f"{parts[0]}/") if path is UNKNOWN and isinstance(parts[0], str) else path

    strict: dict[str, Callable[..., Any]] = {
        **{
            f"os.path.{name}": getattr(posixpath, name)
            for name in ("dirname", "basename", "split", "splitext", "normpath", "isabs")
        },
        "os.path.abspath": disk.absolute,
        "os.path.relpath": lambda path, start=".": posixpath.relpath(
            disk.absolute(path), disk.absolute(start)
        ),
        "os.path.exists": lambda path: _exists(state, path, "file", "folder"),
        "os.path.isfile": lambda path: _exists(state, path, "file"),
        "os.path.isdir": lambda path: _exists(state, path, "folder"),
        "os.fspath": lambda path: str(PurePosixPath(path)),
        "os.getcwd": lambda: disk.absolute("."),
        "os.listdir": disk.listed,
        "os.walk": disk.walk,
        "glob.glob": disk.glob,
        "fnmatch.fnmatch": fnmatch.fnmatchcase,
        "fnmatch.filter": lambda names, pattern: [n for n in names if fnmatch.fnmatchcase(n, pattern)],
        "os.scandir": disk.scanned,
        "os.path.expanduser": lambda path: UNKNOWN if str(path).startswith("~") else path,
        "shutil.which": lambda name: (
            f"{CUDA_HOME}/bin/nvcc" if name == "nvcc" and state.config.cuda else UNKNOWN
        ),
    }
    lenient: dict[str, Callable[..., Any]] = {
        "os.path.join": join,
        "io.open": disk.open,
        "os.chdir": disk.change_folder,
        **dict.fromkeys(("os.mkdir", "os.makedirs"), disk.make_folder),
        **dict.fromkeys(("os.remove", "os.unlink", "shutil.rmtree"), lambda path, *_, **__: disk.write(path)),
        **dict.fromkeys(
            (
                "os.symlink",
                "os.link",
                "shutil.copy",
                "shutil.copy2",
                "shutil.copyfile",
                "shutil.copytree",
            ),
            copy,
        ),
        **dict.fromkeys(("os.rename", "os.replace", "shutil.move"), disk.write),
    }
    constants = {
        f"{module}.{name}": getattr(posixpath, name)
        for module in ("os", "os.path")
        for name in ("sep", "curdir", "pardir", "extsep", "pathsep")
    }
    return {
        **constants,
        "pathlib.Path": Native(
            PurePosixPath, names={"cwd": Native(lambda: PurePosixPath(disk.absolute(".")))}
        ),
        **{name: Native(run, strict=name in strict) for name, run in (strict | lenient).items()},
    }


def _exists(state: InterpreterState, path: Any, *kinds: str) -> Any:
    """Scripts look for one of torch's headers to tell which torch it is."""
    header = state.disk.absolute(path).removeprefix(f"{TORCH_HOME}/include/")
    if header.startswith("/") or "." not in posixpath.basename(header):
        return state.disk.is_a(path, *kinds)
    present = torch_has_header(state.config, header)
    return UNKNOWN if present is None else present and "file" in kinds
