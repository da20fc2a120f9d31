"""Lists the external headers and names that the compiled parts of a tree use.

A name that some releases lack is examined closely, since the project may declare it itself, or may use it
only where the compiler never looks it up.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache, cached_property
from typing import NamedTuple

from extsmith.cxx.declarations import declares, enclosing, is_on_a_tensor, may_drop_an_argument, positions
from extsmith.cxx.external_headers import is_installed, is_system_header, library_of
from extsmith.cxx.lexer import ScanItem
from extsmith.cxx.walk import MAYBE, SURE, UNLIKELY, Walk
from extsmith.knowledge import api, hip
from extsmith.model.source_scan import Library, Mention, Recipe, SourceLocation, Use

_MAX_PLACES = 40
_MAX_FILES_IF_PRESENT = 40  # a name that this torch has affects only the range, so the search is cut short
_MAX_TEXT = 160
_PTX = re.compile(
    r""""[^"]*\b[a-z]\w+(\.\w+)*\.(sync|aligned|global|shared|async|[usbf](8|16|32|64)(x2)?)\b"""
)
_OWN_NAMESPACE = re.compile(
    r"namespace\s+(?:\w+::)*(at|c10|c10d|torch|caffe2|std|cub|thrust|cuda|nvcuda|cooperative_groups)\b\s*[{=:]"
)


class Site(NamedTuple):
    path: str
    item: ScanItem
    level: int


@cache
def _versioned_name(name: str) -> tuple[Library, str] | None:
    """If some release lacks the name: its library, and its spelling in that library's index."""
    if name.startswith("std::"):
        feature = api.std_name(name)
        return ("std", name) if feature and (feature.standard or 0) >= 17 else None
    if name.startswith("."):
        member, anywhere = api.torch_name(f"at::Tensor::{name[1:]}"), api.torch_name(name[1:])
        changed = member and anywhere and (anywhere.added or anywhere.removed)
        return ("torch", f"at::Tensor::{name[1:]}") if changed else None
    parts = name.split("::")
    for length in range(len(parts), 1 if len(parts) > 1 else 0, -1):
        spelling = "::".join(parts[:length])
        owners: list[tuple[Library, api.Lifetime | None]] = [
            ("torch", api.torch_name(spelling)),
            ("cuda", api.cuda_name(spelling)),
        ]
        known = [(library, lifetime) for library, lifetime in owners if lifetime]
        if known:
            # torch's headers also declare some of CUDA's names, for older toolkits.
            library, lifetime = known[-1]
            is_changed = not all(present for _, present in lifetime.history)
            return (library, spelling) if is_changed and len(known) == 1 else None
    return None


