"""Checks whether the functions of an inline object would mean the same if they were compiled in another file.

They do if every declaration that they reach has the same text in that file, and the file declares nothing that name
lookup or overload resolution could choose instead. The text is compared after preprocessing, so it makes no
difference where a macro was set.
"""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from extsmith.compile.fast.pruning import declarations as kinds
from extsmith.compile.fast.pruning.classify import names_in
from extsmith.compile.fast.pruning.declarations import DROPPED, Node, RequiredType
from extsmith.compile.fast.pruning.inline_bodies import RemovableBodies
from extsmith.compile.fast.pruning.lexing import IDENTIFIER, blank_non_code, fingerprint, path_as_latin1
from extsmith.compile.fast.pruning.libraries import LibraryHeaders
from extsmith.compile.fast.pruning.output import pruned_text

_ONLY_DIAGNOSES = re.compile(
    r"#\s*pragma\s+(once|message|(end)?region|nv_diag|diag_|(GCC|clang)\s+(diagnostic|warning))"
)
_AFFECTS_ONLY_LATER_CODE = re.compile(r"#\s*pragma\s+(pack|GCC\s+visibility)\b")
_HAS_INTERNAL_LINKAGE = re.compile(r"namespace\s*\{|(^|\{)[\w\s]*\bstatic\b")
_UNQUALIFIED_CALL = re.compile(r"(?<![\w.>])(?<![\w>]::)(\w+)\s*\(")
_STANDARD = ("libstdc++:", "libc++:")
_TYPES = (kinds.CLASS, kinds.ENUM, kinds.FORWARD)
_TYPE_ALIASES = (kinds.ALIAS, kinds.USING)


class HeaderDeclarations:
    """A preprocessed file's declarations, by header."""

    def __init__(
        self, text: str, nodes: list[Node], headers: Iterable[str], libraries: LibraryHeaders
    ) -> None:
        self.text, self.nodes = text, nodes
        # A macro may have left a header with no declarations.
        self.headers: dict[str, list[tuple[Node, str]]] = {
            libraries.name_of(path) or path: [] for path in map(path_as_latin1, headers)
        }
        # The text of the enclosing blocks, since a macro can change a namespace's name or attributes.
        blocks = [""]
        for node in nodes:
            if node.kind == kinds.BLOCK_OPEN:
                blocks.append(blocks[-1] + (text[node.start : node.end] if node.names else ""))
            elif node.kind == kinds.BLOCK_CLOSE:
                blocks.pop()
            else:
                header = node.file and (libraries.name_of(node.file) or node.file)
                self.headers.setdefault(header, []).append((node, blocks[-1] + text[node.start : node.end]))

    @cached_property
    def digests(self) -> dict[str, str]:
        return {
            header: fingerprint("\0".join(code for _, code in declarations))
            for header, declarations in self.headers.items()
        }

    @cached_property
    def _classes(self) -> set[str]:
        """The names of classes and enumerations that are nowhere an alias of another type."""
        namespaces: dict[str, set[str]] = defaultdict(set)
        for node in self.nodes:
            if node.kind in _TYPES:
                namespaces[node.name].add(node.namespace)
        aliases = (node for node in self.nodes if node.kind in _TYPE_ALIASES)
        return namespaces.keys() - {
            name for node in aliases for name in node.names if node.namespace not in namespaces.get(name, ())
        }

    def is_class(self, name: str) -> bool:
        return name in self._classes

    @cached_property
    def _imported_at(self) -> dict[str, int]:
        standard = (found for header, found in self.headers.items() if header.startswith(_STANDARD))
        usings = [
            node for found in standard for node, _ in found if node.kind == kinds.USING and not node.namespace
        ]
        return {node.name: node.start for node in sorted(usings, key=lambda node: -node.start)}

    def imported_for(self, header: str, names: list[str]) -> list[str]:
        """The names for which a header such as <math.h> has made std's overloads global before this header ends."""
        end = max((node.end for node, _ in self.headers[header]), default=0)
        return [name for name in names if self._imported_at.get(name, end) < end]


class OwnDeclarations(HeaderDeclarations):
    """Only the code after the last library header."""

    def is_class(self, name: str) -> bool:
        return False  # a header may have an alias of that name


def _internal_variables(sample: HeaderDeclarations) -> Iterator[tuple[Node, set[str]]]:
    """The headers' variables that have internal linkage, so that each file has its own copy, with their names."""
    for header, declarations in sample.headers.items():
        for node, code in declarations:
            if header and node.kind == kinds.ALWAYS_KEPT and _HAS_INTERNAL_LINKAGE.search(code):
                yield node, {name for name, _ in names_in(sample.text[node.start : node.end]) or ()}


def _callers(sample: HeaderDeclarations, called: set[str]) -> dict[str, list[str]]:
    """For each header outside the standard library, the global functions that its kept code may call."""
    global_names = called.intersection(node.name for node in sample.nodes if not node.namespace)
    found = {
        header: global_names.intersection(
            name for node, code in declarations if node.level for name in _UNQUALIFIED_CALL.findall(code)
        )
        for header, declarations in sample.headers.items()
        if header and not header.startswith((*_STANDARD, "glibc:"))
    }
    return {header: sorted(names) for header, names in found.items() if names}


