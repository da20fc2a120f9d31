"""Keeps the path of the private copy out of compiled code, which outlives the copy.

A local folder is built at ROOT + its own path, so removing ROOT gives the path that pip's build would have had.
"""

from __future__ import annotations

import filecmp
import fnmatch
import json
import os
import re
import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from extsmith.compile.depfile import files_read
from extsmith.compile.diagnostics import Completed
from extsmith.compile.events import emit_event
from extsmith.cxx.arguments import flattened, option_values, parse_arguments, source_files

ROOT_VARIABLE = "EXTSMITH_COPY_ROOT"
PROJECT_VARIABLE = "EXTSMITH_COPY_OF"
# Set for a second build, if compiled paths lead to files that the first build generated. Its value is JSON: [those
# paths, their folder, the permanent folder that replaces it].
KEPT_VARIABLE = "EXTSMITH_KEPT_FILES"
CODE_SUFFIXES = (".c", ".cc", ".cpp", ".cxx", ".cu", ".hip", ".h", ".hh", ".hpp", ".cuh", ".inl", ".inc")

# What a build leaves behind, and no program reads when it runs.
_INTERMEDIATES = (
    *("*.o", "*.a", "*.d", "build", "*.egg-info", "__pycache__", ".git"),
    *("*.ninja", ".ninja_*", "Makefile", "*.cmake", "CMakeCache.txt", "CMakeFiles"),
)
_PATH_END = re.compile(rb"[^\w.+-]|$")
_FOR_THE_PREPROCESSOR = re.compile(rb"\s*#\s*(include|embed|line|\d)|.*\.incbin")
_LIBRARY_OPTION = re.compile(r"-f(PIC|pic)\b|^-shared$")
_DEFINES_MAIN = re.compile(rb"(?m)^\s*int\s+main\s*\(")
_EMBEDS_A_FILE = re.compile(rb"\.incbin\b|#\s*embed\b")


class CopyPaths(NamedTuple):
    """Methods take the user's paths, without the root."""

    root: str
    project: str

    @property
    def variables(self) -> dict[str, str]:
        return {ROOT_VARIABLE: self.root, PROJECT_VARIABLE: self.project}

    def holds(self, path: str | Path) -> bool:
        """Whether a path, root included, leads to a file inside the copy and not through a link out of it."""
        return os.path.realpath(path).startswith(self.root + "/")

    def mentions(self, text: bytes, start: str = "/", *, rooted: bool = True) -> Iterator[tuple[int, str]]:
        """The offset and path of each path in the text that begins with `start`.

        A path may contain spaces only in the part that exists in the copy.
        """
        root = os.fsencode(self.root)
        before = re.escape(root) if rooted else b"(?<!%s)" % re.escape(root)
        pattern = rb"%s(?=(%s[^\0\n\r\"]{0,4000}))" % (before, re.escape(os.fsencode(start)))
        for found in re.finditer(pattern, text):
            ends = reversed([end.start() for end in _PATH_END.finditer(found[1])])
            known = next((end for end in ends if os.path.exists(root + found[1][:end])), 0)
            rest = re.split(rb"[^\w./+-]", found[1][known:], maxsplit=1)[0]
            yield found.start(), os.fsdecode(found[1][:known] + rest)

    def generated_part(self, path: str) -> str | None:
        """The path, or the new folder that it would be in, if the build has made it."""
        path = os.path.normpath(path)
        existing = next(
            str(other) for other in (path, *Path(path).parents) if os.path.exists(f"{self.root}{other}")
        )
        return (
            existing
            if self.is_generated(existing) and (existing == path or not os.path.exists(existing))
            else None
        )

    def is_generated(self, path: str) -> bool:
        """Whether the copy has something there that the user's folder lacks.

        The project's own folder and those above it never count, since every build leaves files in them.
        """
        copied = self.root + path
        if not os.path.exists(copied) or Path(self.project).is_relative_to(os.path.normpath(path)):
            return False
        if not os.path.exists(path):
            return True
        if os.path.islink(copied) or not self.holds(copied):
            return False
        if not os.path.isdir(copied):
            return os.access(path, os.R_OK) and not filecmp.cmp(copied, path)
        return any(map(self.is_generated, self.below(path)))

    def below(self, folder: str) -> list[str]:
        return [
            os.path.join(folder, name)
            for name in sorted(os.listdir(self.root + folder))
            if not any(fnmatch.fnmatchcase(name, pattern) for pattern in _INTERMEDIATES)
        ]

    def with_users_paths(self, text: bytes) -> bytes:
        """Replaces the copy's paths. Each is reported, since the build may still generate a file there."""
        kept, folder, replacement = json.loads(os.environ.get(KEPT_VARIABLE) or '[[], "/", "/"]')
        for start, path in reversed(list(self.mentions(text))):
            emit_event(baked=path)
            plain, old, new = Path(os.path.normpath(path)), self.root, ""
            is_kept = any(plain.is_relative_to(other) or plain in Path(other).parents for other in kept)
            if is_kept and Path(path).is_relative_to(folder):
                old, new = self.root + folder.rstrip("/"), replacement
            elif path.endswith(CODE_SUFFIXES) and self.is_generated(path):
                continue  # it may be included
            text = text[:start] + os.fsencode(new) + text[start + len(os.fsencode(old)) :]
        return text


