"""Plans the patch that builds in the user's own folder need, and asks before it is applied."""

from __future__ import annotations

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from extsmith.commands.port import analysis_for_port
from extsmith.commands.setup.repository import Repository, below, contains, folder_of, is_in
from extsmith.diagnose.source import is_needed
from extsmith.fetch.folders import top_of
from extsmith.mend.result import Mending
from extsmith.mend.target import MendTarget
from extsmith.model.cause import Fix
from extsmith.model.environment import Environment
from extsmith.model.errors import BlockedError
from extsmith.model.mends import Mend, Unmended
from extsmith.model.setup import Component
from extsmith.model.version import Version
from extsmith.pipeline.analysis.source_analysis import SourceAnalysis
from extsmith.report.interactive import is_interactive
from extsmith.report.mends import change_lines
from extsmith.report.progress import Progress
from extsmith.report.setup import show_patch
from extsmith.system.settings import Settings

_REMOVED_API = ("torch-too-new", "cuda-too-new")
_MAX_SHOWN = 3


@dataclass(frozen=True)
class Patch:
    """Its paths start from the repository's root."""

    mending: Mending = field(default_factory=Mending)
    required: tuple[Mend, ...] = ()  # the changes without which `setup` cannot go on. No mend is among them
    unmendable: tuple[Unmended, ...] = ()  # old code that a build uses, and that has no safe rewrite
    fixes_removed_api: bool = False  # whether static analysis expects the build to fail without it

    def __or__(self, other: Patch) -> Patch:
        """Two projects may share a file, which both then patch alike."""
        new = other.mending.of_files(other.mending.files.keys() - self.mending.files.keys())
        return Patch(
            self.mending | new,
            (*self.required, *other.required),
            (*self.unmendable, *other.unmendable),
            self.fixes_removed_api or other.fixes_removed_api,
        )

    def followed_by(self, later: Patch) -> Patch:
        """Both as one patch. `later` was made from the files that this one had patched."""
        first, second = self.mending, later.mending
        originals = {name: content for name, content in second.originals.items() if name not in first.files}
        files = {**first.files, **second.files}
        return Patch(Mending((*first.changes, *second.changes), (), files, {**originals, **first.originals}))


def file_patch(path: str, original: bytes | None, content: bytes, reason: str) -> Patch:
    """A required change that is not a mend."""
    change = Mend(path, 1, "setup", path, reason)
    return Patch(
        Mending((change,), (), {path: content}, {} if original is None else {path: original}), (change,)
    )


def plan_patch(
    repository: Repository, components: Sequence[Component], machine: Environment, settings: Settings
) -> Patch:
    patch = Patch()
    for component in components:
        if component.script and component.method != "script":
            script = below(component.path, component.script)
            content, reason = (
                repository.locate(script).read_bytes(),
                f"a copy of {script}, since builds need setup.py",
            )
            if not repository.is_file(path := below(component.path, "setup.py")):
                patch |= file_patch(path, None, content, reason)
        if component.compiles_in_repository and not settings.no_mend:
            copied = [
                other.path
                for other in components
                if other.method == "install" and not contains(other.path, component.path)
            ]
            patch |= mends_of(repository, component, machine, settings, copied)
    return patch


def python_patch(
    repository: Repository,
    components: Sequence[Component],
    planned: Sequence[Component],
    machine: Environment,
) -> Patch:
    """For the code that is run from the repository. What is only installed from a private copy is mended there.

    `planned` are the components that `plan_patch` was given, whose Python files need not be read again.
    """
    from extsmith.mend.plan import plan_for_python  # slow to import

    def is_imported(folder: str) -> bool:
        outside = (names for path, names in repository.imports_in_use.items() if not contains(folder, path))
        return any(os.path.basename(folder) in name.split(".") for names in outside for name in names)

    copied = [c.path for c in components if c.method == "install" and not is_imported(c.path)]
    scripts = {below(c.path, c.script or "setup.py") for c in components}
    names = {
        name
        for name in repository.imports_in_use.keys() - scripts
        if not any(contains(c, name) for c in copied)
    }
    is_root_planned = any(c.path == "." and c.compiles_in_repository for c in planned)
    if is_root_planned and top_of(repository.root) == repository.root:
        installed = [c.path for c in planned if c.method == "install"]
        names = {name for name in names if _is_unused(name, name, installed)}
    mending = plan_for_python(repository.root, MendTarget.of(machine), names) if names else Mending()
    return Patch(mending.of_files(names & mending.files.keys()))


