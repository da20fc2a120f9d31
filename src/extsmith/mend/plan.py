"""Works out how a source tree must change to fit a target. It writes nothing."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path

from extsmith.cxx.walk import Scans, Walk
from extsmith.mend.compiler_errors import undeclared_names
from extsmith.mend.cxx.include_adder import IncludeAdder
from extsmith.mend.cxx.observed_project import ObservedProject
from extsmith.mend.cxx.project import CxxProject
from extsmith.mend.cxx.static_project import AnyBuildProject, OneBuildProject
from extsmith.mend.draft import Draft
from extsmith.mend.files import Files
from extsmith.mend.observed import RejectedCompile
from extsmith.mend.python_source import PythonSource
from extsmith.mend.result import Mending
from extsmith.mend.rules.atomics import guard_atomics
from extsmith.mend.rules.build_scripts import ask_for_old_setuptools
from extsmith.mend.rules.c_sources import compile_c_as_c
from extsmith.mend.rules.cmake import raise_policy_versions
from extsmith.mend.rules.compat import supply_cccl, supply_thc
from extsmith.mend.rules.cython import mend_cython
from extsmith.mend.rules.dispatch import dispatch_on_scalar_type
from extsmith.mend.rules.gcc_only import remove_gcc_only
from extsmith.mend.rules.generated_c import generate_c_again
from extsmith.mend.rules.headers import move_headers
from extsmith.mend.rules.kernel_linkage import link_kernels_as_before
from extsmith.mend.rules.missing_includes import add_library_headers, add_missed_headers, add_standard_headers
from extsmith.mend.rules.numpy_headers import pass_numpy_headers
from extsmith.mend.rules.preambles import add_preambles
from extsmith.mend.rules.python import mend_python
from extsmith.mend.rules.rewrites import rewrite_tokens
from extsmith.mend.rules.semicolons import end_assertions
from extsmith.mend.rules.shuffles import mask_shuffles
from extsmith.mend.rules.vendored_cub import retire_vendored_cub
from extsmith.mend.scripts import BuildErrors
from extsmith.mend.target import MendTarget


def plan_mends(
    top: Path,
    target: MendTarget,
    project: Path | None = None,
    *,
    build: Walk | None = None,
    cxx_only: bool = False,
) -> Mending:
    """The mends for every way of building the project, including all those of `build`.

    `project` is the folder with the build scripts, if that is below `top`.
    """
    draft, listing, target = _start(top, project or top, target, build)
    _mend_cxx(AnyBuildProject(draft, listing, target, build.scan_cache if build else Scans(), build))
    if not cxx_only:
        _mend_scripts(draft, listing, target)
    return draft.finish()


def plan_for_scripts(top: Path, target: MendTarget, project: Path, errors: BuildErrors) -> Mending:
    """The mends of Python, Cython and CMake files, for a real build."""
    draft, listing, target = _start(top, project, target, None)
    _mend_scripts(draft, listing, target, errors)
    return draft.finish()


def plan_for_python(top: Path, target: MendTarget, names: Collection[str]) -> Mending:
    """The mends of some Python files that no build reads."""
    draft, listing, target = _start(top, top, target, None)
    mend_python(draft, listing, target, names)
    return draft.finish()


def plan_for_build(top: Path, target: MendTarget, project: Path, build: Walk) -> Mending:
    """The part of `plan_mends` that one build is expected to need."""
    draft, listing, target = _start(top, project, target, build)
    _mend_cxx(OneBuildProject(draft, listing, target, build))
    _mend_scripts(draft, listing, target)
    return draft.finish()


def plan_for_torch(top: Path, target: MendTarget, project: Path, build: Walk) -> Mending:
    """Only the C++ mends that torch calls for, which is quick enough to repeat for several releases."""
    draft, listing, target = _start(top, project, replace(target, gcc=None, cuda_include=None), build)
    _mend_cxx(OneBuildProject(draft, listing, target, build))
    return draft.finish()


def plan_for_compiles(
    top: Path, target: MendTarget, project: Path, compiles: Sequence[RejectedCompile]
) -> Mending:
    """The C++ mends of a real build: only in the files and lines that its rejected compiles read."""
    draft, listing, target = _start(top, project, target, None)
    errors = [error for rejected in compiles for error in rejected.errors]
    deprecated = any("deprecated" in error.message for error in errors) or any(
        "C10_NODEPRECATED" in rejected.foreign for rejected in compiles
    )
    target = replace(target, deprecated=deprecated, builds_kernels=True)
    _mend_cxx(ObservedProject(draft, listing, target, compiles), undeclared_names(errors))
    return draft.finish()


def _start(
    top: Path, project: Path, target: MendTarget, build: Walk | None
) -> tuple[Draft, Files, MendTarget]:
    draft = Draft(top.resolve())
    listing = Files(draft.top, project.resolve(), build.tree if build else None)
    # If the scripts cannot be followed, a -Werror in them may be for another platform or another extension.
    is_strict = listing.forbids_deprecated and (not build or any(unit.sure for unit in build.units))
    return draft, listing, replace(target, deprecated=target.deprecated or is_strict)


def _mend_scripts(
    draft: Draft, listing: Files, target: MendTarget, errors: BuildErrors | None = None
) -> None:
    mend_python(draft, listing, target)
    mend_cython(draft, listing, target)
    document = draft.document(listing.name_of(listing.project / "setup.py"))
    if document and (script := PythonSource.parse(document)):
        ask_for_old_setuptools(draft, target, script)
        generate_c_again(draft, listing, target, script, errors.files if errors else None)
        if errors and errors.rejects_c_as_cxx:
            compile_c_as_c(script)
        if errors and errors.hides_kernels:
            link_kernels_as_before(script, target)
        remove_gcc_only(script, errors.refused_by_msvc if errors else ())
        pass_numpy_headers(draft, listing, script, were_missed=errors.lacks_numpy_headers if errors else None)
    raise_policy_versions(draft, listing, target)


def _mend_cxx(project: CxxProject, undeclared: Collection[tuple[str, str]] = ()) -> None:
    adder = IncludeAdder()
    add_preambles(project)
    retire_vendored_cub(project)
    move_headers(project)
    supply_thc(project, adder)
    supply_cccl(project, adder)
    rewrite_tokens(project, adder)
    dispatch_on_scalar_type(project)
    end_assertions(project)
    guard_atomics(project)
    mask_shuffles(project)
    add_standard_headers(project, adder)
    add_library_headers(project, adder)
    add_missed_headers(project, adder, undeclared)
