"""What a companion was compiled from, and whether its functions would mean the same in another file.

They do if every declaration that they reach has the same text there, and nothing else there can be picked in
its place. The text is compared after preprocessing, so it makes no difference where a macro was set.
"""

from __future__ import annotations

import hashlib
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from typing import Any

from extsmith.compile.fast import declarations as kinds
from extsmith.compile.fast.bodies import RemovableBodies
from extsmith.compile.fast.classify import names_in
from extsmith.compile.fast.declarations import Gate
from extsmith.compile.fast.lexing import IDENTIFIER, as_in_text, blanked
from extsmith.compile.fast.libraries import Libraries
from extsmith.compile.fast.nodes import DROPPED, Node
from extsmith.compile.fast.output import written

_ONLY_DIAGNOSES = re.compile(
    r"#\s*pragma\s+(once|message|(end)?region|nv_diag|diag_|(GCC|clang)\s+(diagnostic|warning))"
)
_ONLY_ACTS_ON_WHAT_FOLLOWS = re.compile(r"#\s*pragma\s+(pack|GCC\s+visibility)\b")
_IS_PRIVATE = re.compile(r"namespace\s*\{|(^|\{)[\w\s]*\bstatic\b")
_UNQUALIFIED_CALL = re.compile(r"(?<![\w.>])(?<![\w>]::)(\w+)\s*\(")
_STANDARD = ("libstdc++:", "libc++:")
_TYPES = (kinds.CLASS, kinds.ENUM, kinds.FORWARD)
_OTHER_NAMES_FOR_TYPES = (kinds.ALIAS, kinds.USING)


def _digest(text: str) -> str:
    return hashlib.sha1(text.encode("latin-1")).hexdigest()[:16]


class HeaderDeclarations:
    """A preprocessed file's declarations, by header."""

    def __init__(self, text: str, nodes: list[Node], headers: Iterable[str], libraries: Libraries) -> None:
        self.text, self.nodes = text, nodes
        # A macro may have left a header with no declarations.
        self.headers: dict[str, list[tuple[Node, str]]] = {
            libraries.name_of(path) or path: [] for path in map(as_in_text, headers)
        }
        blocks = [""]  # as they are spelt, since a macro can change a namespace's name or attributes
        for node in nodes:
            if node.kind == kinds.OPEN:
                blocks.append(blocks[-1] + (text[node.start : node.end] if node.names else ""))
            elif node.kind == kinds.CLOSE:
                blocks.pop()
            else:
                header = node.file and (libraries.name_of(node.file) or node.file)
                self.headers.setdefault(header, []).append((node, blocks[-1] + text[node.start : node.end]))

    @cached_property
    def digests(self) -> dict[str, str]:
        return {
            header: _digest("\0".join(code for _, code in declarations))
            for header, declarations in self.headers.items()
        }

    @cached_property
    def _classes(self) -> set[str]:
        """The names that cannot stand for a type of another name."""
        spaces: dict[str, set[str]] = defaultdict(set)
        for node in self.nodes:
            if node.kind in _TYPES:
                spaces[node.name].add(node.space)
        aliases = (node for node in self.nodes if node.kind in _OTHER_NAMES_FOR_TYPES)
        return spaces.keys() - {
            n for node in aliases for n in node.names if node.space not in spaces.get(n, ())
        }

    def is_class(self, name: str) -> bool:
        return name in self._classes

    @cached_property
    def _imported_at(self) -> dict[str, int]:
        standard = (found for header, found in self.headers.items() if header.startswith(_STANDARD))
        usings = [
            node for found in standard for node, _ in found if node.kind == kinds.USING and not node.space
        ]
        return {node.name: node.start for node in sorted(usings, key=lambda node: -node.start)}

    def imported_for(self, header: str, names: list[str]) -> list[str]:
        """Those of the names to which <math.h> or its like has added std's overloads by the header's end."""
        end = max((node.end for node, _ in self.headers[header]), default=0)
        return [name for name in names if self._imported_at.get(name, end) < end]


def _private_objects(seed: HeaderDeclarations) -> Iterator[tuple[Node, set[str]]]:
    """The headers' variables of which each file has its own, with their names."""
    for node, code in (each for header, found in seed.headers.items() if header for each in found):
        if node.kind == kinds.ALWAYS and _IS_PRIVATE.search(code):
            yield node, {name for name, _ in names_in(seed.text[node.start : node.end]) or ()}


def _callers(seed: HeaderDeclarations, called: set[str]) -> dict[str, list[str]]:
    """For each header outside the standard library, the global functions that its kept code may call."""
    global_names = called.intersection(node.name for node in seed.nodes if not node.space)
    found = {
        header: global_names.intersection(
            name for node, code in declarations if node.level for name in _UNQUALIFIED_CALL.findall(code)
        )
        for header, declarations in seed.headers.items()
        if header and not header.startswith((*_STANDARD, "glibc:"))
    }
    return {header: sorted(names) for header, names in found.items() if names}


