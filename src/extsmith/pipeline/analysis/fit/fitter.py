"""Decides whether a revision fits, by static analysis. Results are reused while the files stay the same."""

from __future__ import annotations

import re
from collections.abc import Collection
from dataclasses import dataclass, replace

from extsmith.cxx.walk import Scans
from extsmith.diagnose.finding import DiagnosisContext
from extsmith.diagnose.source import CheckContext, problems_of
from extsmith.model.cause import Cause
from extsmith.model.check_result import Problem
from extsmith.model.source_scan import BuildConfig, Recipe, SourceScan
from extsmith.model.source_tree import SourceTree, joined
from extsmith.model.spec import ConfigSettings
from extsmith.project.scanner import SourceScanner
from extsmith.project.tree import RecordingTree

_ON = ("1", "true", "yes", "on")
_CUSTOMARY = re.compile(r"(FORCE|WITH|USE|BUILD_WITH)_(CUDA|ROCM|ONLY_\w+|CPU)|CUDA_\w+|TORCH_\w+|MAX_JOBS")
_SWITCH_SETTING = "--build-option"


@dataclass(frozen=True)
class RevisionScan:
    causes: tuple[Cause, ...]  # none, if it fits
    config_settings: ConfigSettings = ()


def unread_variables(recipe: Recipe, config: BuildConfig, name: str | None) -> list[str]:
    """The variables that are switched on and named after the project, but that this revision does not read."""
    prefix = re.sub(r"\W", "_", name or "").upper() + "_"
    return sorted(
        variable
        for variable, value in config.variables.items()
        if name and variable.startswith(prefix) and value.lower() in _ON and variable not in recipe.variables
    )


def switching_variables(scanner: SourceScanner, recipe: Recipe, config: BuildConfig) -> list[str]:
    """The variables without which fewer extensions would be built."""

    def adds_one(variable: str) -> bool:
        others = {name: value for name, value in config.variables.items() if name != variable}
        return bool(
            set(recipe.extensions) - set(scanner.recipe(replace(config, variables=others)).extensions)
        )

    given = (name for name in sorted(recipe.variables) if name in config.variables)
    return [name for name in given if not _CUSTOMARY.fullmatch(name) and adds_one(name)]


def _option_for(variable: str, options: Collection[str]) -> str | None:
    """--cuda_ext for APEX_CUDA_EXT."""
    stems = (variable.split("_", words)[-1] for words in range(3))
    spelled = {option.lstrip("-").replace("-", "_").upper(): option for option in options}
    return next((spelled[stem] for stem in stems if stem in spelled), None)


class Fitter:
    def __init__(
        self,
        config: BuildConfig,
        case: DiagnosisContext,
        project: str,
        *,
        variables: Collection[str] = (),
        mended: Collection[str] = (),
        must_compile: bool = True,
        with_dependencies: bool = True,
    ) -> None:
        """A revision must know the switches in `variables`, and may have the problems named in `mended`."""
        self.config = config
        self.case = case
        self.project = project
        self.variables = variables
        self.mended = mended
        self.must_compile = must_compile
        self.with_dependencies = with_dependencies
        self.known_variables: set[str] = set()  # the variables that some revision knew, in either spelling
        self._scans = Scans()
        self._recipe: tuple[RecordingTree, Recipe, BuildConfig, tuple[Cause, ...]] | None = None
        self._last: tuple[RecordingTree, Recipe, RevisionScan] | None = None
        self._suspect: str | None = None  # the unit that failed last, and most likely fails again

    def read(self, tree: SourceTree, *, in_full: bool = False) -> RevisionScan:
        """Unless `in_full`, it may stop at the first cause."""
        recipe, config, causes = self._recipe_of(tree)
        if causes:
            return RevisionScan(causes)
        if self._last and not in_full and self._last[1] is recipe and self._last[0].matches(tree):
            return self._last[2]
        suspects = tuple(unit for unit in recipe.units if unit.path == self._suspect and not in_full)
        for units in (suspects[:1], recipe.units) if suspects else (recipe.units,):
            recording = RecordingTree(tree)
            if causes := self._causes(recording, replace(recipe, units=units), config):
                break
        self._last = (recording, recipe, RevisionScan(causes, config.config_settings))
        return self._last[2]

    def _recipe_of(self, tree: SourceTree) -> tuple[Recipe, BuildConfig, tuple[Cause, ...]]:
        if not self._recipe or not self._recipe[0].matches(tree):
            recording = RecordingTree(tree)
            self._recipe = (recording, *self._read_scripts(recording))
        return self._recipe[1:]

    def _read_scripts(self, tree: SourceTree) -> tuple[Recipe, BuildConfig, tuple[Cause, ...]]:
        scanner, config = SourceScanner(tree, self.project), self.config
        if not any(tree.kind(joined(self.project, name)) for name in ("setup.py", "pyproject.toml")):
            return Recipe(), config, (Cause("bad-input", "it has no setup.py or pyproject.toml"),)
        recipe = scanner.recipe(config)
        options = {
            name: _option_for(name, recipe.options) for name in self.variables if name not in recipe.variables
        }
        self.known_variables.update(name for name in self.variables if options.get(name, name))
        if unknown := [name for name, option in options.items() if not option and not recipe.refusal]:
            return recipe, config, (Cause("setting-malformed", f"its setup.py has no switch {unknown[0]}"),)
        if added := tuple((_SWITCH_SETTING, option) for option in options.values() if option):
            config = replace(config, config_settings=config.config_settings + added)
            recipe = scanner.recipe(config)
        if self.must_compile and not (
            recipe.units or recipe.refusal or recipe.absent_inputs or recipe.unknown_options
        ):
            return recipe, config, (Cause("extension-not-built", "it builds no extension"),)
        return recipe, config, ()

    def _causes(self, tree: SourceTree, recipe: Recipe, config: BuildConfig) -> tuple[Cause, ...]:
        scanner = SourceScanner(tree, self.project, self._scans)
        source_scan = scanner.source_scan(config, recipe)
        problems = problems_of(CheckContext(source_scan, config, self.case, self.with_dependencies))
        causes = tuple(
            problem.cause
            for problem in problems
            if problem.subject not in self.mended and rules_out(problem, source_scan)
        )
        files = (evidence.file or "" for cause in causes for evidence in cause.evidence[:1])
        self._suspect = next(
            (source_scan.unit_of[file].path for file in files if file in source_scan.unit_of), None
        )
        return causes


def rules_out(problem: Problem, source_scan: SourceScan) -> bool:
    """Whether a revision with this problem does not fit.

    That torch is too old can never be certain if the build scripts cannot be followed, or if no known torch
    has the header. In those cases a warning is enough.
    """
    if problem.severity == "blocking":
        return True
    if problem.cause.code != "torch-too-old" or problem.cause.confidence != "medium":
        return False
    surely_included = (use.name for use in source_scan.uses if use.kind == "header" and use.sure)
    return not any(unit.sure for unit in source_scan.recipe.units) or problem.subject in surely_included