def _with_users_paths_in_macros(arguments: list[str], paths: CopyPaths) -> list[str]:
    return [
        os.fsdecode(paths.with_users_paths(os.fsencode(word))) if _defines_a_macro(name, value) else word
        for name, value, words in parse_arguments(arguments)
        for word in words
    ]


def _defines_a_macro(option: str, value: str) -> bool:
    return option == "-D" or (option in ("-Xcompiler", "-Xpreprocessor") and value.startswith("-D"))


def _prefix_map(root: str, role: str) -> list[str]:
    """For __FILE__ and debug information."""
    option = f"-ffile-prefix-map={root}/=/"
    if role != "nvcc":
        return [option]
    return [] if re.search(r"[^\w./+@-]", root) else ["-Xcompiler", option]  # nvcc hands it to a shell


def _rewrite(file: str, paths: CopyPaths) -> None:
    """Replaces the copy's paths in a generated file. Its date stays, or make would compile everything again."""
    with open(file, "rb") as stream:
        text, status = stream.read(), os.fstat(stream.fileno())
    if os.fsencode(paths.root) not in text or b"\0" in text:
        return
    lines = (
        line if _FOR_THE_PREPROCESSOR.match(line) else paths.with_users_paths(line)
        for line in text.split(b"\n")
    )
    if (changed := b"\n".join(lines)) != text:
        handle, partial = tempfile.mkstemp(dir=os.path.dirname(file), prefix=".")
        with open(handle, "wb") as stream:
            stream.write(changed)
        os.chmod(partial, status.st_mode)
        os.utime(partial, ns=(status.st_atime_ns, status.st_mtime_ns))
        os.replace(partial, file)


def _in_copy(files: list[str], paths: CopyPaths) -> set[str]:
    near = (file for file in files if not os.path.isabs(file) or file.startswith(paths.root))
    return {os.path.realpath(file) for file in near if paths.holds(file) and os.path.isfile(file)}


def _any_has(files: set[str], pattern: re.Pattern[bytes]) -> bool:
    return any(pattern.search(Path(file).read_bytes()) for file in files)


def _headers_in_copy(program: list[str], arguments: list[str], role: str, paths: CopyPaths) -> set[str]:
    system_folders = option_values(flattened(arguments, nvcc=role == "nvcc"), "-isystem")
    with suppress(OSError, ValueError):
        return _in_copy(
            files_read(program, arguments, with_system=any(map(paths.holds, system_folders))), paths
        )
    return set()


def compile_with_users_paths(
    program: list[str], arguments: list[str], role: str, compile_: Callable[[list[str]], Completed]
) -> Completed:
    """Calls `compile_`, perhaps more than once, so that its result names the user's folder and not the copy."""
    paths = CopyPaths(os.environ.get(ROOT_VARIABLE, ""), os.environ.get(PROJECT_VARIABLE, ""))
    if not paths.root or not os.path.isdir(paths.root):
        return compile_(arguments)
    mapping = _prefix_map(paths.root, role)

    def mapped(words: list[str]) -> Completed:
        done = compile_([*mapping, *words])  # first, so that a mapping of the project's own wins
        if mapping and done.returncode and b"-ffile-prefix-map" in done.stderr:
            mapping.clear()  # gcc before 8, clang before 10
            return compile_(words)
        return done

    # Code that is not for a library may be a tool that the build runs, which must not write to the user's folder.
    sources = _in_copy(source_files(arguments), paths)
    if not any(map(_LIBRARY_OPTION.search, arguments)) or _any_has(sources, _DEFINES_MAIN):
        return mapped(arguments)
    for source in sources:
        _rewrite(source, paths)
    with tempfile.TemporaryFile(dir=paths.root) as clock:  # a file server's clock may differ from ours
        started = os.fstat(clock.fileno()).st_ctime_ns
    words = _with_users_paths_in_macros(arguments, paths)
    done = mapped(words)
    if done.returncode and words != arguments:  # a macro may be part of the name of a generated header
        done = mapped(words := arguments)
    if done.returncode:
        return done
    headers = _headers_in_copy(program, words, role, paths) - sources
    if words != arguments and _any_has(sources | headers, _EMBEDS_A_FILE):  # a macro may name the file
        return mapped(arguments)
    for header in headers:
        _rewrite(header, paths)
    # Compare dates, since another compile may have rewritten a header after this one read it.
    return mapped(words) if any(os.stat(header).st_ctime_ns >= started for header in headers) else done
