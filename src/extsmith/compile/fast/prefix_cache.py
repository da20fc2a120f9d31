"""Preprocesses a file's opening includes once, for all the files that open alike.

A preamble holds their text, the macros that they leave, and an empty stand-in for each header that says
`#pragma once`. With the last two the preprocessor runs through the file as if it had just read them.
"""

from __future__ import annotations

import hashlib
import marshal
import os
import re
import shutil
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

from extsmith.compile.depfile import Headers, headers_in
from extsmith.compile.fast import preprocessed
from extsmith.compile.fast.preprocessor import Opening, Preprocessed, Preprocessor
from extsmith.compile.fast.settings import PREPARE_VARIABLE, FastSettings, ShortcutError
from extsmith.compile.headers import HeaderScan, Roots
from extsmith.compile.search_path import search_path_of
from extsmith.guest.jit.inputs import Inputs
from extsmith.system.files import partial_prefix, replacing

_BLANK = r"(?:\s|//[^\n\\]*\n|/\*(?:[^*\\]|\*(?!/))*\*/)*"
_INCLUDE = re.compile(_BLANK + r"#[ \t]*include[ \t]*<([\w./+-]+)>")
_UMBRELLA = re.compile(r"torch/(extension|torch|types|script|all|python)\.h|ATen/ATen\.h")
_ACTS_BY_MACROS_ALONE = re.compile(r"-([DUOgm]|W(?!p,))")
_IS_NO_HEADER = re.compile(r"^\.|\.(o|d|so|a|py[cdi]?|cpp|cc|cu|ninja|txt|md|json|log|lock)$")
_ONCE = re.compile(rb'^[ \t]*#[ \t]*pragma[ \t]+once\b|_Pragma\s*\(\s*"once', re.MULTILINE)
_WORDS_ONLY = bytes(c if chr(c).isalnum() or chr(c) in "_$" else ord(" ") for c in range(256))
_CODE = re.compile(r"^(?!# \d)[ \t]*\S", re.MULTILINE)
_MAX_FILES_OF_THE_USER = 2000
_MAX_KEPT = 12  # about 25 MB each


class _Listing(NamedTuple):
    macros_at_start: dict[str, str]
    headers: Headers
    inputs: dict[str, Any]  # the headers' contents, and the places where one was looked for in vain
    once: list[str]  # real paths
    sizes: dict[str, int]  # of the preamble's other files
    digest: str  # of its text


def _opening_includes(source: str) -> list[str]:
    """Up to the first of torch's big headers. Empty if anything but comments and <includes> comes before it."""
    text, found, position = preprocessed.read(source).removeprefix("\xef\xbb\xbf"), [], 0
    while include := _INCLUDE.match(text, position):
        found.append(include[1])
        position = include.end()
        if _UMBRELLA.fullmatch(include[1]):
            return found
    return []


def _is_installed(path: str, settings: FastSettings) -> bool:
    return f"{path}/".startswith(tuple(f"{folder}/" for folder in settings.library_folders))


def _names_below(folder: str) -> list[str] | None:
    """Those that could hide a library's header. None if they are too many to list at every compile."""
    names: list[str] = []
    seen = 0
    for parent, folders, files in os.walk(folder, followlinks=True):
        folders[:] = sorted(name for name in folders if name[0] != ".")
        names += (
            os.path.join(parent[len(folder) :], n) for n in sorted(files) if not _IS_NO_HEADER.search(n)
        )
        if (seen := seen + len(files) + len(folders)) > _MAX_FILES_OF_THE_USER:
            return None
    return names


def _key(cpp: Preprocessor, includes: list[str], settings: FastSettings) -> str | None:
    """Everything but macros. A folder of the user's counts by the names in it, wherever it is."""
    users = {folder: _names_below(folder) for folder in cpp.searched() if not _is_installed(folder, settings)}
    if None in users.values() or any(
        option[0].startswith(("-imacros", "-Wp,", "-Xpre", "-M")) for option in cpp.options
    ):
        return None
    options = [
        users.get(option[-1], option) for option in cpp.options if not _ACTS_BY_MACROS_ALONE.match(option[0])
    ]
    searched = [users.get(folder, folder) for folder in cpp.searched()]
    return hashlib.sha1(ascii([cpp.program, includes, options, searched]).encode()).hexdigest()[:16]


def _differing(ours: dict[str, str], theirs: dict[str, str]) -> list[str]:
    return sorted({name for name, _ in ours.items() ^ theirs.items()})


