"""Interprets setup.py, and turns the extensions that it passes to setup() into a Recipe."""

from __future__ import annotations

import ast
import posixpath
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

from extsmith.fetch.switches import switches_in
from extsmith.model.source_scan import BuildConfig, Mention, Recipe, SourceLocation, TranslationUnit
from extsmith.model.source_tree import SourceTree, joined
from extsmith.project.scripts import GPU_SUFFIXES, SOURCE_SUFFIXES
from extsmith.project.setup.flags import Flags, flags_of
from extsmith.project.setup.interpreter import Interpreter
from extsmith.project.setup.state import InterpreterState, SetupCall
from extsmith.project.setup.values import (
    UNKNOWN,
    Class,
    External,
    Instance,
    Jump,
    Raised,
    ScriptFunction,
    TooComplexError,
    Unknown,
    leaves,
    options_of,
    truth,
)

_COMMANDS_BEFORE_LINKING = ("egg_info", "build", "build_py", "build_clib", "build_ext")
_STEPS = ("run", "build_extensions", "build_extension")
_SETUPTOOLS_OPTIONS = re.compile(
    r"--(verbose|quiet|dry-run|no-user-cfg|b?dist-dir|plat-name|keep-temp|skip-build|relative|owner|group|universal"
    r"|compression|python-tag|build-number|py-limited-api|dist-info-dir|command-packages)\b"
)
_KEYWORDS_THAT_COMPILE = {"libraries", "distclass", "**"}  # of setup(); "**" means unknown ones
_CONFIGURED_FLAGS = re.compile(r"^\[build[_-]ext\][^[]*?^(define|undef|include[_-]dirs)\s*[=:]", re.MULTILINE)


@dataclass(frozen=True)
class SetupResult:
    recipe: Recipe
    text: str  # the source of every file that was interpreted
    may_run_cmake: bool
    is_complete: bool  # every extension and each of its sources is known
    compiles_only_units: bool  # it is complete, and no custom command or subprocess may compile more


