"""The object cache, on this machine and shared.

The command and the source lead to the records of earlier compiles, which name what each read and looked for.
A record and the present content of its files lead to the object. So a hit runs no preprocessor.
"""

from __future__ import annotations

import hashlib
import json
import os
import re
import zlib
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import extsmith
from extsmith.compile import commands
from extsmith.compile.flags import take_option
from extsmith.compile.headers import HeaderScan
from extsmith.compile.reads import FORCED_OPTIONS, CompileReads
from extsmith.guest.jit.inputs import Inputs, digest_in, kind_of
from extsmith.system.files import file_digest, replacing
from extsmith.system.limit import note_growth

ENTRY_FORMAT = 2
_MAX_RECORDS = 4  # for one source and command, as when a team has two versions of torch
_READ = "read"  # in a record, in the place of a file's digest
_SAYS_NOTHING_OF_CODE = ("-ccbin", "--compiler-bindir", "-t", "--threads")
_SEARCH_VARIABLES = ("CPATH", "C_INCLUDE_PATH", "CPLUS_INCLUDE_PATH", "LIBRARY_PATH", "LD_RUN_PATH")
_MAPPED_FOLDER = re.compile(r"(-f\w+-prefix-map=)([^=]*)")
_DAMAGED = (OSError, ValueError, TypeError, LookupError, AttributeError, zlib.error)


class Store(Protocol):
    @property
    def identity(self) -> str | None:
        """Of the toolchain, for a store on this machine. None for a store that machines share."""

    def get(self, key: str) -> bytes | None: ...

    def put(self, key: str, content: bytes) -> None: ...


class LocalStore(NamedTuple):
    folder: Path
    identity: str
    cache_root: Path | None = None  # whose size limit counts the folder

    def get(self, key: str) -> bytes | None:
        content = (self.folder / key).read_bytes()
        with suppress(OSError):
            os.utime(self.folder / key)
        return content

    def put(self, key: str, content: bytes) -> None:
        with replacing(self.folder / key) as partial:
            partial.write_bytes(content)
        if self.cache_root:
            with suppress(OSError):  # it has not been measured yet
                note_growth(self.cache_root, len(content))


def _key(*parts: object) -> str:
    return hashlib.sha256(json.dumps([ENTRY_FORMAT, *parts], sort_keys=True).encode()).hexdigest()


def _get(store: Store, key: str) -> bytes | None:
    """zlib's checksum shows damage, and the key inside shows an entry under the wrong name."""
    with suppress(*_DAMAGED):
        entry = zlib.decompress(store.get(key) or b"")
        return entry[len(key) :] if entry.startswith(key.encode()) else None
    return None


def _put(store: Store, key: str, content: bytes) -> None:
    store.put(key, zlib.compress(key.encode() + content, 1))


class CachedObject(NamedTuple):
    content: bytes
    warnings: bytes
    record: dict[str, Any]
    digests: list[str]  # of the record's files, in its order
    inputs: Inputs


