"""The `check` command. It works on every system, and runs none of the project's code."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager
from dataclasses import replace
from pathlib import Path

from extsmith.commands.setup.checkout import with_submodules
from extsmith.commands.setup.discover import discover
from extsmith.commands.setup.instructions import read_instructions
from extsmith.commands.setup.repository import Repository
from extsmith.diagnose.limits import standard_needed
from extsmith.diagnose.source import refined
from extsmith.fetch import archives, folders
from extsmith.fetch.mirrors import Mirrors
from extsmith.fetch.pip_settings import PipSettings, is_local
from extsmith.fetch.sources import Source, SourceFetcher, is_project, projects_below
from extsmith.knowledge import api, versions
from extsmith.model.cause import Cause, Fix
from extsmith.model.check_result import CheckResult, Problem
from extsmith.model.environment import Environment
from extsmith.model.errors import UsageError
from extsmith.model.fit import RevisionSearch
from extsmith.model.needs import Needs
from extsmith.model.source_scan import BuildConfig
from extsmith.model.spec import ConfigSettings, Spec
from extsmith.model.version import below, dotted
from extsmith.pipeline.analysis.alternatives import Alternatives
from extsmith.pipeline.analysis.build_config import build_config_for, refuse_unknown_archs
from extsmith.pipeline.analysis.pure_wheels import find_optional_build
from extsmith.pipeline.analysis.source_analysis import SourceAnalysis
from extsmith.pipeline.notes.gpus import check_gpus, check_system
from extsmith.pipeline.notes.repositories import RepositoryChoice
from extsmith.project.notes import notes_for
from extsmith.project.reader import read_project
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.settings import Settings

_PROJECT_FILES = re.compile(r"setup\.py|pyproject\.toml")
_SECONDS_FOR_COMMITS, _SECONDS_FOR_RELEASES = 60, 15


@contextmanager
def projects_of(specs: Iterable[Spec], settings: Settings) -> Iterator[list[Spec]]:
    """Replaces each folder that holds other projects with the extensions that `setup` would build in it."""
    with (
        Progress(quiet=settings.quiet) as progress,
        closing(Cache(settings.cache_dir)) as cache,
        tempfile.TemporaryDirectory(prefix="extsmith-", ignore_cleanup_errors=True) as work,
    ):
        mirrors, found = Mirrors(cache, offline=settings.offline), dict[object, Spec]()
        for number, spec in enumerate(specs):
            is_folder = spec.kind == "folder" and not spec.subdirectory
            inside = (
                _extensions_in(spec, mirrors, Path(work, str(number)).resolve(), progress)
                if is_folder
                else []
            )
            found |= {
                (project.location, project.revision, project.subdirectory): project
                for project in inside or [spec]
            }
        progress.stage("")
        yield list(found.values())


def _extensions_in(spec: Spec, mirrors: Mirrors, scratch: Path, progress: Progress) -> list[Spec]:
    """Empty if the folder is to be checked as one project."""
    repository = Repository(Path(spec.location))
    has_projects = any("/" in path for path in repository.named(_PROJECT_FILES))
    # A project's own empty submodules are reported, as the libraries that it lacks.
    if not is_project(repository.root) and (repository.root / ".gitmodules").exists():
        checkout = with_submodules(repository.root, mirrors, scratch, progress, location=spec.location)
        repository, has_projects = checkout.repository, True
        for failed in checkout.failed:
            progress.warn(str(failed))
    if not has_projects:
        return []
    components = discover(repository, read_instructions(repository), {}).components
    paths = [c.path for c in components if c.compiles and c.method != "first-use"]
    return [
        spec
        if path == "."
        else replace(spec, text=os.path.join(spec.text, path), location=str(repository.locate(path)))
        for path in paths
        if is_project(repository.locate(path))
    ]


def _compiles_at_first_use(folder: Path) -> bool:
    """Whether the folder has C++ for torch but no build script."""
    if is_project(folder) or projects_below(folder):
        return False
    return read_project(folder, with_includes=False).is_extension


def _tree_of(spec: Spec, fetcher: SourceFetcher, folder: Path) -> tuple[Path, Path] | None:
    """The top of the tree and the project's folder. None for a release that has only wheels."""
    if spec.kind == "index":
        address = fetcher.index.find(spec).source
        top = archives.unpack(fetcher.index.download(address), folder) if address else None
        return (top, top) if top else None
    if spec.kind == "folder" and _compiles_at_first_use(loose := Path(spec.location)):
        return loose, loose
    # A folder is fetched as if it were editable, so that it is read in place.
    source = fetcher.fetch(replace(spec, editable=spec.kind == "folder"), folder)
    if not isinstance(source, Source):
        raise UsageError(f"{spec} is a wheel, with no source to check", f"Try: extsmith inspect {spec}")
    return folders.top_of(source.project) if spec.kind == "folder" else source.top, source.project


