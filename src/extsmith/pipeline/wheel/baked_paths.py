"""Fixes the paths that a build wrote into its wheel, since the private copy that they name is deleted."""

from __future__ import annotations

import json
import mmap
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from extsmith.binary.image import ELF_MAGIC, Image, UnreadableFileError
from extsmith.compile.events import EventReader
from extsmith.compile.paths import CODE_SUFFIXES, CopyPaths
from extsmith.fetch.folders import tree_digest
from extsmith.report.progress import Progress

_BUILD_METADATA_SUFFIXES = (".pc", ".la", ".cmake")  # nothing reads them when the package runs
_DATA_SECTIONS = r"\.l?(ro)?data"  # not debug information, nor device code, which may be compressed
_PIECE_BYTES = 8  # a compiler may store a string in pieces as short as this


def _files_with(site: Path, text: str) -> Iterator[Path]:
    for file in sorted(site.rglob("*")):
        if file.is_file() and not file.is_symlink() and file.stat().st_size:
            with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
                is_there = content.find(os.fsencode(text)) >= 0
            if is_there:
                yield file


def _sections(file: Path, names: str) -> list[tuple[int, int]]:
    with suppress(UnreadableFileError), Image(file) as elf:
        return [span for name, span in elf.sections.items() if re.match(names, name)]
    return []


def _compiled_code(site: Path, names: str) -> Iterator[bytes]:
    for file in _files_with(site, ELF_MAGIC.decode()):
        with file.open("rb") as stream:
            yield from (
                os.pread(stream.fileno(), end - start, start) for start, end in _sections(file, names)
            )


def mentions_of(site: Path, folder: Path) -> Iterator[bytes]:
    """The strings in a wheel's files that start with this path, other than in debug information."""
    for file in _files_with(site, str(folder)):
        content = file.read_bytes()
        is_elf = content.startswith(ELF_MAGIC)
        for start, end in _sections(file, rf"{_DATA_SECTIONS}|\.dynstr") if is_elf else [(0, len(content))]:
            yield from re.findall(re.escape(os.fsencode(folder)) + rb"[^\0\n]*", content[start:end])


def kept_files_folder() -> Path:
    import platformdirs

    return platformdirs.user_data_path("extsmith")


def _may_be_compiled_in(path: str, site: Path, paths: CopyPaths) -> bool:
    """Whether a path from a -D option may be in the compiled code. The macro may be unused, or name a header."""
    tail = os.fsencode(path.removeprefix(paths.project))
    if len(tail) < 2 * _PIECE_BYTES and not path.endswith(CODE_SUFFIXES):
        return True
    pieces = [tail[start : start + _PIECE_BYTES] for start in range(max(len(tail) - _PIECE_BYTES, 0) + 1)]
    pieces.append(os.path.basename(path).encode("utf-32-le", "replace")[:16])
    return any(
        piece in code for code in _compiled_code(site, rf"\.text|{_DATA_SECTIONS}") for piece in pieces
    )


def keep_generated(site: Path, state: Path, paths: CopyPaths, progress: Progress) -> str | None:
    """Keeps the generated files that compiled code names. If any, returns KEPT_VARIABLE's value for another build."""
    reported = {event["baked"] for event in EventReader(state).new_events() if "baked" in event}
    if not reported:
        return None
    named = {
        path for path in reported if paths.generated_part(path) and _may_be_compiled_in(path, site, paths)
    }
    for code in _compiled_code(site, _DATA_SECTIONS):  # such as SOURCE_DIR "/out/kernel.ptx", and __FILE__
        found = (path for _, path in paths.mentions(code, paths.project, rooted=False))
        named.update(path for path in found if not path.endswith(CODE_SUFFIXES))
    generated = sorted(set(filter(None, map(paths.generated_part, named))))
    if not generated:
        return None
    folder = os.path.commonpath([paths.project, *generated])
    mirror = _mirror_folder(folder, generated, paths, progress)
    return json.dumps([generated, folder, mirror]) if mirror else None


