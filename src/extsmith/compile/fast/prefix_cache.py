"""Caches the preprocessor's work on a file's prefix: its first #include lines, up to one of torch's main headers.

An entry is a folder with the prefix's preprocessed text, a header that defines the macros as the prefix leaves
them, and an empty stub for each header that has `#pragma once`. Given the macros and the stubs, the preprocessor
runs through the file as if it had already read the prefix. The cached text is then inserted into its output.
"""

from __future__ import annotations

import fcntl
import hashlib
import marshal
import os
import re
import shutil
import tempfile
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from extsmith.compile.events import state_folder
from extsmith.compile.fast.eviction import evict
from extsmith.compile.fast.first_includes import FirstIncludes, first_includes
from extsmith.compile.fast.host_command import HostCommand
from extsmith.compile.fast.preprocessor import PrefixSpan, Preprocessed, Preprocessor, read_text, write_text
from extsmith.compile.fast.pruning.lexing import fingerprint, path_as_latin1
from extsmith.compile.fast.pruning.libraries import libraries_of
from extsmith.compile.fast.requests import PrepareRequest
from extsmith.compile.fast.settings import (
    INTERACTIVE_VARIABLE,
    PREPARE_VARIABLE,
    FastCompileError,
    FastSettings,
)
from extsmith.compile.header_scan import HeaderScan, SearchRoots
from extsmith.compile.line_markers import Headers, headers_in
from extsmith.compile.search_path import search_path_of
from extsmith.compile.slots import Slots
from extsmith.cxx.arguments import INCLUDE_FOLDER_OPTIONS, option_values, parse_arguments
from extsmith.guest.inputs import Inputs
from extsmith.system.files import partial_prefix, replacing

_AFFECTS_ONLY_MACROS = re.compile(r"-([DUOgm]|W(?!p,))")
_IS_NO_HEADER = re.compile(r"^\.|\.(o|d|so|a|py[cdi]?|cpp|cc|cu|ninja|txt|md|json|log|lock)$")
_ONCE = re.compile(rb'^[ \t]*#[ \t]*pragma[ \t]+once\b|_Pragma\s*\(\s*"once', re.MULTILINE)
_WORDS_ONLY = bytes(byte if chr(byte).isalnum() or chr(byte) in "_$" else ord(" ") for byte in range(256))
_CODE = re.compile(r"^(?!# \d)[ \t]*\S", re.MULTILINE)
_MAX_USER_FILES = 2000
_MAX_ENTRIES = 24  # about 25 MB each


class _PrefixManifest(NamedTuple):
    macros_at_start: dict[str, str]
    headers: Headers
    inputs: dict[str, Any]  # the headers' contents, and the paths that were searched and did not exist
    once: list[str]  # the real paths of the headers that have `#pragma once`
    sizes: dict[str, int]  # of the entry's other files, to detect damage
    digest: str  # of its text


def _is_installed(path: str, settings: FastSettings) -> bool:
    return f"{path}/".startswith(tuple(f"{folder}/" for folder in settings.library_folders))


def _header_names_in(folder: str) -> list[str] | None:
    """The files that could hide a library's header. None if there are too many to list at every compile."""
    names: list[str] = []
    seen = 0
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if name[0] != ".")
        names += (
            os.path.join(parent[len(folder) :], name)
            for name in sorted(files)
            if not _IS_NO_HEADER.search(name)
        )
        if (seen := seen + len(files) + len(folders)) > _MAX_USER_FILES:
            return None
    return names


def _key(cpp: Preprocessor, includes: list[str], settings: FastSettings) -> str | None:
    """Covers everything but macros. A user's folder counts by the names in it, so that projects share entries."""
    folders, arguments = cpp.include_folders(), parse_arguments(cpp.options)
    user_folders = {
        folder: _header_names_in(folder) for folder in folders if not _is_installed(folder, settings)
    }
    is_unsupported = any(
        argument.name.startswith(("-imacros", "-Wp,", "-Xpre", "-M")) for argument in arguments
    )
    if is_unsupported or None in user_folders.values():
        return None
    options = [
        user_folders.get(value, (name, value)) if name in INCLUDE_FOLDER_OPTIONS else words
        for name, value, words in arguments
        if not _AFFECTS_ONLY_MACROS.match(name)
    ]
    searched = [user_folders.get(folder, folder) for folder in folders]
    return fingerprint(ascii([cpp.program, includes, options, searched]))


def _differing_macros(ours: dict[str, str], theirs: dict[str, str]) -> list[str]:
    return sorted({name for name, _ in ours.items() ^ theirs.items()})


def _load_manifest(folder: Path) -> _PrefixManifest | None:
    with suppress(FileNotFoundError, ValueError, EOFError, TypeError):
        manifest = _PrefixManifest(*marshal.loads((folder / "manifest").read_bytes()))
        if all((folder / name).stat().st_size == size for name, size in manifest.sizes.items()):
            return manifest
    return None


def _may_be_used(macro: str, words: str) -> bool:
    """Whether the headers contain the macro's name, whole or in two halves that ## could join."""
    halves = ((macro[:at], macro[at:]) for at in range(2, len(macro) - 1))
    return f" {macro} " in words or any(
        f" {left} " in words and f" {right} " in words for left, right in halves
    )