def _notes(analysis: SourceAnalysis) -> list[str]:
    source_scan, config = analysis.source_scan, analysis.config
    recipe, notes = source_scan.recipe, []
    if not is_project(analysis.project):
        notes.append(
            "it has no build script. If it compiles at first use, start it with `extsmith run -- python …`"
        )
    elif recipe.guessed:
        notes.append(
            "the build scripts do not show which files are compiled, so all were read and nothing is certain"
        )
    elif not (recipe.units or recipe.refusal or recipe.absent_inputs or recipe.unknown_options):
        switches = f"; setup.py looks for {', '.join(sorted(recipe.options))}" if recipe.options else ""
        notes.append(f"no C, C++ or CUDA file is compiled with these options{switches}")
    if not recipe.extensions and (folders_below := projects_below(analysis.project)):
        notes.append(f"these folders have build scripts of their own: {', '.join(map(str, folders_below))}")
    if source_scan.unread:
        notes.append(f"{source_scan.unread[0]} is unreadable or too large, and was skipped")
    newest = {
        "torch": (config.torch.version, api.indexed_range("torch")[1]),
        "CUDA": (config.cuda, versions.cuda_releases()[-1].version),
    }
    for name, (used, last) in newest.items():
        if used and below(last, used):
            notes.append(
                f"{name} {dotted(used)} is newer than extsmith's tables, which end at {dotted(last)}"
            )
    return notes


def _unread_variable(variable: str, search: RevisionSearch | None) -> Problem:
    """If an earlier revision read the variable, it was certainly meant for this project."""
    sure = bool(search and search.fit)
    summary = f"{variable} is set, but this revision does not read it" + (
        ", so what it asks for is not built" * sure
    )
    fix = Fix(f"check its spelling, or unset {variable}")
    cause = Cause("extension-not-built", summary, "high" if sure else "low", fixes=(fix,))
    return Problem(variable, "blocking" if sure else "warning", cause)


def _with_torch_standard(needs: Needs, config: BuildConfig) -> Needs:
    """The standard that the scripts ask for is not enough if torch's headers need a later one."""
    return replace(needs, standard=standard_needed(config.torch, needs)) if needs.standard else needs


def _result(alternatives: Alternatives, search: RevisionSearch | None, needs: Needs) -> CheckResult:
    analysis = alternatives.source
    problems = [
        *analysis.problems,
        *(_unread_variable(variable, search) for variable in alternatives.unread_variables),
    ]
    problems.sort(key=lambda problem: problem.severity != "blocking")
    return CheckResult(
        spec=str(analysis.spec),
        environment=analysis.machine,
        cuda=analysis.config.cuda,
        name=analysis.name,
        problems=tuple(alternatives.advised(problems, search)),
        needs=_with_torch_standard(refined(needs, analysis.source_scan, analysis.config), analysis.config),
        torch_range=analysis.torch_range(),
        search=search,
        extensions=analysis.source_scan.recipe.extensions,
        files=len(analysis.source_scan.files),
        notes=tuple(_notes(analysis)),
    )


def check_source(
    spec: Spec,
    machine: Environment,
    settings: Settings,
    *,
    config_settings: ConfigSettings = (),
    pip_options: tuple[tuple[str, str], ...] = (),
    no_deps: bool = False,
) -> CheckResult:
    refuse_unknown_archs(machine, settings)
    with (
        Progress(quiet=settings.quiet) as progress,
        closing(Cache(settings.cache_dir)) as cache,
        tempfile.TemporaryDirectory(prefix="extsmith-", ignore_cleanup_errors=True) as work,
    ):
        is_here = spec.kind != "index" and is_local(spec.location)
        pip = PipSettings(machine.python, offline=settings.offline or is_here)
        pip.given += pip_options
        spec = pip.constrained(spec) if spec.kind == "index" else spec
        fetcher, scratch = SourceFetcher(pip, machine.python, cache), Path(work).resolve()
        if spec.kind == "index" and os.path.isdir(spec.text):
            progress.warn(f"{spec} is taken from the index, as pip does. For the folder, write ./{spec}")
        if release := RepositoryChoice(fetcher, settings, progress).release_for(spec):
            progress.note(release.explanation)
            spec = release.spec
        progress.stage("" if is_here else f"fetching {spec}")
        optional = None
        if spec.kind == "index":
            optional = find_optional_build(
                spec, fetcher.index, machine, settings, config_settings, scratch / "o"
            )
        if optional and optional.obstacle:
            return CheckResult(spec=str(spec), environment=machine, notes=(str(optional),))
        found = _tree_of(spec, fetcher, scratch / "source")
        if not found:
            return CheckResult(
                spec=str(spec),
                environment=machine,
                notes=("this release has only wheels, so nothing is compiled",),
            )
        project = read_project(found[1], found[0], with_includes=False)
        name = project.name or spec.name
        noted = notes_for(found[1], name, settings, config_settings)
        check_system(noted.note, machine)
        check_gpus(noted, machine, settings, is_named=False)
        analysis = SourceAnalysis(
            spec=spec,
            name=name,
            top=found[0],
            project=found[1],
            machine=machine,
            config=build_config_for(machine, settings, config_settings, {**noted.variables, **os.environ}),
            may_mend=not settings.no_mend and is_project(found[1]),
            with_dependencies=not no_deps,
        )
        alternatives, search = Alternatives(analysis), None
        if alternatives.incompatibilities or alternatives.unread_variables:
            progress.stage("" if is_here else "looking for a revision that fits")
            seconds = _SECONDS_FOR_RELEASES if spec.kind == "index" else _SECONDS_FOR_COMMITS
            search = alternatives.search(
                fetcher, scratch / "revisions", is_private=spec.kind == "git", seconds=seconds
            )
        result = _result(alternatives, search, noted.added_to(project.needs))
        return replace(result, notes=(*result.notes, str(optional))) if optional else result