def _intact(folder: Path) -> _Listing | None:
    with suppress(FileNotFoundError, ValueError, EOFError, TypeError):
        listing = _Listing(*marshal.loads((folder / "listing").read_bytes()))
        if all((folder / name).stat().st_size == size for name, size in listing.sizes.items()):
            return listing
    return None


def _may_be_named(macro: str, words: str) -> bool:
    """As it is, or pasted together with ##."""
    halves = ((macro[:at], macro[at:]) for at in range(2, len(macro) - 1))
    return f" {macro} " in words or any(f" {a} " in words and f" {b} " in words for a, b in halves)


def _fitting(folder: Path, macros: dict[str, str]) -> _Listing | None:
    """A macro that differs makes no difference to headers that never name it."""
    if not (listing := _intact(folder)):
        shutil.rmtree(folder, ignore_errors=True)
        return None
    differing = _differing(macros, listing.macros_at_start)
    words = preprocessed.read(str(folder / "words")) if differing else ""
    return None if any(_may_be_named(name, words) for name in differing) else listing


def _resuming(folder: Path) -> list[str]:
    return ["-I", str(folder / "once"), "-include", str(folder / "macros.h")]


def _resume(cpp: Preprocessor, source: str, folder: Path, listing: _Listing) -> Preprocessed | None:
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(cpp.without("-include").run, source, *_resuming(folder))
        inputs = Inputs(listing.inputs)
        if not inputs.are_unchanged():
            shutil.rmtree(folder, ignore_errors=True)
            return None
        if inputs.files_read_again:
            with suppress(OSError), replacing(folder / "listing") as partial:
                partial.write_bytes(marshal.dumps(tuple(listing._replace(inputs=inputs.document))))
        opening = preprocessed.read(str(folder / "text.ii"))
        text, messages = running.result()
    headers = {name: system for name, system in headers_in(text).items() if not name.startswith(str(folder))}
    # One that is reached by another path has no stand-in. Warnings should name the macros' real places.
    if messages or not set(listing.once).isdisjoint(map(os.path.realpath, headers)):
        return None
    with suppress(OSError):
        os.utime(folder)
    start = text.index("\n")
    place = Opening(listing.digest, start, start + len(opening))
    return Preprocessed(text[:start] + opening + text[start:], headers | listing.headers, b"", place)


def _macros_header(at_start: dict[str, str], at_end: dict[str, str], counter: int) -> str:
    lines = ["#pragma GCC system_header"]
    for name in _differing(at_start, at_end):
        lines += [f"#undef {name}"] * (name in at_start) + [at_end.get(name, "")]
    return "\n".join([*lines, *["#if __COUNTER__\n#endif"] * counter, ""])


def _write_stand_ins(folder: Path, once: list[str], searched: list[str]) -> None:
    """Under each name that can mean nothing else. Links, so that they count as one file against a quota."""
    empty = folder / "empty"
    folder.mkdir()
    empty.touch()
    roots = {os.path.realpath(each): set(os.listdir(each)) for each in searched if os.path.isdir(each)}
    for path in once:
        for root in (each for each in roots if path.startswith(f"{each}/")):
            name = path[len(root) + 1 :]
            rivals = (each for each, inside in roots.items() if each != root and name.split("/")[0] in inside)
            if not any(os.path.exists(f"{each}/{name}") for each in rivals):
                (folder / name).parent.mkdir(parents=True, exist_ok=True)
                try:
                    os.link(empty, folder / name)
                except OSError:
                    (folder / name).touch()


def _inputs_of(cpp: Preprocessor, opening: str, headers: Headers, users: tuple[str, ...]) -> Inputs:
    """Outside the user's folders, which the key covers, so that the preamble serves other projects too."""
    search = search_path_of([cpp.program], [*cpp.words(), opening], "cxx")
    roots = Roots(search, [opening])
    scan = HeaderScan(roots, [opening, *headers], ("/",))
    scan.run(cpp.values("-include"))
    installed = {str(number) for number, folder in enumerate(search.folders) if f"{folder}/" not in users}
    return scan.inputs.moved(lambda path: roots.on_disk(path) if path.split("/")[0] in installed else None)


