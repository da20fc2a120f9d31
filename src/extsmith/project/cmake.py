"""Reads which sources a CMake project compiles. Only simple conditions are evaluated; others are unknown."""

from __future__ import annotations

import fnmatch
import posixpath
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from extsmith.model.source_scan import BuildConfig, Mention, Recipe, SourceLocation, TranslationUnit
from extsmith.model.source_tree import SourceTree, joined
from extsmith.project.scripts import GPU_SUFFIXES, SOURCE_SUFFIXES
from extsmith.project.setup.disk import TOP

_TOKEN = re.compile(
    r'#\[(=*)\[.*?\]\1\]|#[^\n]*|"(?:[^"\\]|\\.)*"|\[(=*)\[.*?\]\2\]|[()]|(?:[^\s()"#\\]|\\.)+', re.DOTALL
)
_REFERENCE = re.compile(r"\$(ENV)?\{([^${}]*)\}")
_UNKNOWN = "\0"  # marks an unknown part of a value
_UNCERTAIN = "\1"  # marks a list item that may be absent
_FALSE = re.compile(r"|0|OFF|NO|FALSE|N|IGNORE|.*NOTFOUND", re.IGNORECASE)
_TRUE = re.compile(r"[1-9]\d*|ON|YES|TRUE|Y", re.IGNORECASE)
_TARGETS = re.compile(r"(\w*add_library|\w+_add_module|target_sources)")
_GENERATES = (
    "configure_file",
    "add_custom_command",
    "add_custom_target",
    "execute_process",
    "externalproject_add",
)
_SKIPPED_BLOCKS = ("function", "macro")
_MAX_FILES = 300
_MAX_VALUE_LENGTH = 200_000


@dataclass(frozen=True)
class _CMakeCommand:
    name: str
    words: list[str]
    place: SourceLocation


def _commands(text: str, path: str) -> Iterator[_CMakeCommand]:
    name, words, depth, line, position = "", list[str](), 0, 1, 0
    for found in _TOKEN.finditer(text):
        token = found[0]
        if token[0] == "#":
            continue
        if depth == 0 and token not in "()":
            line += text.count("\n", position, found.start())
            name, words, position = token.lower(), [], found.start()
        elif depth > (token == ")"):
            words.append(token)
        depth = max(0, depth + (token == "(") - (token == ")"))
        if depth == 0 and token == ")":
            yield _CMakeCommand(
                name, words, SourceLocation(path, line, text[position : found.end()].partition("\n")[0][:160])
            )