class ObjectCache:
    def __init__(self, compile_: CompileReads, build_folder: str | None, *, fast: bool) -> None:
        """Raises ValueError or OSError for a compile that has other results than its object."""
        self._compile, self._build_folder = compile_, build_folder
        self._output = commands.last_value(compile_.arguments, commands.OUTPUT_OPTIONS) or ""
        words = commands.without_files(commands.for_compiling(compile_.words))
        if not self._output or commands.is_tied_to_machine([*words, *compile_.variables.values()]):
            raise ValueError("the command has other inputs or outputs")
        named, search = compile_.roots.named, compile_.search
        words, forced = take_option(commands.without_folders(words), FORCED_OPTIONS)
        words = [_MAPPED_FOLDER.sub(r"\1", word) for word in take_option(words, _SAYS_NOTHING_OF_CODE)[0]]
        ordinary = set(map(os.path.realpath, commands.values_of(compile_.words, ("-I", "-iquote"))))
        self._key = _key(
            extsmith.__version__,
            [fast, compile_.role, search.traits, words],
            "-x"
            in compile_.words[: compile_.words.index(compile_.source)],  # it holds for the files after it
            {name: value for name, value in compile_.variables.items() if name not in _SEARCH_VARIABLES},
            [search.quote_only, [os.path.realpath(folder) in ordinary for folder in search.folders]],
            [os.path.basename(name) if name in named else name for name in (compile_.source, *forced)],
            file_digest(Path(compile_.source)),
        )

    def _lasting(self, path: str) -> list[str]:
        paths = [path] if os.path.isabs(path) else [os.getcwd(), path]
        return [each.removeprefix(self._build_folder or "") for each in paths]

    def _key_in(self, store: Store) -> str:
        if not store.identity:
            return self._key
        # Debug information names the working folder. That of extsmith's own builds is gone afterwards.
        has_debug = not self._build_folder and any(word.startswith("-g") for word in self._compile.words)
        return _key(self._key, store.identity, self._lasting(self._compile.source), has_debug and os.getcwd())

    def _object_key(self, store: Store, record: dict[str, Any], digests: list[str]) -> str:
        """The paths of the user's files can be in an object. A team shares it unless its code asks for them."""
        compile_, paths = self._compile, []
        if store.identity or record["names_own_path"]:
            read = {
                folder.partition("/")[0]
                for folder, names in record["folders"].items()
                if _READ in names.values()
            }
            folders = [folder for number, folder in enumerate(compile_.search.folders) if str(number) in read]
            own = [each for each in folders if each in compile_.own_folders]
            mapped = _MAPPED_FOLDER.findall(" ".join(compile_.words))
            paths = list(map(self._lasting, (*compile_.roots.named, *own, *(old for _, old in mapped))))
        return _key(self._key_in(store), record, digests, paths)

    def _records(self, store: Store) -> list[dict[str, Any]]:
        return list(json.loads(_get(store, self._key_in(store)) or "[]"))

    def fetch(self, store: Store) -> CachedObject | None:
        known = Inputs()  # the records name much the same files
        with suppress(*_DAMAGED):
            for record in self._records(store):
                if found := self._fetch(store, record, known):
                    return found
        return None

    def _fetch(self, store: Store, record: dict[str, Any], known: Inputs) -> CachedObject | None:
        inputs, digests = Inputs(), []
        for portable, state in Inputs(record).states():
            path = self._compile.roots.on_disk(portable)
            if state != _READ:
                if kind_of(path) != state:
                    return None
            else:
                if not known.state_of(path):
                    known.add_file(path)
                if not (digest := digest_in(state := known.state_of(path))):
                    return None
                digests.append(digest)
            inputs.set(portable, state)
        entry = _get(store, self._object_key(store, record, digests))
        if not entry:
            return None
        end = 4 + int.from_bytes(entry[:4], "big")
        return CachedObject(entry[end:], entry[4:end], record, digests, self._compile.on_disk(inputs))

    def write_out(self, cached: CachedObject) -> None:
        if os.path.isfile(self._output):
            os.unlink(self._output)  # it may be a hard link into another cache
        Path(self._output).write_bytes(cached.content)
        if depfile := commands.depfile_of(self._compile.arguments):
            depfile.write(self._compile.source, [dict.fromkeys(cached.inputs.files(), False)])

    def result_of(self, scan: HeaderScan, warnings: bytes) -> CachedObject | None:
        """None if the same inputs need not give the same object."""
        inputs = scan.inputs
        was_edited_meanwhile = inputs.changed_at >= self._compile.began_at
        if inputs.unsure or inputs.reads_clock or was_edited_meanwhile or not os.path.isfile(self._output):
            return None
        folders = {
            folder: {name: _READ if digest_in(state) else state for name, state in names.items()}
            for folder, names in inputs.folders.items()
        }
        record = {"folders": folders, "names_own_path": scan.names_own_path}
        digests = [digest for _, state in inputs.states() if (digest := digest_in(state))]
        return CachedObject(Path(self._output).read_bytes(), warnings, record, digests, inputs)

    def keep(self, store: Store, cached: CachedObject) -> None:
        key, warnings = self._key_in(store), cached.warnings
        with suppress(*_DAMAGED):
            _put(
                store,
                self._object_key(store, cached.record, cached.digests),
                len(warnings).to_bytes(4, "big") + warnings + cached.content,
            )
            if cached.record not in (records := self._records(store)):
                _put(store, key, json.dumps([cached.record, *records][:_MAX_RECORDS]).encode())