class Uses:
    def __init__(self, walk: Walk, recipe: Recipe) -> None:
        self.walk = walk
        self.recipe = recipe
        self.unneeded_names: set[str] = set()  # see SourceScan
        self._unit_paths = {unit.path for unit in recipe.units}
        self._lines: dict[str, list[str]] = {}
        self._users: dict[str, list[str]] = {}  # the files that have each name, in order
        self._macros: dict[str, list[Site]] = {}
        self._errors: list[Site] = []
        self._expanded: dict[tuple[str, str], int] = {}
        for path in sorted(walk.scans):
            if not (file := walk.scans[path]):
                continue
            for name in file.library_names:
                self._users.setdefault(name, []).append(path)
            for number in file.defines_and_errors:
                site = Site(path, file.items[number], walk.levels[path][number])
                if site.item.kind == "define":
                    self._macros.setdefault(site.item.subject, []).append(site)
                else:
                    self._errors.append(site)

    def _sites(self, name: str) -> list[Site]:
        """The first items that have the name and may be compiled, with the certain ones first."""
        found: dict[int, list[Site]] = {SURE: [], MAYBE: []}
        for path in self._users.get(name, ()):
            file, levels = self.walk.scans[path], self.walk.levels[path]
            if len(found[SURE]) >= _MAX_PLACES:
                break
            if not file or (len(found[MAYBE]) >= _MAX_PLACES and SURE not in levels):
                continue
            for number in file.items_with(name.removeprefix(".")):
                item, level = file.items[number], levels[number]
                is_compiled = level > UNLIKELY and item.kind in ("code", "define")
                if is_compiled and next(positions(name, file.text, item), None) is not None:
                    found[level].append(Site(path, item, level))
        return [*found[SURE], *found[MAYBE]][:_MAX_PLACES]

    def errors(self) -> tuple[Mention, ...]:
        places = (
            self._place(site.path, site.item.line)
            for site in self._errors
            if self._is_sure(site.path, site.level)
        )
        return tuple(Mention(place.text.partition("error")[2].strip(' "\\'), place, True) for place in places)

    def headers(self) -> Iterator[Use]:
        grouped: dict[str, list[tuple[bool, bool, str, int]]] = {}
        for (path, item, elsewhere), level in self.walk.external_includes.items():
            header, library = item.subject, library_of(item.subject)
            if level > UNLIKELY and (library or not is_system_header(header)):
                sure = self._is_sure(path, level) and (library in ("torch", "std") or not elsewhere)
                grouped.setdefault(header, []).append((not sure, not item.quoted, path, item.line))
        for header, found in grouped.items():
            found.sort()
            if library_of(header) or not is_installed(self.walk.config, header):
                places = tuple(
                    dict.fromkeys(self._place(path, line) for *_, path, line in found[:_MAX_PLACES])
                )
                uncertain, angled = found[0][:2]
                yield Use(
                    name=header,
                    kind="header",
                    library=library_of(header),
                    places=places,
                    sure=not uncertain,
                    quoted=not angled,
                )

    def names(self) -> Iterator[Use]:
        rocm = self.walk.config.rocm
        owner: tuple[Library, str] | None
        for name in sorted(self._users):
            owner = ("cuda", name) if rocm and hip.without_hip_form("name", name) else _versioned_name(name)
            sites = self._sites(name) if owner else []
            is_lacking = bool(owner and self._is_lacking(*owner))
            if not owner or not sites:
                continue
            if self._is_own(name, None if is_lacking else _MAX_FILES_IF_PRESENT):
                if is_lacking and all(declares(self._text(path), name) for path in self._users[name]):
                    self.unneeded_names.add(owner[1])
                continue
            found = self._occurrences(name, sites, all_of_them=is_lacking)
            if found:
                places = tuple(self._place(path, line) for _, path, line in found)
                yield Use(name=owner[1], kind="name", library=owner[0], places=places, sure=not found[0][0])
            elif name[0] != ".":
                self.unneeded_names.add(owner[1])

        if rocm and (ptx := list(self._inline_ptx())):
            yield Use(
                name=hip.INLINE_PTX, kind="name", library="cuda", places=tuple(ptx[:_MAX_PLACES]), sure=False
            )

    def _inline_ptx(self) -> Iterator[SourceLocation]:
        for name in ("asm", "__asm__", "__asm"):
            for path, item, _ in self._sites(name):
                for position in positions(name, self._text(path), item):
                    place = self._place(path, self._line(path, item, position))
                    if _PTX.search(" ".join(self._lines[path][(place.line or 1) - 1 :][:4])):
                        yield place

    def _is_lacking(self, library: str, name: str) -> bool:
        config = self.walk.config
        lifetime = api.torch_name(name) if library == "torch" else api.cuda_name(name)
        release = config.torch.version if library == "torch" else config.cuda
        return library != "std" and not (lifetime and release and lifetime.present_in(release))

    def _is_sure(self, path: str, level: int) -> bool:
        return level == SURE and not self.recipe.edits_sources and path not in self.recipe.written

    def _place(self, path: str, line: int) -> SourceLocation:
        if path not in self._lines:
            self._lines[path] = self.walk.tree.text(path).split("\n")
        return SourceLocation(path, line, "".join(self._lines[path][line - 1 : line]).strip()[:_MAX_TEXT])

    def _text(self, path: str) -> str:
        file = self.walk.scans[path]
        return file.text if file else ""

    def _line(self, path: str, item: ScanItem, position: int) -> int:
        file = self.walk.scans[path]
        return file.line_at(item, position) if file else item.line

    def _occurrences(self, name: str, sites: list[Site], *, all_of_them: bool) -> list[tuple[bool, str, int]]:
        """Each as (is uncertain, file, line), with the certain ones first."""
        found: list[tuple[bool, str, int]] = []
        for site in sites:
            text, item = self._text(site.path), site.item
            level = (
                site.level
                if item.kind == "code"
                else min(site.level, self._expansion(item.subject, site.path))
            )
            for position in positions(name, text, item) if level > UNLIKELY else ():
                if name[0] == "." and not is_on_a_tensor(text, position):
                    continue
                settled = any(not uncertain for uncertain, _, _ in found)
                sure = self._is_sure(site.path, level) and (
                    settled or self._is_looked_up(name, site, position)
                )
                found.append((not sure, site.path, self._line(site.path, item, position)))
                if len(found) >= _MAX_PLACES or (sure and not all_of_them):
                    return sorted(set(found))
        return sorted(set(found))

    def _expansion(self, macro: str, defined_in: str, depth: int = 0) -> int:
        """The highest level at which the macro is expanded anywhere."""
        key = (macro, defined_in)
        if key not in self._expanded and depth < 6:
            self._expanded[key] = best = 0
            is_redefined = len({site.item.body for site in self._macros[macro] if site.level}) > 1
            for path in (defined_in, *(other for other in self.walk.scans if other != defined_in)):
                file = self.walk.scans[path]
                if not file or macro not in file.text:
                    continue
                for item, level in zip(file.items, self.walk.levels[path], strict=True):
                    level = min(level, MAYBE) if is_redefined and path != defined_in else level
                    if level <= best or item.kind not in ("code", "define") or item.subject == macro:
                        continue
                    if next(positions(macro, file.text, item), None) is not None:
                        inner = (
                            self._expansion(item.subject, path, depth + 1) if item.kind == "define" else SURE
                        )
                        best = max(best, min(level, inner))
                if best == SURE:
                    break
            self._expanded[key] = best
        return self._expanded.get(key, 0)

    def _is_looked_up(self, name: str, site: Site, position: int) -> bool:
        text = self._text(site.path)
        callers, heading = enclosing(text, position, site.item.start if site.item.kind == "define" else 0)
        if any(
            may_drop_an_argument(macro.item) for caller in callers for macro in self._macros.get(caller, ())
        ):
            return False
        if name.startswith(("cub::", "thrust::")):  # the project may bring its own copy
            return not any(unit.more_dirs for unit in self.recipe.units)
        if "::" in name:
            return True
        if self.walk.has_unknown_headers and not re.match(
            r"AT_|TORCH_|C10_|THC|\.|cu(da|blas|sparse|solver)[A-Z]", name
        ):
            return False
        # A call in a template is looked up only if the template is instantiated.
        is_call = text[position + len(name) : position + len(name) + 40].lstrip().startswith(("(", "<"))
        template = re.search(r"\btemplate\s*<[^{};]*?(\w+)\s*\([^{};]*$", heading) if is_call else None
        return not template or self._is_called(template[1])

    def _is_called(self, function: str) -> bool:
        call = re.compile(
            rf"{function}\s*<[^;(){{}}]*>\s*(\(|<<<)|(?:[;{{}}=(,]|return)\s*{function}\s*(\(|<<<)"
        )
        return any(function in (text := self._text(path)) and call.search(text) for path in self.walk.scans)

    @cached_property
    def _flag_macros(self) -> set[str]:
        return {name for macros in {unit.macros for unit in self.recipe.units} for name, _, _ in macros}

    @cached_property
    def _opening_namespaces(self) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for path in self.walk.scans:
            for namespace in set(_OWN_NAMESPACE.findall(self._text(path))):
                found.setdefault(namespace, []).append(path)
        return found

    def _is_own(self, name: str, max_files: int | None) -> bool:
        """Whether the project defines the name itself."""
        parts = name.removeprefix(".").split("::")
        if any(
            part in self._flag_macros or any(site.level for site in self._macros.get(part, ()))
            for part in parts
        ):
            return True
        if len(parts) == 1:
            paths = self._users[name] if name[0] != "." else self.walk.scans
            headers_first = sorted(paths, key=self._unit_paths.__contains__)
            return any(declares(self._text(path), parts[0]) for path in headers_first[:max_files])
        # torch's namespaces import each other's names.
        family = ("at", "c10", "torch") if parts[0] in ("at", "c10", "torch") else parts[:1]
        for path in {path for namespace in family for path in self._opening_namespaces.get(namespace, ())}:
            text = self._text(path)
            # An alias hides the namespace, and a macro that opens it indicates a vendored copy.
            if re.search(rf"namespace\s+{parts[0]}\s*=|#\s*define.*\bnamespace\s+{parts[0]}\b", text) or any(
                declares(text, part) for part in parts[1:]
            ):
                return True
        return False