def companion_text(seed: HeaderDeclarations, bodies: RemovableBodies) -> tuple[str, dict[str, Any]]:
    """The text to compile, and the record for its `Basis`."""
    words = Counter(re.findall(IDENTIFIER, blanked(written(seed.text, seed.nodes, bodies))))
    private: set[str] = set()
    for node, names in _private_objects(seed):
        if names and all(words[name] == 1 for name in names):
            node.level = DROPPED  # the file has it too, and its initialiser must not run twice
        elif not re.search(r"\bconst\b", seed.text[node.start : node.end].partition("=")[0]):
            private |= names
    headers = {header: declarations for header, declarations in seed.headers.items() if header}
    kept = [node for node in seed.nodes if node.level and node.file]
    return written(seed.text, seed.nodes, bodies), {
        "digests": {header: seed.digests[header] for header in headers},
        "all": " ".join(_digest(code) for declarations in headers.values() for _, code in declarations),
        "kept": {
            header: " ".join(_digest(code) for node, code in declarations if node.level)
            for header, declarations in headers.items()
        },
        "spaces": " ".join({node.space for node in seed.nodes}),
        "declared": sorted({f"{node.space}::{name}" for node in kept for name in node.names}),
        "words": " ".join(words),
        "called": " ".join(bodies.called),
        "functions": " ".join(bodies.called.intersection(n.name for n in kept if n.kind == kinds.FUNCTION)),
        "private": " ".join(private),
        "calls": [
            (h, names, seed.imported_for(h, names)) for h, names in _callers(seed, bodies.called).items()
        ],
    }


class Basis:
    def __init__(self, record: dict[str, Any]) -> None:
        self._digests: dict[str, str] = record["digests"]
        self._all: str = record["all"]
        self._kept: dict[str, str] = record["kept"]
        self._spaces = {"", *record["spaces"].split()}
        self._declared = set(record["declared"])
        self._words = set(record["words"].split())
        self._called = set(record["called"].split())
        self._functions = set(record["functions"].split())
        self._private: list[str] = record["private"].split()
        self._calls: list[tuple[str, list[str], list[str]]] = record["calls"]

    def difference(self, file: HeaderDeclarations) -> str | None:
        """The first thing in a file that could give the companion's functions another meaning."""
        changed = [header for header, digest in file.digests.items() if self._digests.get(header) != digest]
        # The C library defines a type in whichever header comes first, so a declaration may be in any of these.
        here = {_digest(code): (header, node) for header in changed for node, code in file.headers[header]}
        for header in changed:
            if not here.keys() >= set(self._kept.get(header, "").split()):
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
                # A library's further headers agree with its others, or no program of several files could use it.
                is_new = node.is_users or (header in self._digests and _digest(code) not in known)
                if is_new and self._interferes(node, file, is_early=node.start < last):
                    return file.text[node.start : node.end][:80]
        return None

    def _interferes(self, node: Node, file: HeaderDeclarations, *, is_early: bool) -> bool:
        """All later code sees an early declaration. Only templates see a late one, when they are instantiated."""
        code = file.text[node.start : node.end]
        if node.kind == kinds.FIXED:
            is_past = not is_early and _ONLY_ACTS_ON_WHAT_FOLLOWS.match(code)
            return not (is_past or _ONLY_DIAGNOSES.match(code))
        if any(name in code and re.search(rf"\b{re.escape(name)}\b", code) for name in self._private):
            return True  # the companion has its own copy of that variable
        if node.space not in self._spaces:
            return False
        if node.kind == kinds.DIRECTIVE and not node.name:
            return is_early
        declared = [(name, node.gates) for name in node.names] if node.names else names_in(code)
        return declared is None or any(
            self._is_looked_up(name, node.space, is_early)
            and not self._needs_another_type(node, gates, file, is_early)
            for name, gates in declared
        )

    def _is_looked_up(self, name: str, space: str, is_early: bool) -> bool:
        *qualifiers, last = name.split("::")
        if not self._words.issuperset(qualifiers):
            return False
        if last.startswith(("operator ", '""')):
            return True
        if is_early or qualifiers:
            return last in self._words
        # `k < n` looks like a call too. Short global names are common, so they are held only against functions.
        return last in (self._called if space else self._functions) or f"{space}::{last}" in self._declared

    def _needs_another_type(
        self, node: Node, gates: tuple[Gate, ...], file: HeaderDeclarations, is_early: bool
    ) -> bool:
        """As `std::hash<Mine>` does: it is for a class that the companion never names."""
        # A parameter may take a conversion, but no call in a library reaches a late global function that way.
        takes_no_conversion = not is_early and not node.space
        return node.kind not in _OTHER_NAMES_FOR_TYPES and any(
            (is_exact or takes_no_conversion) and name not in self._words and file.is_class(name)
            for _, name, is_exact in gates
        )