def check_record(sample: HeaderDeclarations, bodies: RemovableBodies) -> dict[str, Any]:
    """What an `InlineObjectCheck` is made from. It also drops the variables that the inline object must not have."""
    words = Counter(re.findall(IDENTIFIER, blank_non_code(pruned_text(sample.text, sample.nodes, bodies))))
    internal_variables: set[str] = set()
    for node, names in _internal_variables(sample):
        if names and all(words[name] == 1 for name in names):
            node.level = (
                DROPPED  # unused here. The user's file has it too, and its initialiser must not run twice
            )
        elif not re.search(r"\bconst\b", sample.text[node.start : node.end].partition("=")[0]):
            internal_variables |= names
    headers = {header: declarations for header, declarations in sample.headers.items() if header}
    kept = [node for node in sample.nodes if node.level and node.file]
    return {
        "digests": {header: sample.digests[header] for header in headers},
        "all": " ".join(fingerprint(code) for declarations in headers.values() for _, code in declarations),
        "kept": {
            header: " ".join(fingerprint(code) for node, code in declarations if node.level)
            for header, declarations in headers.items()
        },
        "namespaces": " ".join({node.namespace for node in sample.nodes}),
        "declared": sorted({f"{node.namespace}::{name}" for node in kept for name in node.names}),
        "words": " ".join(words),
        "called": " ".join(bodies.called),
        "functions": " ".join(
            bodies.called.intersection(node.name for node in kept if node.kind == kinds.FUNCTION)
        ),
        "internal_variables": " ".join(internal_variables),
        "calls": [
            (header, names, sample.imported_for(header, names))
            for header, names in _callers(sample, bodies.called).items()
        ],
    }


class InlineObjectCheck:
    def __init__(self, record: dict[str, Any]) -> None:
        self._digests: dict[str, str] = record["digests"]
        self._all: str = record["all"]
        self._kept: dict[str, str] = record["kept"]
        self._namespaces = {"", *record["namespaces"].split()}
        self._declared = set(record["declared"])
        self._words = set(record["words"].split())
        self._called = set(record["called"].split())
        self._functions = set(record["functions"].split())
        self._internal_variables: list[str] = record["internal_variables"].split()
        self._calls: list[tuple[str, list[str], list[str]]] = record["calls"]

    def first_conflict(self, file: HeaderDeclarations) -> str | None:
        """The first header or declaration in a file that could change the meaning of the inline object's functions."""
        changed = [header for header, digest in file.digests.items() if self._digests.get(header) != digest]
        # The C library defines a type in whichever header comes first, so a declaration may be in any of these.
        in_file = {
            fingerprint(code): (header, node) for header in changed for node, code in file.headers[header]
        }
        for header in changed:
            if not in_file.keys() >= set(self._kept.get(header, "").split()):
                return header
        for header, names, imported in self._calls:
            if header in file.headers and file.imported_for(header, names) != imported:
                return header
        last = max(
            (found[-1][0].end for header, found in file.headers.items() if found and self._kept.get(header)),
            default=0,
        )
        known = set(self._all.split()) if any(header in self._digests for header in changed) else set()
        for header in changed:
            for node, code in file.headers[header]:
                # A library's other headers are consistent with these, or no program of several files could use it.
                is_new = node.is_user_code or (header in self._digests and fingerprint(code) not in known)
                if is_new and self._interferes(node, file, is_before=node.start < last):
                    return file.text[node.start : node.end][:80]
        return None

    def _interferes(self, node: Node, file: HeaderDeclarations, *, is_before: bool) -> bool:
        """`is_before` says that the declaration comes before the end of the headers that the inline object uses.

        All later code sees such a declaration. One that comes after is seen only by templates, when they are
        instantiated.
        """
        code = file.text[node.start : node.end]
        if node.kind == kinds.PRAGMA_OR_LABEL:
            is_past = not is_before and _AFFECTS_ONLY_LATER_CODE.match(code)
            return not (is_past or _ONLY_DIAGNOSES.match(code))
        if any(
            name in code and re.search(rf"\b{re.escape(name)}\b", code) for name in self._internal_variables
        ):
            return True  # the inline object has its own copy of that variable
        if node.namespace not in self._namespaces:
            return False
        if node.kind == kinds.DIRECTIVE:  # or a namespace alias. A template sees neither if it comes later
            return is_before and (not node.name or node.name in self._words)
        declared = [(name, node.required_types) for name in node.names] if node.names else names_in(code)
        return declared is None or any(
            self._is_looked_up(name, node.namespace, is_before)
            and not self._requires_unrelated_type(node, required_types, file, is_before)
            for name, required_types in declared
        )

    def _is_looked_up(self, name: str, namespace: str, is_before: bool) -> bool:
        """Whether the inline object's code could find a declaration of this name."""
        *qualifiers, last = name.split("::")
        if not self._words.issuperset(qualifiers):
            return False
        if last.startswith(("operator ", '""')):
            return True
        if is_before or qualifiers:
            return last in self._words
        # `k < n` looks like a call too. Short global names are common, so they are compared only with functions.
        return (
            last in (self._called if namespace else self._functions)
            or f"{namespace}::{last}" in self._declared
        )

    def _requires_unrelated_type(
        self, node: Node, required_types: tuple[RequiredType, ...], file: HeaderDeclarations, is_before: bool
    ) -> bool:
        """Whether it applies only to a class that the inline object never names, as `std::hash<Mine>` does."""
        # A parameter may accept a conversion, but a library's call cannot reach a later global function that way.
        takes_no_conversion = not is_before and not node.namespace
        return node.kind not in _TYPE_ALIASES and any(
            (is_exact or takes_no_conversion) and name not in self._words and file.is_class(name)
            for _, name, is_exact in required_types
        )