def _mirror_folder(folder: str, generated: list[str], paths: CopyPaths, progress: Progress) -> str | None:
    """Mirrors the user's folder with the generated files added, as pip would leave it. The cache may be cleared, so
    the mirror is in the user's data folder.
    """

    def fill(path: str, kept: Path) -> None:
        copied = paths.root + path
        is_new = any(Path(path).is_relative_to(target) for target in generated) and paths.is_generated(path)
        if not is_new and not any(Path(path) in Path(target).parents for target in generated):
            if os.path.lexists(path):
                kept.symlink_to(path)
        elif os.path.islink(copied):
            kept.symlink_to(os.readlink(copied).removeprefix(paths.root))
        elif os.path.isdir(copied):
            kept.mkdir()
            users = map(str, Path(path).iterdir()) if os.path.isdir(path) else ()
            wanted = (ancestor for target in map(Path, generated) for ancestor in (target, *target.parents))
            for child in {
                *paths.below(path),
                *users,
                *(str(ancestor) for ancestor in wanted if ancestor.name and ancestor.parent == Path(path)),
            }:
                fill(child, kept / os.path.basename(child))
        else:
            shutil.copy2(copied, kept)

    home, name = kept_files_folder(), os.path.basename(folder) or "root"
    message = f"the package names {', '.join(generated)}, which its build made"
    try:
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home, prefix=".") as scratch:
            (new := Path(scratch, "new")).mkdir()
            fill(folder, new / name)
            if not (permanent := home / tree_digest(new, behind_links=False)[:12]).exists():
                new.rename(permanent)
    except OSError as error:
        progress.warn(f"{message}, and that cannot be kept in {home}: {error.strerror}. Install it with -e")
        return None
    progress.note(f"{message}; that is kept in {permanent}")
    return str(permanent / name)


def fix_paths(site: Path, paths: CopyPaths, progress: Progress) -> None:
    """Fixes paths in generated text, and in code that was compiled without the compiler wrapper."""
    kept: dict[str, str | None] = {}

    def fixed(content: bytes, *, same_size: bool, may_keep: bool) -> bytes:
        """In a binary a string's length may be compiled in, so the new path is padded with leading slashes."""
        pieces, position = [], 0
        for start, path in paths.mentions(content):
            old, new = paths.root, ""
            if may_keep and (made := paths.generated_part(path)):
                if made not in kept:
                    kept[made] = _mirror_folder(made, [made], paths, progress)
                if mirror := kept[made]:
                    old, new = paths.root + path, mirror + os.path.normpath(path).removeprefix(made)
                    new += "/" * path.endswith("/")
            size, replacement = len(os.fsencode(old)), os.fsencode(new)
            if start >= position and (len(replacement) <= size or not same_size):
                pieces += [content[position:start], replacement.rjust(size * same_size, b"/")]
                position = start + size
        return b"".join([*pieces, content[position:]])

    for file in _files_with(site, paths.root + "/"):
        content = bytearray(file.read_bytes())
        is_text, is_elf = b"\0" not in content, content.startswith(ELF_MAGIC)
        is_pickle = re.match(rb"\x80[\2-\5]", content)
        for start, end in _sections(file, _DATA_SECTIONS) if is_elf else [(0, len(content))]:
            part = bytes(content[start:end])
            if is_text or is_elf or is_pickle or file.suffix == ".pyc":  # others may have checksums
                may_keep = file.suffix not in _BUILD_METADATA_SUFFIXES
                content[start:end] = part = fixed(part, same_size=not is_text, may_keep=may_keep)
            if left := next(paths.mentions(part), None):
                progress.warn(
                    f"{file.relative_to(site)} names {left[1]} in the private copy, which is deleted after "
                    "the build. If it needs that path, install with -e"
                )
        file.write_bytes(content)
