"""Works out what a project's build compiles, from whichever scripts its backend runs."""

from __future__ import annotations

import posixpath
import re
from dataclasses import replace
from typing import Any

from extsmith.knowledge.files import parse_toml
from extsmith.model.source_scan import BuildConfig, Mention, Recipe, SourceLocation, TranslationUnit
from extsmith.project.cmake import read_cmake
from extsmith.project.scripts import ASIDE
from extsmith.project.setup.disk import SOURCE_SUFFIXES
from extsmith.project.setup.recipe import read_setup
from extsmith.project.tree import SourceTree, joined

_DEFINE = re.compile(r"-D\s*(\w+)(?::\w+)?=(\S*)")


def _at(document: Any, *keys: str) -> Any:
    for key in keys:
        document = document.get(key) if isinstance(document, dict) else None
    return document


def _declared(recipe: Recipe, document: Any, path: str, text: str) -> Recipe:
    def mention(value: str, sure: bool = True) -> Mention:
        before = text.partition(value)[0]
        line = before.count("\n") + 1 if value in text else None
        return Mention(
            value, SourceLocation(path, line, text.split("\n")[line - 1].strip()[:160] if line else ""), sure
        )

    def listed(*keys: str) -> list[str]:
        found = _at(document, *keys)
        return [each for each in found if isinstance(each, str)] if isinstance(found, list) else []

    python = _at(document, "project", "requires-python")
    # With a [project] table, setuptools takes from setup.py only what the table calls dynamic.
    ignored = _at(document, "project") and "dependencies" not in listed("project", "dynamic")
    requirements = (
        *(replace(each, sure=each.sure and not ignored) for each in recipe.requirements),
        *map(mention, listed("project", "dependencies")),
        *(mention(each, sure=False) for each in listed("build-system", "requires")),
    )
    return replace(
        recipe,
        requirements=requirements,
        python_requires=mention(python) if isinstance(python, str) else recipe.python_requires,
    )


def _cmake_defines(config: BuildConfig, script: str, table: Any) -> dict[str, str | None]:
    """Those that a script passes depend on the script, and so are unknown."""
    given: dict[str, str | None] = dict.fromkeys(
        re.findall(r"\b[A-Z][A-Z0-9_]{2,}\b|(?<=-D)\w+", f"{script} {table or ''}")
    )
    plain = _at(table, "cmake", "define")
    for name, value in plain.items() if isinstance(plain, dict) and "overrides" not in table else ():
        given[name] = str(value) if isinstance(value, str | bool | int) else None
    words = [config.variables.get(name, "") for name in ("CMAKE_ARGS", "SKBUILD_CMAKE_ARGS")]
    words += [f"-D{each}" for each in config.variables.get("SKBUILD_CMAKE_DEFINE", "").split(";")]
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


def _doubted(recipe: Recipe) -> Recipe:
    return replace(
        recipe,
        units=tuple(replace(unit, sure=False) for unit in recipe.units),
        gpu_extensions=(),
        refusal=None,
        absent_inputs=(),
        unknown_options=(),
        writes_more=True,
    )


def _guessed(
    tree: SourceTree, project: str, config: BuildConfig, known: set[str]
) -> tuple[TranslationUnit, ...]:
    prefix = f"{project}/" if project else ""
    suffixes = tuple(
        each for each in SOURCE_SUFFIXES if config.cuda or config.rocm or each not in (".cu", ".hip")
    )
    return tuple(
        TranslationUnit(
            path=path, sure=False, named_at=SourceLocation(path), more_dirs=True, more_macros=True
        )
        for path in tree.files()
        if path.endswith(suffixes)
        and path.startswith(prefix)
        and path not in known
        and not any(map(ASIDE.fullmatch, posixpath.dirname(path[len(prefix) :]).split("/")))
    )


def read_recipe(tree: SourceTree, project: str, config: BuildConfig) -> Recipe:
    """`project` is the folder with setup.py or pyproject.toml."""
    path = joined(project, "pyproject.toml")
    text = tree.text(path)
    try:
        document = parse_toml(text)
    except ValueError:
        document = {}
    backend = str(_at(document, "build-system", "build-backend") or "setuptools")
    recipe, is_complete = Recipe(), False
    if backend.startswith("scikit_build_core.build"):
        table = _at(document, "tool", "scikit-build")
        folder = joined(project, str(_at(table, "cmake", "source-dir") or "."))
        all_targets = "targets" not in str(table) and not any(
            "target" in key for key, _ in config.config_settings
        )
        recipe = read_cmake(tree, folder, config, _cmake_defines(config, "", table), sure=all_targets)
        is_complete = bool(recipe.units)
    elif tree.kind(joined(project, "setup.py")):
        script = read_setup(tree, project, config)
        recipe, is_complete = script.recipe, script.is_complete
        if not backend.startswith("setuptools"):
            recipe, is_complete = _doubted(recipe), False
        lists = (
            sorted(
                tree.named("CMakeLists.txt"), key=lambda each: (not each.startswith(project), each.count("/"))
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
        more = _guessed(tree, project, config, {unit.path for unit in recipe.units})
        recipe = replace(recipe, units=recipe.units + more, guessed=bool(more))
    return _declared(recipe, document, path, text)
