"""Makes the paths that a build wrote into its wheel outlive the private copy."""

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

from extsmith.binary.image import Image, UnreadableFileError
from extsmith.compile.events import EventReader
from extsmith.compile.paths import CODE_SUFFIXES, CopyPaths
from extsmith.fetch.folders import tree_digest
from extsmith.report.progress import Progress

_FOR_OTHER_BUILDS = (".pc", ".la", ".cmake")  # nothing reads them when the package runs
_CONSTANTS = r"\.l?(ro)?data"  # not debug information, nor device code, which may be compressed
_PIECE_BYTES = 8  # a compiler may store a string in pieces as short as this


def _files_with(site: Path, text: str) -> Iterator[Path]:
    for file in sorted(site.rglob("*")):
        if file.is_file() and not file.is_symlink() and file.stat().st_size:
            with file.open("rb") as stream, mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as content:
                is_there = content.find(os.fsencode(text)) >= 0
            if is_there:
                yield file


def _sections(file: Path, names: str) -> list[tuple[int, int]]:
    with suppress(UnreadableFileError), Image(file) as image:
        return [span for name, span in image.sections.items() if re.match(names, name)]
    return []


def _compiled_code(site: Path, names: str) -> Iterator[bytes]:
    for file in _files_with(site, "\x7fELF"):
        with file.open("rb") as stream:
            yield from (
                os.pread(stream.fileno(), end - start, start) for start, end in _sections(file, names)
            )


def mentions_of(site: Path, folder: Path) -> Iterator[bytes]:
    """The strings in a wheel's files that start with this path, other than in debug information."""
    for file in _files_with(site, str(folder)):
        content = file.read_bytes()
        is_elf = content.startswith(b"\x7fELF")
        for start, end in _sections(file, rf"{_CONSTANTS}|\.dynstr") if is_elf else [(0, len(content))]:
            yield from re.findall(re.escape(os.fsencode(folder)) + rb"[^\0\n]*", content[start:end])


def kept_files_folder() -> Path:
    import platformdirs

    return platformdirs.user_data_path("extsmith")


def _may_be_compiled_in(path: str, site: Path, paths: CopyPaths) -> bool:
    """A macro may be unused, or name a header."""
    tail = os.fsencode(path.removeprefix(paths.project))
    if len(tail) < 2 * _PIECE_BYTES and not path.endswith(CODE_SUFFIXES):
        return True
    pieces = [tail[start : start + _PIECE_BYTES] for start in range(max(len(tail) - _PIECE_BYTES, 0) + 1)]
    pieces.append(os.path.basename(path).encode("utf-32-le", "replace")[:16])
    return any(piece in code for code in _compiled_code(site, rf"\.text|{_CONSTANTS}") for piece in pieces)


def keep_generated(site: Path, state: Path, paths: CopyPaths, progress: Progress) -> str | None:
    """Keeps the generated files that compiled code names. If any, returns KEPT_VARIABLE's value for another build."""
    told = {event["baked"] for event in EventReader(state).new_events() if "baked" in event}
    if not told:
        return None
    named = {path for path in told if paths.generated_part(path) and _may_be_compiled_in(path, site, paths)}
    for code in _compiled_code(site, _CONSTANTS):  # such as SOURCE_DIR "/out/kernel.ptx", and __FILE__
        found = (path for _, path in paths.mentions(code, paths.project, rooted=False))
        named.update(path for path in found if not path.endswith(CODE_SUFFIXES))
    generated = sorted(set(filter(None, map(paths.generated_part, named))))
    if not generated:
        return None
    folder = os.path.commonpath([paths.project, *generated])
    stand_in = _keep(folder, generated, paths, progress)
    return json.dumps([generated, folder, stand_in]) if stand_in else None


def _keep(folder: str, generated: list[str], paths: CopyPaths, progress: Progress) -> str | None:
    """A stand-in for the user's folder, where pip would leave them. Not in the cache, which may be cleared."""

    def fill(path: str, kept: Path) -> None:
        copied = paths.root + path
        is_new = any(Path(path).is_relative_to(each) for each in generated) and paths.is_generated(path)
        if not is_new and not any(Path(path) in Path(each).parents for each in generated):
            if os.path.lexists(path):
                kept.symlink_to(path)
        elif os.path.islink(copied):
            kept.symlink_to(os.readlink(copied).removeprefix(paths.root))
        elif os.path.isdir(copied):
            kept.mkdir()
            users = map(str, Path(path).iterdir()) if os.path.isdir(path) else ()
            wanted = (each for target in map(Path, generated) for each in (target, *target.parents))
            for child in {
                *paths.below(path),
                *users,
                *(str(each) for each in wanted if each.name and each.parent == Path(path)),
            }:
                fill(child, kept / os.path.basename(child))
        else:
            shutil.copy2(copied, kept)

    home, name = kept_files_folder(), os.path.basename(folder) or "root"
    said = f"the package names {', '.join(generated)}, which its build made"
    try:
        home.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=home, prefix=".") as scratch:
            (new := Path(scratch, "new")).mkdir()
            fill(folder, new / name)
            if not (lasting := home / tree_digest(new, behind_links=False)[:12]).exists():
                new.rename(lasting)
    except OSError as error:
        progress.warn(f"{said}, and that cannot be kept in {home}: {error.strerror}. Install it with -e")
        return None
    progress.note(f"{said}; that is kept in {lasting}")
    return str(lasting / name)


def fix_paths(site: Path, paths: CopyPaths, progress: Progress) -> None:
    """In generated text, and in what was compiled without the compiler wrapper."""
    kept: dict[str, str | None] = {}

    def fixed(content: bytes, *, same_size: bool, may_keep: bool) -> bytes:
        """In a binary the length of a string may be compiled in, so it is kept by slashes in front."""
        pieces, position = [], 0
        for start, path in paths.mentions(content):
            old, new = paths.root, ""
            if may_keep and (made := paths.generated_part(path)):
                if made not in kept:
                    kept[made] = _keep(made, [made], paths, progress)
                if stand_in := kept[made]:
                    old, new = paths.root + path, stand_in + os.path.normpath(path).removeprefix(made)
                    new += "/" * path.endswith("/")
            size, replacement = len(os.fsencode(old)), os.fsencode(new)
            if start >= position and (len(replacement) <= size or not same_size):
                pieces += [content[position:start], replacement.rjust(size * same_size, b"/")]
                position = start + size
        return b"".join([*pieces, content[position:]])

    for file in _files_with(site, paths.root + "/"):
        content = bytearray(file.read_bytes())
        is_text, is_elf = b"\0" not in content, content.startswith(b"\x7fELF")
        is_pickle = re.match(rb"\x80[\2-\5]", content)
        for start, end in _sections(file, _CONSTANTS) if is_elf else [(0, len(content))]:
            part = bytes(content[start:end])
            if is_text or is_elf or is_pickle or file.suffix == ".pyc":  # others may have checksums
                may_keep = file.suffix not in _FOR_OTHER_BUILDS
                content[start:end] = part = fixed(part, same_size=not is_text, may_keep=may_keep)
            if left := next(paths.mentions(part), None):
                progress.warn(
                    f"{file.relative_to(site)} names {left[1]} in the private copy, which is deleted after "
                    "the build. If it needs that path, install with -e"
                )
        file.write_bytes(content)
