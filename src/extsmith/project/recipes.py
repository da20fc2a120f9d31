"""Works out what a project's build compiles, from whichever scripts its backend runs."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from typing import Any

from extsmith.model.errors import UsageError
from extsmith.model.source_scan import BuildConfig, Mention, Recipe, SourceLocation, TranslationUnit
from extsmith.model.source_tree import SourceTree, joined
from extsmith.project.cmake import read_cmake
from extsmith.project.pyproject import Pyproject, parse_pyproject, value_at
from extsmith.project.scripts import GPU_SUFFIXES, SECONDARY_FOLDERS, SOURCE_SUFFIXES
from extsmith.project.setup.recipe import read_setup
from extsmith.project.setup.state import ANY_BUILD

_DEFINE = re.compile(r"-D\s*(\w+)(?::\w+)?=(\S*)")


def _pyproject_in(tree: SourceTree, project: str) -> Pyproject:
    """An invalid file counts as empty, since the tree may be an old revision. `read_project` reports it."""
    try:
        return parse_pyproject(tree.text(joined(project, "pyproject.toml")))
    except UsageError:
        return Pyproject()


def _with_requirements(recipe: Recipe, pyproject: Pyproject, path: str) -> Recipe:
    text = pyproject.text

    def mention(value: str, sure: bool = True) -> Mention:
        before = text.partition(value)[0]
        line = before.count("\n") + 1 if value in text else None
        return Mention(
            value, SourceLocation(path, line, text.split("\n")[line - 1].strip()[:160] if line else ""), sure
        )

    python = pyproject.get("project", "requires-python")
    # With a [project] table, setuptools takes from setup.py only what the table calls dynamic.
    ignored = pyproject.get("project") and "dependencies" not in pyproject.strings("project", "dynamic")
    requirements = (
        *(replace(entry, sure=entry.sure and not ignored) for entry in recipe.requirements),
        *map(mention, pyproject.strings("project", "dependencies")),
        *(mention(line, sure=False) for line in pyproject.strings("build-system", "requires")),
    )
    return replace(
        recipe,
        requirements=requirements,
        python_requires=mention(python) if isinstance(python, str) else recipe.python_requires,
    )


def _cmake_defines(config: BuildConfig, script: str, table: Any) -> dict[str, str | None]:
    """The variables that CMake is given. Those that the script mentions have an unknown value, None."""
    given: dict[str, str | None] = dict.fromkeys(
        re.findall(r"\b[A-Z][A-Z0-9_]{2,}\b|(?<=-D)\w+", f"{script} {table or ''}")
    )
    plain = value_at(table, "cmake", "define")
    for name, value in plain.items() if isinstance(plain, dict) and "overrides" not in table else ():
        given[name] = str(value) if isinstance(value, str | bool | int) else None
    words = [config.variables.get(name, "") for name in ("CMAKE_ARGS", "SKBUILD_CMAKE_ARGS")]
    words += [f"-D{define}" for define in config.variables.get("SKBUILD_CMAKE_DEFINE", "").split(";")]
    for key, value in config.config_settings:
        words.append(f"-D{key.rpartition('.')[2]}={value}" if "cmake.define." in key else value)
    return given | dict(_DEFINE.findall(" ".join(words).replace(";", " ")))


def _merged(first: Recipe, second: Recipe) -> Recipe:
    return replace(
        first,
        units=first.units + second.units,
        flags=first.flags + second.flags,
        absent_inputs=first.absent_inputs + second.absent_inputs,
        writes_more=first.writes_more or second.writes_more,
        cmake_minimums=second.cmake_minimums,
        cmake_packages=second.cmake_packages,
        variables=first.variables | second.variables,
    )


def _made_uncertain(recipe: Recipe) -> Recipe:
    return replace(
        recipe,
        units=tuple(replace(unit, sure=False) for unit in recipe.units),
        gpu_extensions=(),
        refusal=None,
        absent_inputs=(),
        unknown_options=(),
        writes_more=True,
    )


def _guessed_units(
    tree: SourceTree, project: str, config: BuildConfig, known: set[str]
) -> tuple[TranslationUnit, ...]:
    prefix = f"{project}/" if project else ""
    has_gpu = config.cuda or config.rocm
    return tuple(
        TranslationUnit(
            path=path, sure=False, named_at=SourceLocation(path), more_dirs=True, more_macros=True
        )
        for path in tree.files()
        if path.endswith(SOURCE_SUFFIXES)
        and (has_gpu or not path.endswith(GPU_SUFFIXES))
        and path.startswith(prefix)
        and path not in known
        and not any(map(SECONDARY_FOLDERS.fullmatch, posixpath.dirname(path[len(prefix) :]).split("/")))
    )


def compiles_gpu_code(tree: SourceTree, project: str) -> bool | None:
    """True if every build compiles a GPU source, False if none does, and None if that is not certain."""
    pyproject = _pyproject_in(tree, project)
    if not pyproject.backend.startswith("setuptools") or not tree.kind(joined(project, "setup.py")):
        return None  # CMake's functions, packages and options are not evaluated
    script = read_setup(tree, project, ANY_BUILD)
    gpu_units = [unit for unit in script.recipe.units if unit.path.endswith(GPU_SUFFIXES)]
    if any(unit.sure for unit in gpu_units):
        return True
    settings = pyproject.text + tree.text(joined(project, "setup.cfg"))
    may_compile_more = not script.compiles_only_units or re.search(r"cmdclass|ext-modules", settings)
    return None if gpu_units or may_compile_more else False


def read_recipe(tree: SourceTree, project: str, config: BuildConfig) -> Recipe:
    """`project` is the folder with setup.py or pyproject.toml."""
    pyproject = _pyproject_in(tree, project)
    backend = pyproject.backend
    recipe, is_complete = Recipe(), False
    if backend.startswith("scikit_build_core.build"):
        table = pyproject.get("tool", "scikit-build")
        folder = joined(project, str(value_at(table, "cmake", "source-dir") or "."))
        all_targets = "targets" not in str(table) and not any(
            "target" in key for key, _ in config.config_settings
        )
        recipe = read_cmake(tree, folder, config, _cmake_defines(config, "", table), sure=all_targets)
        is_complete = bool(recipe.units)
    elif tree.kind(joined(project, "setup.py")):
        script = read_setup(tree, project, config)
        recipe, is_complete = script.recipe, script.is_complete
        if not backend.startswith("setuptools"):
            recipe, is_complete = _made_uncertain(recipe), False
        lists = (
            sorted(
                tree.named("CMakeLists.txt"), key=lambda path: (not path.startswith(project), path.count("/"))
            )
            if script.may_run_cmake
            else []
        )
        if lists:
            given = _cmake_defines(config, script.text, None)
            recipe = _merged(recipe, read_cmake(tree, posixpath.dirname(lists[0]), config, given, sure=False))
    # Sources behind a switch that is off are not built. Where there is no switch, they may be built at first use.
    has_switches = recipe.options or recipe.refusal or recipe.absent_inputs
    if not is_complete or not (recipe.units or has_switches):
        more = _guessed_units(tree, project, config, {unit.path for unit in recipe.units})
        recipe = replace(recipe, units=recipe.units + more, guessed=bool(more))
    return _with_requirements(recipe, pyproject, joined(project, "pyproject.toml"))
