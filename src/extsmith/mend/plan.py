"""Works out how a source tree must change to fit a target. It reads the tree and writes nothing."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from extsmith.mend.cxx.including import Includer
from extsmith.mend.cxx.observed_tree import ObservedTree
from extsmith.mend.cxx.tree import CxxProject
from extsmith.mend.draft import Draft
from extsmith.mend.errors import undeclared_names
from extsmith.mend.files import Files
from extsmith.mend.observed import RejectedCompile
from extsmith.mend.result import Mending
from extsmith.mend.rules.atomics import guard_atomics
from extsmith.mend.rules.build_scripts import ask_for_old_setuptools
from extsmith.mend.rules.cmake import raise_policy_versions
from extsmith.mend.rules.compat import supply_cccl, supply_thc
from extsmith.mend.rules.cython import mend_cython
from extsmith.mend.rules.dispatch import dispatch_on_scalar_type
from extsmith.mend.rules.headers import move_headers
from extsmith.mend.rules.missing_includes import add_library_headers, add_missed_headers, add_standard_headers
from extsmith.mend.rules.python import mend_python
from extsmith.mend.rules.rewrites import rewrite_tokens
from extsmith.mend.rules.semicolons import end_assertions
from extsmith.mend.rules.shuffles import mask_shuffles
from extsmith.mend.rules.vendored_cub import retire_vendored_cub
from extsmith.mend.target import MendTarget


def plan_mends(
    top: Path,
    target: MendTarget,
    project: Path | None = None,
    *,
    only: frozenset[str] | None = None,
    cxx_only: bool = False,
) -> Mending:
    """All that reading the source suggests, for any way of building it.

    `project` is the folder with the build scripts, where that is below `top`.
    `only` names the C++ files to start from, in place of all the project's.
    """
    draft = Draft(top.resolve())
    files = Files(draft.top, (project or top).resolve())
    if only is not None:
        files.cxx = sorted(only)
    if files.forbids_deprecated:
        target = replace(target, deprecated=True)
    _mend_cxx(CxxProject(draft, files, target), set())
    if cxx_only:
        return draft.finish()
    mend_python(draft, files, target)
    mend_cython(draft, files, target)
    ask_for_old_setuptools(draft, files, target)
    raise_policy_versions(draft, files, target)
    return draft.finish()


def plan_for_compiles(
    top: Path, target: MendTarget, project: Path, compiles: Sequence[RejectedCompile]
) -> Mending:
    """The C++ mends of one build: only in the files and lines that its rejected compiles read."""
    draft = Draft(top.resolve())
    errors = [error for each in compiles for error in each.errors]
    deprecated = any("deprecated" in error.message for error in errors) or any(
        "C10_NODEPRECATED" in each.foreign for each in compiles
    )
    target = replace(target, deprecated=deprecated, builds_kernels=True)
    tree = ObservedTree(draft, Files(draft.top, project.resolve()), target, compiles)
    _mend_cxx(tree, undeclared_names(error for error in errors if error.file in tree.files.cxx))
    return draft.finish()


def _mend_cxx(tree: CxxProject, undeclared: set[tuple[str, str]]) -> None:
    includer = Includer()
    retire_vendored_cub(tree)
    move_headers(tree)
    supply_thc(tree, includer)
    supply_cccl(tree, includer)
    rewrite_tokens(tree, includer)
    dispatch_on_scalar_type(tree)
    end_assertions(tree)
    guard_atomics(tree)
    mask_shuffles(tree)
    add_standard_headers(tree, includer)
    add_library_headers(tree, includer)
    add_missed_headers(tree, includer, undeclared)