class _CMakeReader:
    def __init__(self, tree: SourceTree, config: BuildConfig, given: Mapping[str, str | None]) -> None:
        self.tree = tree
        self.config = config
        self.given = given
        self.sources: dict[str, tuple[SourceLocation, bool]] = {}
        self.include_dirs: list[str] = []
        self.minimums: list[Mention] = []
        self.packages: list[Mention] = []
        self.absent: list[Mention] = []
        self.flags: list[Mention] = []
        self.variables: set[str] = set()
        self.generates = False
        self._read: set[str] = set()

    def enter(self, folder: str, outer: Mapping[str, str], sure: bool) -> None:
        here = joined(TOP, folder)
        system = self.config.system
        truths = {
            "WIN32": system == "windows",
            "MSVC": system == "windows",
            "APPLE": system == "macos",
            "UNIX": system != "windows",
        }
        names = {name: str(int(value)) for name, value in truths.items()} | {"CMAKE_SOURCE_DIR": here}
        names |= {name: _UNKNOWN if value is None else value for name, value in self.given.items()}
        self._file(
            joined(folder, "CMakeLists.txt"),
            folder,
            {**names, **outer, "CMAKE_CURRENT_SOURCE_DIR": here},
            sure,
        )

    def _file(self, path: str, folder: str, names: dict[str, str], sure: bool) -> None:
        if path in self._read or len(self._read) >= _MAX_FILES:
            return
        self._read.add(path)
        names["CMAKE_CURRENT_LIST_DIR"] = joined(TOP, posixpath.dirname(path))
        is_active: bool | None = True
        # For each open block: whether the code around it is active, and whether its later branches may be.
        blocks: list[tuple[bool | None, bool | None]] = []
        for command in _commands(self.tree.text(path), path):
            name = command.name
            if name in ("if", "foreach", "while", *_SKIPPED_BLOCKS):
                test = False if name in _SKIPPED_BLOCKS else None
                if name == "if":
                    test = self._condition(command.words, names)
                blocks.append((is_active, _both(is_active, _negated(test))))
                is_active = _both(is_active, test)
                names |= {command.words[0]: _UNKNOWN} if name == "foreach" and command.words else {}
            elif name in ("elseif", "else") and blocks:
                outside, rest = blocks.pop()
                test = self._condition(command.words, names) if name == "elseif" else True
                blocks.append((outside, _both(rest, _negated(test))))
                is_active = _both(rest, test)
            elif name in ("endif", "endforeach", "endwhile", "endfunction", "endmacro") and blocks:
                is_active = blocks.pop()[0]
            elif name == "return" and is_active is not False:
                if is_active:
                    return
                sure = False
            elif is_active is not False:
                self._run(command, folder, names, bool(is_active), sure and bool(is_active))
            self.generates |= name in _GENERATES or name.startswith("fetchcontent")

    def _expanded(self, words: list[str], names: Mapping[str, str]) -> list[str]:
        def value(found: re.Match[str]) -> str:
            self.variables.update([found[2]] if found[1] else [])
            return (self.config.variables if found[1] else names).get(found[2], _UNKNOWN)

        items = []
        for word in words:
            for _ in range(3):
                word = (
                    _REFERENCE.sub(value, word)
                    if len(word) * word.count("$") < _MAX_VALUE_LENGTH
                    else _UNKNOWN
                )
            items += word.strip('"').split(";") if len(word) < _MAX_VALUE_LENGTH else [_UNKNOWN]
        return [item for item in items if item]

    def _condition(self, words: list[str], names: Mapping[str, str]) -> bool | None:
        for operator in ("OR", "AND"):
            if operator in words and "(" not in words and not {"OR", "AND"} <= set(words):
                at = words.index(operator)
                left, right = self._condition(words[:at], names), self._condition(words[at + 1 :], names)
                return (
                    _both(left, right)
                    if operator == "AND"
                    else _negated(_both(_negated(left), _negated(right)))
                )
        if len(words) == 2 and words[0] == "NOT":
            return _negated(self._condition(words[1:], names))
        if len(words) != 1:
            return None
        value = names.get(words[0]) if words[0] in names else ";".join(self._expanded(words, names))
        return True if _TRUE.fullmatch(value or "") else False if _FALSE.fullmatch(value or "") else None

    def _path(self, item: str, folder: str) -> str | None:
        whole = joined(TOP, folder, item.lstrip(_UNCERTAIN))
        known = _UNKNOWN not in item and "$" not in item and f"{whole}/".startswith(f"{TOP}/")
        return whole[len(TOP) + 1 :] if known else None

    def _run(
        self, command: _CMakeCommand, folder: str, names: dict[str, str], certain: bool, sure: bool
    ) -> None:
        """`certain`: the command runs whenever this file does. `sure`: it runs in every build."""
        name, place = command.name, command.place
        first, *rest = words = self._expanded(command.words, names) or [""]
        self.flags += [Mention(word, place, False) for word in words if re.search(r"(sm|compute)_\d", word)]
        if name in ("set", "option", "list", "file"):
            self._set(name, first, rest, folder, names, certain)
        elif name == "project":
            names["PROJECT_SOURCE_DIR"] = names[f"{first}_SOURCE_DIR"] = joined(TOP, folder)
        elif name == "cmake_minimum_required" and rest and re.match(r"\d", rest[0]):
            self.minimums.append(Mention(rest[0].partition("...")[0], place, sure))
        elif name == "find_package":
            self.packages.append(Mention(first, place, sure and "REQUIRED" in rest))
        elif name.endswith("include_directories"):
            self.include_dirs += [
                path
                for word in words
                if (path := self._path(word, folder)) is not None and self.tree.kind(path)
            ]
        elif name == "add_subdirectory" and (path := self._path(first, folder)) is not None:
            if self.tree.kind(joined(path, "CMakeLists.txt")):
                self.enter(path, names, sure and "EXCLUDE_FROM_ALL" not in rest)
            elif not self.generates:
                self.absent.append(Mention(joined(path, "CMakeLists.txt"), place, sure))
        elif name == "include" and (path := self._path(first, folder)) and self.tree.kind(path) == "file":
            self._file(path, folder, names if certain else dict(names), sure and certain)
            names["CMAKE_CURRENT_LIST_DIR"] = joined(TOP, posixpath.dirname(place.file))
        else:
            builds = (
                sure and bool(_TARGETS.fullmatch(name)) and not {"EXCLUDE_FROM_ALL", "INTERFACE"} & set(rest)
            )
            for word in (
                rest if "executable" not in name and "properties" not in name and name != "message" else ()
            ):
                if word.endswith(SOURCE_SUFFIXES) and (path := self._path(word, folder)):
                    was_sure = self.sources.get(path, (place, False))[1]
                    self.sources[path] = (place, was_sure or (builds and word[0] != _UNCERTAIN))
            # Any other command may set the variables that it is given.
            names |= {
                word: _UNKNOWN
                for word in words
                if word in names and not _TARGETS.fullmatch(name) and not name.startswith("target_")
            }

    def _set(
        self, command: str, first: str, rest: list[str], folder: str, names: dict[str, str], certain: bool
    ) -> None:
        def uncertain(items: list[str]) -> list[str]:
            return [_UNCERTAIN + item.lstrip(_UNCERTAIN) for item in items if item]

        if command == "option" or (command == "set" and "CACHE" in rest and "FORCE" not in rest):
            default = (rest[1:2] or ["OFF"]) if command == "option" else rest[: rest.index("CACHE")]
            names.setdefault(first, ";".join(default) if certain else _UNKNOWN)
            return
        variable, items = (first, rest) if command == "set" else ((rest or [""])[0], rest[1:])
        old = names.get(variable, "").split(";")
        if command == "file" and first.startswith("GLOB"):
            items = self._globbed(items, folder, deep=first != "GLOB")
        elif command == "file":
            self.generates = True
            return
        elif command == "list" and first in ("APPEND", "PREPEND"):
            items, certain = [*old, *(items if certain else uncertain(items))], True
        elif command == "list" and first == "REMOVE_ITEM" and certain and _UNKNOWN not in "".join(items):
            items = [item for item in old if item.lstrip(_UNCERTAIN) not in items]
        elif command == "list":
            items = old if first in ("REMOVE_DUPLICATES", "SORT", "LENGTH", "FIND", "GET") else uncertain(old)
        kept = (
            items
            if certain
            else [
                *(item for item in old if item in items),
                *uncertain([item for item in (*old, *items) if (item in old) != (item in items)]),
            ]
        )
        names[variable] = ";".join(filter(None, dict.fromkeys(kept)))

    def _globbed(self, patterns: list[str], folder: str, *, deep: bool) -> list[str]:
        found = []
        for pattern in filter(None, (self._path(glob, folder) for glob in patterns if not glob.isupper())):
            base, last = posixpath.split(pattern)
            below = fnmatch.filter(self.tree.files(), posixpath.join(base, "*"))
            found += [
                joined(TOP, path)
                for path in below
                if fnmatch.fnmatchcase(posixpath.basename(path), last)
                and (deep or path.count("/") == pattern.count("/"))
            ]
        return [_UNKNOWN] if "RELATIVE" in patterns else found