def _record(
    cpp: Preprocessor, includes: list[str], at_start: dict[str, str], folder: Path, settings: FastSettings
) -> bool:
    """False if these includes cannot be resumed from."""
    opening, counted = str(folder / "opening.cpp"), str(folder / "counted.cpp")
    lines = "".join(f"#include <{name}>\n" for name in includes)
    preprocessed.write(opening, lines)
    preprocessed.write(counted, f"{lines}__COUNTER__\n")
    at_end = cpp.macros_after(opening)
    text, messages = cpp.run(counted)
    text, _, counter = text.rstrip().rpartition("\n")
    headers, users = (
        headers_in(text),
        tuple(f"{f}/" for f in cpp.searched() if not _is_installed(f, settings)),
    )
    for name, is_system in headers.items():
        if not _is_installed(name, settings) and (not is_system or name.startswith(users) or name[0] != "/"):
            return False
    values = (line.split(" ", 2)[-1] for line in at_start.values() if line.count(" ") > 1)
    words = set(" ".join([text, *values]).encode("latin-1").translate(_WORDS_ONLY).split())
    once: list[str] = []
    for name in headers:
        content = Path(name).read_bytes()
        words.update(content.translate(_WORDS_ONLY).split())
        once += [os.path.realpath(name)] if _ONCE.search(content) else []
    inputs = _inputs_of(cpp, opening, headers, users)
    # A header may have been edited since the preprocessor read it.
    if inputs.unsure or inputs.changed_at > os.stat(opening).st_ctime_ns:
        return False
    _write_stand_ins(folder / "once", once, cpp.searched())
    preprocessed.write(str(folder / "macros.h"), _macros_header(at_start, at_end, int(counter)))
    # The same text then comes of every command that differs only in folders that were not used.
    text = text[text.index("\n") :].replace(text[text.index('"') : text.index("\n")], '"<preamble>"')
    preprocessed.write(str(folder / "text.ii"), text)
    (folder / "words").write_bytes(b" %s " % b" ".join(words))
    digest = hashlib.sha1(text.encode("latin-1")).hexdigest()
    sizes = {name: (folder / name).stat().st_size for name in ("macros.h", "text.ii", "words")}
    (folder / "listing").write_bytes(marshal.dumps((at_start, headers, inputs.document, once, sizes, digest)))
    # A file's own opening is still read, and so must add nothing.
    again = cpp.without("-include")
    adds_code = _CODE.search(again.run(opening, *_resuming(folder))[0])
    return not messages and not adds_code and again.macros_after(opening, *_resuming(folder)) == at_end


def _prepare(
    cpp: Preprocessor, includes: list[str], macros: dict[str, str], folder: Path, settings: FastSettings
) -> None:
    """Not the first time that it is wanted, since it costs three runs of the preprocessor, and never twice."""
    asked = bool(os.environ.get(PREPARE_VARIABLE))
    with open(f"{folder}.uses", "ab", buffering=0) as uses:
        uses.write(b".")
        if uses.tell() != 2 and not asked:
            return
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=partial_prefix()) as scratch:
        partial = Path(scratch, "preamble")
        partial.mkdir()
        if _record(cpp, includes, macros, partial, settings):
            partial.rename(folder)
            os.unlink(f"{folder}.uses")
    for oldest in sorted(folder.parent.glob("preamble-*/"), key=os.path.getmtime)[:-_MAX_KEPT]:
        shutil.rmtree(oldest, ignore_errors=True)


def _by_a_preamble(cpp: Preprocessor, source: str, settings: FastSettings) -> Preprocessed | None:
    includes = _opening_includes(source)
    if not includes or not (key := _key(cpp, includes, settings)):
        return None
    macros = cpp.macros_at_start()
    for folder in Path(settings.folder).glob(f"preamble-{key}-*/"):
        if folder.is_dir() and (listing := _fitting(folder, macros)):
            return _resume(cpp, source, folder, listing)
    lasting = sorted(line for name, line in macros.items() if name != "TORCH_EXTENSION_NAME")
    variant = hashlib.sha1(ascii(lasting).encode()).hexdigest()[:8]
    folder = Path(settings.folder, f"preamble-{key}-{variant}")
    _prepare(cpp, includes, macros, folder, settings)
    listing = _fitting(folder, macros) if folder.is_dir() else None
    return listing and _resume(cpp, source, folder, listing)


def preprocess(cpp: Preprocessor, source: str, settings: FastSettings) -> Preprocessed:
    with suppress(OSError, ShortcutError, ValueError):
        if resumed := _by_a_preamble(cpp, source, settings):
            return resumed
    text, messages = cpp.run(source)
    return Preprocessed(text, headers_in(text), messages)