class _ExtensionReader:
    def __init__(self, tree: SourceTree, project: str, config: BuildConfig) -> None:
        self.state = InterpreterState(tree, project, config)
        self.interpreter = Interpreter(self.state)
        self.flags: dict[str, Mention] = {}
        self.is_complete = True
        self.builds_as_usual = True
        self.command_changes_flags = bool(_CONFIGURED_FLAGS.search(tree.text(joined(project, "setup.cfg"))))

    def read(self) -> SetupResult:
        state, disk = self.state, self.state.disk
        stopped = self._interpret()
        for call in state.setups:
            self._follow_commands(call.keywords.get("cmdclass"))
            options = call.keywords.get("options")
            self.command_changes_flags |= isinstance(options, dict) and "build_ext" in options
        chosen = self._extensions()
        units = [unit for extension, sure in chosen for unit in self._units(extension, sure)]
        text = "\n".join(state.scripts.values())
        is_absence = stopped and isinstance(stopped.message, Mention)
        recipe = Recipe(
            units=tuple(units),
            extensions=tuple(
                dict.fromkeys(_extension_name(extension.names["name"]) for extension, _ in chosen)
            ),
            gpu_extensions=tuple(
                Mention(
                    _extension_name(extension.names["name"]),
                    self._with_text(extension.names["<place>"]),
                    extension.names["<sure>"],
                )
                for extension in state.extensions
                if extension.kind == "CUDAExtension"
            ),
            flags=tuple(self.flags.values()),
            refusal=self._refusal(stopped) if stopped and not is_absence else None,
            absent_inputs=(replace(stopped.message, place=self._with_text(stopped.message.place)),)
            if stopped and is_absence
            else (),
            written=frozenset(disk.written),
            writes_more=disk.writes_more,
            edits_sources=disk.edits_sources,
            fetches_submodules=disk.fetches_submodules,
            requirements=tuple(self._keyword("install_requires")),
            python_requires=next(self._keyword("python_requires"), None),
            variables=frozenset(state.environ.asked),
            options=frozenset(option for option in state.options if option.startswith("-")),
            unknown_options=self._unknown_options(text),
            asks_torch_version=state.asks_torch_version,
        )
        runs_cmake = any(
            re.search(r"\bcmake3?\b(?!\W+--version)", command, re.IGNORECASE) for command in state.commands
        )
        may_run_cmake = runs_cmake or (not units and re.search(r"cmake|skbuild", text, re.IGNORECASE))
        is_complete = self.is_complete and bool(state.setups or stopped)
        has_side_effects = disk.writes_more or disk.fetches_submodules or state.may_have_unseen_changes
        return SetupResult(
            recipe=recipe,
            text=text,
            may_run_cmake=bool(may_run_cmake),
            is_complete=is_complete,
            compiles_only_units=bool(units)
            and is_complete
            and not has_side_effects
            and all(map(_uses_standard_commands, state.setups)),
        )

    def _interpret(self) -> Raised | None:
        """Returns the exception that is certain to stop the script before it calls setup(), if any."""
        try:
            self.interpreter.imports.run_file(joined(self.state.project, "setup.py"), "__main__")
        except Raised as raised:
            succeeds = raised.kind == "SystemExit" and raised.message in (0, None)
            return None if self.state.setups or succeeds else raised
        except (TooComplexError, RecursionError, Jump):
            self.is_complete, self.state.disk.writes_more = False, True
        return None

    def _refusal(self, raised: Raised) -> Mention:
        message = raised.message.prefix if isinstance(raised.message, Unknown) else raised.message
        summary = " ".join(message.split())[:300] if isinstance(message, str) else ""
        return Mention(
            summary or raised.kind,
            self._with_text(SourceLocation(*raised.where or self.state.flow.where)),
            True,
        )

    def _with_text(self, place: SourceLocation) -> SourceLocation:
        lines = self.state.scripts.get(place.file, "").split("\n")
        return replace(place, text="".join(lines[(place.line or 1) - 1 :][:1]).strip()[:160])

    def _place_of(self, word: str, near: SourceLocation) -> SourceLocation:
        """The nearest line that contains the word, or else the call that receives it."""
        lines = self.state.scripts.get(near.file, "").split("\n")
        having = [
            at for at, line in enumerate(lines, 1) if word in line and not line.lstrip().startswith("#")
        ]
        line = min(having, key=lambda at: abs(at - (near.line or 0) - 3), default=near.line)
        return self._with_text(replace(near, line=line))

    def _keyword(self, name: str) -> Iterator[Mention]:
        for call in self.state.setups:
            for value, sure in leaves(call.keywords.get(name), call.sure):
                if isinstance(value, str):
                    yield Mention(value.strip(), self._place_of(name, call.place), sure)

    def _follow_commands(self, table: Any) -> None:
        """A project's own build commands may generate sources, change flags, or skip the compile."""
        for name in _COMMANDS_BEFORE_LINKING if table is not None else ():
            given = [
                self.interpreter.call(self.interpreter.attribute(option, "get"), [name], {})
                for option in options_of(table)
            ]
            for command in (option for value in given for option in options_of(value)):
                if isinstance(command, Class):
                    self._follow_command(command, name == "build_ext")
                elif name == "build_ext" and command is UNKNOWN:
                    self.builds_as_usual, self.state.disk.writes_more = False, True

    def _follow_command(self, command: Class, compiles: bool, depth: int = 0) -> None:
        for base in command.bases if depth < 10 else ():
            if isinstance(base, Class):
                self._follow_command(base, compiles, depth + 1)
        source = ast.unparse(command.node)
        if compiles:
            self.command_changes_flags |= bool(
                re.search(r"include_dirs|compile_args|define_macro|compiler_(so|cxx)|postargs|FLAGS", source)
            )
            self.builds_as_usual &= not re.search(
                r"\.sources|\.extensions\s*(=|\.remove|\.pop)|except\b", source
            )
        for name in _STEPS:
            method = command.names.get(name)
            if isinstance(method, ScriptFunction):
                self.builds_as_usual &= not compiles or _always_calls_super(method, name)
                with self.state.flow.uncertain(), suppress(Jump):
                    try:
                        self.interpreter.run_function(method, [Instance(command), UNKNOWN], {})
                    except (TooComplexError, RecursionError):
                        self.state.disk.writes_more = True

    def _extensions(self) -> list[tuple[Instance, bool]]:
        found: dict[Instance, bool] = {}
        for call in self.state.setups:
            listed = call.keywords.get("ext_modules", call.keywords.get("**"))
            for extension, sure in leaves(listed, call.sure and self.builds_as_usual):
                if extension in self.state.extensions:
                    found[extension] = found.get(extension, False) or (
                        sure and truth(extension.names.get("optional")) is False
                    )
                else:
                    self.is_complete = False
        if not self.is_complete or not self.state.setups:
            found = dict.fromkeys(self.state.extensions, False) | found
        return list(found.items())

    def _units(self, extension: Instance, built: bool) -> Iterator[TranslationUnit]:
        place, flags = extension.names["<place>"], {}
        for source, sure in leaves(extension.names["sources"], built):
            path = self.state.disk.inside(source)
            if path is None or not path.endswith(SOURCE_SUFFIXES):
                self.is_complete &= path is not None
                continue
            compiler = "nvcc" if path.endswith(GPU_SUFFIXES) else "cxx"
            if compiler not in flags:
                flags[compiler] = flags_of(
                    self.state, extension, compiler, may_change=self.command_changes_flags
                )
                self._note_targets(flags[compiler], place, built)
            given = flags[compiler]
            exists = self.state.disk.tree.kind(path)
            yield TranslationUnit(
                path=path,
                sure=sure and not (exists and given.forces_include),
                named_at=place if exists else self._place_of(posixpath.basename(path), place),
                include_dirs=tuple(dict.fromkeys(given.include_dirs)),
                macros=tuple((name, *rest) for name, rest in given.macros.items()),
                more_dirs=given.more_dirs,
                more_macros=given.more_macros,
            )

    def _note_targets(self, flags: Flags, near: SourceLocation, built: bool) -> None:
        for word, sure in flags.targets:
            if word not in self.flags or (sure and built):
                self.flags[word] = Mention(word, self._place_of(word, near), sure and built)

    def _unknown_options(self, text: str) -> tuple[str, ...]:
        given = switches_in(self.state.config.config_settings)
        calls: list[SetupCall] = self.state.setups
        if not calls or not all(word.startswith("-") for word in given) or "user_options" in text:
            return ()
        left = (word for word in given if word.startswith("--") and all(word in call.argv for call in calls))
        return tuple(
            word
            for word in left
            if not _SETUPTOOLS_OPTIONS.match(word) and word.partition("=")[0] not in text
        )


def _extension_name(name: Any) -> str:
    return name if isinstance(name, str) else "an extension"


def _uses_standard_commands(call: SetupCall) -> bool:
    commands = call.keywords.get("cmdclass", {})
    return (
        _KEYWORDS_THAT_COMPILE.isdisjoint(call.keywords)
        and isinstance(commands, dict)
        and all(
            isinstance(command, External) and command.name == "torch.utils.cpp_extension.BuildExtension"
            for command in commands.values()
        )
    )


def _may_return(node: ast.AST) -> bool:
    inner = () if isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node)
    return isinstance(node, ast.Return) or any(map(_may_return, inner))


def _always_calls_super(method: ScriptFunction, name: str) -> bool:
    for statement in method.node.body if isinstance(method.node, ast.FunctionDef) else ():
        if isinstance(statement, ast.Expr | ast.Return | ast.Assign) and f".{name}(" in ast.unparse(
            statement
        ):
            return True
        if _may_return(statement):
            return False
    return False


def read_setup(tree: SourceTree, project: str, config: BuildConfig) -> SetupResult:
    return _ExtensionReader(tree, project, config).read()
