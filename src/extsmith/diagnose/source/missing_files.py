"""Files that the build needs and that neither the tree nor the machine has."""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from extsmith.diagnose.finding import Finding, not_installed
from extsmith.diagnose.source.context import CheckContext
from extsmith.knowledge import hip
from extsmith.knowledge.libraries import belongs, library_named, library_with_header, python_that_removed
from extsmith.model.cause import Fix
from extsmith.model.check_result import Problem
from extsmith.model.source_scan import EmptySubmodule, Mention, SourceLocation, Use
from extsmith.model.version import version

_PROVIDES = "fetches it from conda-forge, without root"
_INCOMPLETE = Fix(
    "the archive is incomplete: build from a `git clone --recursive` of the project, or take another release"
)


def _letters(text: str) -> str:
    return re.sub(r"[^a-z0-9]", "", text.lower())


def _submodule_with_file(context: CheckContext, path: str) -> EmptySubmodule | None:
    return next(
        (
            submodule
            for submodule in context.source_scan.empty_submodules
            if f"{path}/".startswith(f"{submodule.path}/")
        ),
        None,
    )


def _submodule_with_header(context: CheckContext, use: Use) -> EmptySubmodule | None:
    """The empty submodule that has the header: chosen by its name, or by a path that leads into it."""
    empty, units = context.source_scan.empty_submodules, context.source_scan.recipe.units
    folders = {
        posixpath.dirname(use.places[0].file),
        *(folder for unit in units for folder in unit.include_dirs),
    }
    paths = (posixpath.normpath(posixpath.join(folder, use.name)) for folder in sorted(folders))
    holders = list(dict.fromkeys(filter(None, (_submodule_with_file(context, path) for path in paths))))
    library = library_with_header(use.name)
    names = {
        _letters(use.name.lstrip("./").split("/")[0].split(".")[0]),
        _letters(library.name) if library else "",
    } - {""}
    named = [
        submodule for submodule in (*holders, *empty) if _letters(posixpath.basename(submodule.path)) in names
    ]
    return next(iter(named or (holders if not library or library.vendored else [])), None)


def _in_submodule(context: CheckContext, submodule: EmptySubmodule, needs: list[Mention]) -> Problem:
    needs.sort(key=lambda need: not need.sure)
    summary = f"the submodule {submodule.path} is empty, and the build needs {needs[0].name} from it"
    finding = Finding("submodule-missing", summary, values={"absent": needs[0].name})
    handling = "restores it in its private copy" if submodule.url else "looks for it in the release's sdist"
    sure = needs[0].sure and not context.source_scan.recipe.fetches_submodules
    return context.problem(
        submodule.path,
        finding,
        [submodule.place, *(need.place for need in needs)],
        sure=sure,
        handling=handling,
    )


def _lacking(
    context: CheckContext, name: str, places: tuple[SourceLocation, ...], why: str, sure: bool
) -> Problem:
    recipe = context.source_scan.recipe
    may_appear = recipe.writes_more or recipe.fetches_submodules
    summary = f"{why}, which is not in the source tree" + (" unless the build makes it" if may_appear else "")
    finding = Finding("submodule-missing", summary, "low" if may_appear else "high", values={"absent": name})
    return context.problem(name, finding, places, sure=sure and not may_appear, fixes=[_INCOMPLETE])


def _header(context: CheckContext, use: Use) -> Problem | None:
    config, recipe, name = context.config, context.source_scan.recipe, use.name
    if any(f"/{path}".endswith(f"/{posixpath.basename(name)}") for path in recipe.written):
        return None
    if config.rocm and (
        belongs(name, "rocm-header") or hip.without_hip_form("header", name) or "hip" in name
    ):
        return None
    if config.system == "linux" and belongs(name, "not-linux-header"):
        finding = Finding("platform-unsupported", f"the source includes {name}, which Linux lacks")
        return context.problem(name, finding, use.places, sure=use.sure) if use.sure else None
    if gone := python_that_removed(name):
        if config.python and config.python < version(gone):
            return None
        values = {"gone_in": gone, "python_header": name}
        finding = Finding("python-version-unsupported", f"{name} was removed in Python {gone}", values=values)
        return context.problem(name, finding, use.places, sure=False)
    library = library_with_header(name)
    if library and not library.vendored:
        finding = not_installed(name, library)
        if config.header_dirs is None:
            finding = Finding(
                finding.code, f"{name} must be installed: it is {library.name}'s", values=finding.values
            )
        sure = use.sure and config.header_dirs is not None and bool(library.conda)
        return context.problem(
            name, finding, use.places, sure=sure, handling=_PROVIDES if library.conda else None
        )
    if not use.sure and not library and not all(unit.sure for unit in recipe.units):
        return None  # too little is known about this build to warn
    if library or use.quoted:
        made_here = any(
            path
            for path in recipe.written
            if any(
                f"{folder}/".startswith(f"{path}/") for unit in recipe.units for folder in unit.include_dirs
            )
        )
        is_plain = not library or config.header_dirs is not None
        return _lacking(
            context, name, use.places, f"the source includes {name}", use.sure and is_plain and not made_here
        )
    finding = Finding(
        "system-library-missing",
        f"{name} is in neither the source tree nor the usual folders",
        "low",
        values={"absent": name},
    )
    return context.problem(name, finding, use.places, sure=False) if use.sure else None


def problems(context: CheckContext) -> Iterator[Problem | None]:
    source_scan = context.source_scan
    from_submodules: dict[EmptySubmodule, list[Mention]] = {}
    for absent in (*source_scan.recipe.absent_inputs, *source_scan.absent_sources):
        if submodule := _submodule_with_file(context, absent.name):
            from_submodules.setdefault(submodule, []).append(absent)
        elif absent.sure or not source_scan.recipe.writes_more:
            yield _lacking(
                context, absent.name, (absent.place,), f"{absent.place.file} names {absent.name}", absent.sure
            )
    for use in (use for use in source_scan.uses if use.kind == "header" and not use.library):
        if submodule := _submodule_with_header(context, use):
            from_submodules.setdefault(submodule, []).append(Mention(use.name, use.places[0], use.sure))
        else:
            yield _header(context, use)
    for submodule, needs in from_submodules.items():
        yield _in_submodule(context, submodule, needs)
    for package in source_scan.recipe.cmake_packages if context.config.header_dirs is not None else ():
        library = library_named(package.name)
        can_be_fetched = library and library.conda and library.headers
        if library and can_be_fetched and package.sure and package.name not in source_scan.installed:
            yield context.problem(
                package.name,
                not_installed(package.name, library),
                [package.place],
                sure=False,
                handling=_PROVIDES,
            )