def _usable_manifest(folder: Path, macros: dict[str, str]) -> _PrefixManifest | None:
    """An entry still applies if the macros that differ are ones that its headers never use."""
    if not (manifest := _load_manifest(folder)):
        shutil.rmtree(folder, ignore_errors=True)
        return None
    differing = _differing_macros(macros, manifest.macros_at_start)
    words = read_text(str(folder / "words")) if differing else ""
    return None if any(_may_be_used(name, words) for name in differing) else manifest


def _resume_options(folder: Path) -> list[str]:
    return ["-I", str(folder / "once"), "-include", str(folder / "macros.h")]


def _resume(
    cpp: Preprocessor, source: str, first: FirstIncludes, folder: Path, manifest: _PrefixManifest
) -> Preprocessed | None:
    words = read_text(str(folder / "words")) if first.guards else ""
    if any(_may_be_used(guard, words) for guard in first.guards):
        return None
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(cpp.without("-include").run, source, *_resume_options(folder))
        inputs = Inputs(manifest.inputs)
        if not inputs.are_unchanged():
            shutil.rmtree(folder, ignore_errors=True)
            return None
        if inputs.files_read_again:
            with suppress(OSError), replacing(folder / "manifest") as partial:
                partial.write_bytes(marshal.dumps(tuple(manifest._replace(inputs=inputs.document))))
        prefix = read_text(str(folder / "text.ii"))
        text, messages = running.result()
    headers = {name: system for name, system in headers_in(text).items() if not name.startswith(str(folder))}
    # A header that is included by another path has no stub. A warning would name macros.h, not the real header.
    read = set(map(os.path.realpath, headers))
    if messages or not read.isdisjoint(manifest.once) or not read.issuperset(first.user_headers):
        return None
    with suppress(OSError):
        os.utime(folder)
    start = text.index("\n")
    span = PrefixSpan(manifest.digest, start, start + len(prefix))
    return Preprocessed(text[:start] + prefix + text[start:], headers | manifest.headers, b"", span)


def _macros_header(at_start: dict[str, str], at_end: dict[str, str], counter: int) -> str:
    lines = ["#pragma GCC system_header"]
    for name in _differing_macros(at_start, at_end):
        lines += [f"#undef {name}"] * (name in at_start) + [at_end.get(name, "")]
    return "\n".join([*lines, *["#if __COUNTER__\n#endif"] * counter, ""])


def _write_stubs(folder: Path, once: list[str], searched: list[str]) -> None:
    """One for each include name that can only mean that header. Hard links count as one file against a quota."""
    empty = folder / "empty"
    folder.mkdir()
    empty.touch()
    roots = {os.path.realpath(root): set(os.listdir(root)) for root in searched if os.path.isdir(root)}
    for path in once:
        for root in (candidate for candidate in roots if path.startswith(f"{candidate}/")):
            name = path[len(root) + 1 :]
            others = (
                other for other, names in roots.items() if other != root and name.split("/")[0] in names
            )
            if not any(os.path.exists(f"{other}/{name}") for other in others):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                try:
                    os.link(empty, folder / name)
                except OSError:
                    (folder / name).touch()


def _inputs_of(cpp: Preprocessor, prefix: str, headers: Headers, settings: FastSettings) -> Inputs:
    """Leaves out the user's folders, which the key covers, so that other projects can use the entry too."""
    user_folders = {
        os.path.realpath(path) for path in cpp.include_folders() if not _is_installed(path, settings)
    }
    search = search_path_of([cpp.program], [*cpp.options, prefix], "cxx")
    roots = SearchRoots(search, [prefix])
    scan = HeaderScan(roots, [prefix, *headers], ("/",))
    scan.run(option_values(cpp.options, "-include"))
    installed = {
        str(number)
        for number, folder in enumerate(search.folders)
        if os.path.realpath(folder) not in user_folders
    }
    return scan.inputs.moved(lambda path: roots.on_disk(path) if path.split("/")[0] in installed else None)