def _is_unused(name: str, from_root: str, copied: Collection[str]) -> bool:
    return is_in("examples", folder_of(name)) or any(contains(other, from_root) for other in copied)


def mends_of(
    repository: Repository,
    component: Component,
    machine: Environment,
    settings: Settings,
    copied: Collection[str] = (),
) -> Patch:
    """What `extsmith port` would change, except in unused examples and in the `copied` folders, built elsewhere."""
    folder = repository.locate(component.path)
    analysis = analysis_for_port(str(folder), machine, settings, config_settings=component.config_settings)
    mending, scan, boundary = analysis.mending, analysis.source_scan, top_of(repository.root)

    def from_root(name: str) -> str:
        return below(component.path, os.path.relpath(analysis.top / name, folder))

    in_use = {
        mend.file for mend in mending.changes if not mend.file.endswith(".py") and is_needed(mend, scan)
    }

    def is_wanted(name: str) -> bool:
        path = from_root(name)
        is_inside = Path(os.path.abspath(repository.root / path)).is_relative_to(boundary)
        return is_inside and (name in in_use or not _is_unused(name, path, copied))

    edited = set(filter(is_wanted, mending.originals))
    # A file that the mends add is a header, which only the files that include it need.
    added = mending.files.keys() - mending.originals.keys()
    included = {
        name for name in added for other in edited if os.path.basename(name).encode() in mending.files[other]
    }
    mending = mending.of_files(edited | included | set(filter(is_wanted, added)))
    fixes_removed_api = any(
        mend.code in _REMOVED_API and not mend.file.endswith(".py") and is_needed(mend, scan)
        for mend in mending.changes
    )
    return Patch(
        Mending(
            changes=tuple(replace(mend, file=from_root(mend.file)) for mend in mending.changes),
            files={from_root(name): content for name, content in mending.files.items()},
            originals={from_root(name): content for name, content in mending.originals.items()},
        ),
        unmendable=tuple(replace(place, file=from_root(place.file)) for place in _unmendable(analysis)),
        fixes_removed_api=fixes_removed_api,
    )


def _unmendable(analysis: SourceAnalysis) -> list[Unmended]:
    """Python files do not count, since the build may never run them."""
    places = (
        place for place in analysis.mending.remaining if place.blocking and not place.file.endswith(".py")
    )
    return [place for place in places if is_needed(place, analysis.source_scan)]


def version_limits(folder: Path, machine: Environment, settings: Settings) -> list[tuple[str, Version]]:
    """The newest torch, CUDA and Python for what cannot be mended."""
    analysis = analysis_for_port(str(folder), machine, settings)
    causes = (problem.cause for problem in analysis.problems if problem.severity == "blocking")
    remedies = (
        cause.remedy for cause in causes if any(not (at.file or "").endswith(".py") for at in cause.evidence)
    )
    bounds = [bound for place in _unmendable(analysis) for bound in place.at_most]
    return bounds + [bound for remedy in remedies if remedy for bound in remedy.at_most]


def can_accept(settings: Settings) -> bool:
    return settings.yes or is_interactive()


def approved(patch: Patch, settings: Settings, progress: Progress) -> Patch:
    """Shows the patch and asks. Returns an empty one if it is declined and the build may work without it."""
    if not patch.mending.files:
        return patch
    progress.stage("")
    if not (settings.yes and settings.quiet):
        show_patch(patch.mending.patch)
    if settings.yes or (is_interactive() and progress.confirm("Apply this patch to your files?")):
        return patch
    if not patch.required:
        progress.warn("the patch above was not applied; --yes accepts it")
        return Patch()
    raise BlockedError(
        "permission-denied",
        "the build needs the patch above, which was not accepted, so nothing was changed",
        Fix("Run the command again with --yes. `extsmith setup --undo` takes the patch back"),
        evidence=tuple(change_lines(patch.required)[:_MAX_SHOWN]),
    )
