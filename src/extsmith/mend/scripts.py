"""Picks, of the mends that reading suggests for Python, Cython and build scripts, those that a failure calls for."""

from __future__ import annotations

import posixpath
import re

from extsmith.knowledge.files import table
from extsmith.mend.result import Mending

_CYTHON_FILES = (".pyx", ".pxd", ".pxi")
_LOST_NAME = re.compile(r"^(Attribute|Import|ModuleNotFound)Error\b", re.MULTILINE)
_FRAME = re.compile(r'^\s*File "([^"\n]+)", line (\d+)', re.MULTILINE)
_CYTHON_ERROR = re.compile(r"^(?!warning)(?:.*/)?([^/\n]+\.(?:pyx|pxd|pxi)):\d+:\d+: ", re.MULTILINE)
_CMAKE_ERROR = re.compile(r"CMake Error at (.+?):(\d+) \((?i:cmake_minimum_required|cmake_policy)\)")


def _python_fails(planned: Mending, output: str) -> bool:
    """Whether a traceback passes through a line that a mend would change."""
    frames = [(path, int(line)) for path, line in _FRAME.findall(output)] if _LOST_NAME.search(output) else []
    return any(
        line == change.line and _is_same_file(path, change.file)
        for path, line in frames
        for change in planned.changes
    )


def _is_same_file(in_traceback: str, in_tree: str) -> bool:
    """An installed file keeps its name, wherever the tree had it. An __init__.py goes by its package's."""
    if in_traceback == "<string>":  # setuptools runs setup.py with exec
        return posixpath.basename(in_tree) == "setup.py"
    parts = in_tree.split("/")[-2 if in_tree.endswith("/__init__.py") else -1 :]
    return in_traceback.split("/")[-len(parts) :] == parts


def _cmake_files(planned: Mending, output: str) -> set[str]:
    """CMake names a file from its own top folder, which is not known. Each error mends the next that fits."""
    found: set[str] = set()
    for path, line in _CMAKE_ERROR.findall(output):
        files = {each.file for each in planned.changes if each.rule == "cmake"} - found
        named = {each for each in files if f"/{each}".endswith(f"/{path}") or path.endswith(f"/{each}")}
        at_line = named & {each.file for each in planned.changes if each.line == int(line)}
        templates = {each for each in files if each.endswith(".in")}
        found.update(sorted(at_line or named or templates, key=lambda each: (each.count("/"), each))[:1])
    return found


def called_for(planned: Mending, output: str, *, cxx_is_mended: bool) -> Mending:
    """`output` is that of the failures so far.

    Python that has lost a name fails only when the line runs, which no build can show. So all of it is mended
    once the project has failed for its age, and none while it works as it is.
    """
    files = _cmake_files(planned, output)
    cython_fails = not set(_CYTHON_ERROR.findall(output)).isdisjoint(map(posixpath.basename, planned.files))
    if cxx_is_mended or cython_fails or _python_fails(planned, output):
        files |= {name for name in planned.files if name.endswith((".py", *_CYTHON_FILES))}
    missed = {row["uses"] for row in table("mends/python")["setuptools"] if re.search(row["error"], output)}
    requirements = tuple(each for each in planned.remaining if each.requirement and each.name in missed)
    return planned.of_files(files) | Mending(remaining=requirements)