def _negated(test: bool | None) -> bool | None:
    return None if test is None else not test


def _both(left: bool | None, right: bool | None) -> bool | None:
    return False if False in (left, right) else None if None in (left, right) else True


def read_cmake(
    tree: SourceTree, folder: str, config: BuildConfig, given: Mapping[str, str | None], *, sure: bool
) -> Recipe:
    """`given` holds the variables that the caller of CMake defines, with None for a value that is unknown."""
    reader = _CMakeReader(tree, config, given)
    reader.enter(folder, {}, sure)
    folders = tuple(dict.fromkeys(reader.include_dirs))
    has_gpu = bool(config.cuda or config.rocm)
    units = (
        # Flags come from targets and packages that are not read, so any macro may be defined.
        TranslationUnit(
            path=path, sure=certain, named_at=place, include_dirs=folders, more_dirs=True, more_macros=True
        )
        for path, (place, certain) in reader.sources.items()
        if certain or has_gpu or not path.endswith(GPU_SUFFIXES)
    )
    return Recipe(
        units=tuple(units),
        flags=tuple(reader.flags),
        absent_inputs=tuple(reader.absent),
        writes_more=reader.generates,
        cmake_minimums=tuple(reader.minimums),
        cmake_packages=tuple(reader.packages),
        variables=frozenset(reader.variables),
    )