def _write_entry(
    cpp: Preprocessor, includes: list[str], at_start: dict[str, str], folder: Path, settings: FastSettings
) -> bool:
    """False if the preprocessor cannot be resumed after these includes."""
    prefix, counted = str(folder / "prefix.cpp"), str(folder / "counted.cpp")
    lines = "".join(f"#include <{name}>\n" for name in includes)
    write_text(prefix, lines)
    write_text(counted, f"{lines}__COUNTER__\n")
    at_end = cpp.macros_after(prefix)
    text, messages = cpp.run(counted)
    text, _, counter = text.rstrip().rpartition("\n")
    headers = headers_in(text)
    values = (line.split(" ", 2)[-1] for line in at_start.values() if line.count(" ") > 1)
    words = set(" ".join([text, *values]).encode("latin-1").translate(_WORDS_ONLY).split())
    once: list[str] = []
    for name in headers:
        content = Path(name).read_bytes()
        is_unbalanced = content.count(b"push_macro") != content.count(b"pop_macro")
        if is_unbalanced and not libraries_of(settings.torch).name_of(path_as_latin1(name)):
            return False  # the entry does not hold the stack of saved macros
        words.update(content.translate(_WORDS_ONLY).split())
        once += [os.path.realpath(name)] if _ONCE.search(content) else []
    inputs = _inputs_of(cpp, prefix, headers, settings)
    # An edit to any other header would go unnoticed, and another project would get this one's.
    if not set(map(os.path.realpath, inputs.files())).issuperset(map(os.path.realpath, headers)):
        return False
    # A header may have been edited since the preprocessor read it.
    if inputs.unsure or inputs.changed_at > os.stat(prefix).st_ctime_ns:
        return False
    _write_stubs(folder / "once", once, cpp.include_folders())
    write_text(str(folder / "macros.h"), _macros_header(at_start, at_end, int(counter)))
    # Without the temporary path, commands that differ only in unused folders give the same text.
    text = text[text.index("\n") :].replace(text[text.index('"') : text.index("\n")], '"<prefix>"')
    write_text(str(folder / "text.ii"), text)
    (folder / "words").write_bytes(b" %s " % b" ".join(words))
    digest = hashlib.sha1(text.encode("latin-1")).hexdigest()
    sizes = {name: (folder / name).stat().st_size for name in ("macros.h", "text.ii", "words")}
    (folder / "manifest").write_bytes(
        marshal.dumps((at_start, headers, inputs.document, once, sizes, digest))
    )
    # The file's own #include lines are still processed, so they must add nothing the second time.
    again = cpp.without("-include")
    adds_code = _CODE.search(again.run(prefix, *_resume_options(folder))[0])
    return not messages and not adds_code and again.macros_after(prefix, *_resume_options(folder)) == at_end


def _create_when_due(
    cpp: Preprocessor, includes: list[str], macros: dict[str, str], folder: Path, settings: FastSettings
) -> None:
    """Creating the entry costs three preprocessor runs. A failure is not retried."""
    asked, state = bool(os.environ.get(PREPARE_VARIABLE)), state_folder()
    # In a build, the files that start together would gain nothing, and the slowest of them would be delayed.
    due = Slots(state).limit + 2 if state and INTERACTIVE_VARIABLE not in os.environ else 2
    with open(f"{folder}.uses", "ab", buffering=0) as uses:
        uses.write(b".")
        if not asked and uses.tell() == 1 and INTERACTIVE_VARIABLE in os.environ:
            PrepareRequest("prefix", str(folder), HostCommand(cpp, [], []), settings, includes).write()
        if not asked and (uses.tell() < due or os.path.exists(f"{folder}.failed")):
            return
        fcntl.flock(uses, fcntl.LOCK_EX | (0 if asked else fcntl.LOCK_NB))  # others do not wait
        if folder.is_dir():
            return
        with tempfile.TemporaryDirectory(dir=folder.parent, prefix=partial_prefix()) as scratch:
            partial, is_written = Path(scratch, "prefix"), False
            partial.mkdir()
            with suppress(FastCompileError, ValueError):
                is_written = _write_entry(cpp, includes, macros, partial, settings)
            if is_written:
                partial.rename(folder)
                os.unlink(f"{folder}.uses")
            else:
                Path(f"{folder}.failed").touch()
    evict(folder.parent, "prefix-*/", _MAX_ENTRIES)


def _preprocess_with_cache(cpp: Preprocessor, source: str, settings: FastSettings) -> Preprocessed | None:
    first = first_includes(cpp, source, lambda folder: _is_installed(folder, settings))
    if not (includes := list(first.names)) or not (key := _key(cpp, includes, settings)):
        return None
    if not (macros := cpp.macros_at_start()).keys().isdisjoint(first.guards):
        return None
    for folder in Path(settings.folder).glob(f"prefix-{key}-*/"):
        if folder.is_dir() and (manifest := _usable_manifest(folder, macros)):
            return _resume(cpp, source, first, folder, manifest)
    stable = sorted(line for name, line in macros.items() if name != "TORCH_EXTENSION_NAME")
    folder = Path(settings.folder, f"prefix-{key}-{fingerprint(*stable)}")
    _create_when_due(cpp, includes, macros, folder, settings)
    manifest = _usable_manifest(folder, macros) if folder.is_dir() else None
    return manifest and _resume(cpp, source, first, folder, manifest)


def prepare_prefix(cpp: Preprocessor, includes: Sequence[str], settings: FastSettings) -> None:
    """For a process that has PREPARE_VARIABLE set."""
    source = os.path.join(cpp.scratch, "prefix.cpp")
    write_text(source, "".join(f"#include <{name}>\n" for name in includes))
    _preprocess_with_cache(cpp, source, settings)


def preprocess(cpp: Preprocessor, source: str, settings: FastSettings) -> Preprocessed:
    with suppress(OSError, FastCompileError, ValueError):
        if resumed := _preprocess_with_cache(cpp, source, settings):
            return resumed
    text, messages = cpp.run(source)
    return Preprocessed(text, headers_in(text), messages)
