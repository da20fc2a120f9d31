"""Interprets setup.py, and turns the extensions that it passes to setup() into a Recipe."""

from __future__ import annotations

import ast
import posixpath
import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Any

from extsmith.model.survey import Mention, Place, Premises, Recipe, Unit
from extsmith.obtain.switches import switches_in
from extsmith.source.setup.disk import SOURCE_SUFFIXES
from extsmith.source.setup.interpreter import Interpreter
from extsmith.source.setup.operations import item_at
from extsmith.source.setup.values import (
    UNKNOWN,
    Class,
    Flow,
    Function,
    GaveUp,
    Instance,
    Maybe,
    Raised,
    Unknown,
    items_of,
    leaves,
    options_of,
    truth,
)
from extsmith.source.setup.world import SetupCall, World
from extsmith.source.tree import Tree, joined

_COMMANDS_BEFORE_LINKING = ("egg_info", "build", "build_py", "build_clib", "build_ext")
_STEPS = ("run", "build_extensions", "build_extension")
_SETUPTOOLS_OPTIONS = re.compile(
    r"--(verbose|quiet|dry-run|no-user-cfg|b?dist-dir|plat-name|keep-temp|skip-build|relative|owner|group|universal"
    r"|compression|python-tag|build-number|py-limited-api|dist-info-dir|command-packages)\b"
)
_FLAG_VARIABLES = ("CFLAGS", "CXXFLAGS", "CPPFLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_FLAGS")
_TAKE_A_WORD = ("-D", "-I", "-U", "-isystem", "-include", "--pre-include", "-imacros")
_CONFIGURED_FLAGS = re.compile(r"^\[build[_-]ext\][^[]*?^(define|undef|include[_-]dirs)\s*[=:]", re.MULTILINE)
_FROM_TORCH = ("TORCH_EXTENSION_NAME", "TORCH_API_INCLUDE_EXTENSION_H")
_FROM_TORCH_FOR_NVCC = (
    "__CUDA_NO_HALF_OPERATORS__",
    "__CUDA_NO_HALF_CONVERSIONS__",
    "__CUDA_NO_HALF2_OPERATORS__",
)


@dataclass(frozen=True)
class Script:
    recipe: Recipe
    text: str  # of every file that was interpreted
    may_run_cmake: bool
    is_complete: bool  # every extension and each of its sources is known


@dataclass
class _Flags:
    include_dirs: list[str] = field(default_factory=list)
    macros: dict[str, tuple[str | None, bool]] = field(default_factory=dict)
    more_dirs: bool = False
    more_macros: bool = False
    forces_a_header: bool = False  # which may define any name

    def define(self, name: str, value: str | None, sure: bool) -> None:
        old = self.macros.get(name)
        self.macros[name] = (value, True) if sure else (None, bool(old and old[1]))


class _Reader:
    def __init__(self, tree: Tree, project: str, premises: Premises) -> None:
        self.world = World(tree, project, premises)
        self.interpreter = Interpreter(self.world)
        self.flags: dict[str, Mention] = {}
        self.is_complete = True
        self.builds_as_usual = True
        self.command_changes_flags = bool(_CONFIGURED_FLAGS.search(tree.text(joined(project, "setup.cfg"))))

    def read(self) -> Script:
        world, disk = self.world, self.world.disk
        stopped = self._interpret()
        for call in world.setups:
            self._follow_commands(call.keywords.get("cmdclass"))
            options = call.keywords.get("options")
            self.command_changes_flags |= isinstance(options, dict) and "build_ext" in options
        chosen = self._extensions()
        units = [unit for extension, sure in chosen for unit in self._units(extension, sure)]
        text = "\n".join(world.scripts.values())
        is_absence = stopped and isinstance(stopped.message, Mention)
        recipe = Recipe(
            units=tuple(units),
            extensions=tuple(dict.fromkeys(_shown(each.names["name"]) for each, _ in chosen)),
            gpu_extensions=tuple(
                Mention(
                    _shown(each.names["name"]), self._with_text(each.names["<place>"]), each.names["<sure>"]
                )
                for each in world.extensions
                if each.kind == "CUDAExtension"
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
            variables=frozenset(world.environ.asked),
            options=frozenset(each for each in world.options if each.startswith("-")),
            unknown_options=self._unknown_options(text),
            asks_torch_version=world.asks_torch_version,
        )
        runs_cmake = any(
            re.search(r"\bcmake3?\b(?!\W+--version)", command, re.IGNORECASE) for command in world.commands
        )
        may_run_cmake = runs_cmake or (not units and re.search(r"cmake|skbuild", text, re.IGNORECASE))
        return Script(recipe, text, bool(may_run_cmake), self.is_complete and bool(world.setups or stopped))

    def _interpret(self) -> Raised | None:
        """What surely stops the script before it calls setup()."""
        try:
            self.interpreter.run_file(joined(self.world.project, "setup.py"), "__main__")
        except Raised as raised:
            succeeds = raised.kind == "SystemExit" and raised.message in (0, None)
            return None if self.world.setups or succeeds else raised
        except (GaveUp, RecursionError, Flow):
            self.is_complete, self.world.disk.writes_more = False, True
        return None

    def _refusal(self, raised: Raised) -> Mention:
        message = raised.message.prefix if isinstance(raised.message, Unknown) else raised.message
        said = " ".join(message.split())[:300] if isinstance(message, str) else ""
        return Mention(
            said or raised.kind, self._with_text(Place(*raised.where or self.world.course.where)), True
        )

    def _with_text(self, place: Place) -> Place:
        lines = self.world.scripts.get(place.file, "").split("\n")
        return replace(place, text="".join(lines[(place.line or 1) - 1 :][:1]).strip()[:160])

    def _place_of(self, word: str, near: Place) -> Place:
        """The nearest line that spells it out, or else the call that it ends up in."""
        lines = self.world.scripts.get(near.file, "").split("\n")
        having = [
            at for at, line in enumerate(lines, 1) if word in line and not line.lstrip().startswith("#")
        ]
        line = min(having, key=lambda at: abs(at - (near.line or 0) - 3), default=near.line)
        return self._with_text(replace(near, line=line))

    def _keyword(self, name: str) -> Iterator[Mention]:
        for call in self.world.setups:
            for value, sure in leaves(call.keywords.get(name), call.sure):
                if isinstance(value, str):
                    yield Mention(value.strip(), self._place_of(name, call.place), sure)

    def _follow_commands(self, table: Any) -> None:
        """A project's own build commands may generate sources, change flags, or skip the compile."""
        for name in _COMMANDS_BEFORE_LINKING if table is not None else ():
            given = [
                self.interpreter.call(self.interpreter.attribute(each, "get"), [name], {})
                for each in options_of(table)
            ]
            for command in (option for each in given for option in options_of(each)):
                if isinstance(command, Class):
                    self._follow_command(command, name == "build_ext")
                elif name == "build_ext" and command is UNKNOWN:
                    self.builds_as_usual, self.world.disk.writes_more = False, True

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
            if isinstance(method, Function):
                self.builds_as_usual &= not compiles or _always_calls_up(method, name)
                with self.world.course.doubting(), suppress(Flow):
                    try:
                        self.interpreter.run_function(method, [Instance(command), UNKNOWN], {})
                    except (GaveUp, RecursionError):
                        self.world.disk.writes_more = True

    def _extensions(self) -> list[tuple[Instance, bool]]:
        found: dict[Instance, bool] = {}
        for call in self.world.setups:
            listed = call.keywords.get("ext_modules", call.keywords.get("**"))
            for extension, sure in leaves(listed, call.sure and self.builds_as_usual):
                if extension in self.world.extensions:
                    found[extension] = found.get(extension, False) or (
                        sure and truth(extension.names.get("optional")) is False
                    )
                else:
                    self.is_complete = False
        if not self.is_complete or not self.world.setups:
            found = dict.fromkeys(self.world.extensions, False) | found
        return list(found.items())

    def _units(self, extension: Instance, built: bool) -> Iterator[Unit]:
        place, flags = extension.names["<place>"], {}
        for source, sure in leaves(extension.names["sources"], built):
            path = self.world.disk.inside(source)
            if path is None or not path.endswith(SOURCE_SUFFIXES):
                self.is_complete &= path is not None
                continue
            compiler = "nvcc" if path.endswith((".cu", ".hip")) else "cxx"
            if compiler not in flags:
                flags[compiler] = self._flags(extension, compiler, built)
            given = flags[compiler]
            exists = self.world.disk.tree.kind(path)
            yield Unit(
                path=path,
                sure=sure and not (exists and given.forces_a_header),
                named_at=place if exists else self._place_of(posixpath.basename(path), place),
                include_dirs=tuple(dict.fromkeys(given.include_dirs)),
                macros=tuple((name, *rest) for name, rest in given.macros.items()),
                more_dirs=given.more_dirs,
                more_macros=given.more_macros,
            )

    def _flags(self, extension: Instance, compiler: str, built: bool) -> _Flags:
        names = extension.names
        flags = _Flags(more_dirs=self.command_changes_flags, more_macros=self.command_changes_flags)
        for name in (*_FROM_TORCH, *(_FROM_TORCH_FOR_NVCC if compiler == "nvcc" else ())):
            flags.define(name, None, extension.kind != "Extension")
        shared = [call.keywords.get("include_dirs") for call in self.world.setups]
        for folder, _ in leaves([names["include_dirs"], shared]):
            self._add_folder(flags, folder)
        for item in items_of(names["define_macros"]):
            pair = item.value if isinstance(item, Maybe) else item
            if isinstance(pair, tuple | list) and len(pair) == 2 and isinstance(pair[0], str):
                value = "1" if pair[1] is None else str(pair[1]) if isinstance(pair[1], str | int) else None
                flags.define(pair[0], value, pair is item)
            else:
                flags.more_macros = True
        for name, _ in leaves(names["undef_macros"]):
            flags.macros[str(name)] = (None, False)
        given = [
            item_at(each, compiler) if isinstance(each, dict) else each
            for each in options_of(names["extra_compile_args"])
        ]
        lacks = [
            isinstance(each, dict) and compiler not in each and all(isinstance(k, str) for k in each)
            for each in options_of(names["extra_compile_args"])
        ]
        words = [
            pair
            for each, lacking in zip(given, lacks, strict=True)
            if not lacking
            for pair in leaves(each, len(given) == 1)
        ]
        for variable in _FLAG_VARIABLES:
            words += [(value, False) for value, _ in leaves(dict.get(self.world.environ, variable))]
        self._add_words(flags, words, names["<place>"], built)
        return flags

    def _add_folder(self, flags: _Flags, folder: Any) -> None:
        inside = self.world.disk.inside(folder)
        is_path = isinstance(folder, str | PurePosixPath)
        if inside is not None:
            flags.include_dirs.append(inside)
        elif is_path and str(folder).startswith("/") and not str(folder).startswith("/<tree>"):
            flags.include_dirs += [] if str(folder).startswith("/<") else [str(folder)]
        else:
            flags.more_dirs = True

    def _add_words(self, flags: _Flags, given: list[tuple[Any, bool]], near: Place, built: bool) -> None:
        before = ""
        for whole, sure in given:
            known = isinstance(whole, str | PurePosixPath)
            text = str(whole) if known else getattr(whole, "prefix", "")
            for word in _split(text) or [""] * (not known):
                word, before = (
                    (before + word, "") if before else (word, word if word in _TAKE_A_WORD and known else "")
                )
                if before:
                    continue
                if defined := re.match(
                    r"(?:-D|/D|--define-macro=)(\w+)(=.*)?$" if known else r"-D(\w+)(=)", word
                ):
                    flags.define(defined[1], (defined[2] or "=1")[1:] if known else None, sure)
                elif folder := re.match(r"(?:-I|-isystem=?|-iquote|--include-path=)(.*)", word):
                    self._add_folder(flags, folder[1] if known else UNKNOWN)
                elif word.startswith("-U") and known:
                    flags.macros[word[2:]] = (None, False)
                elif (not known and (len(word) < 3 or word.startswith("-D"))) or re.match(
                    r"--?(pre-)?include|-imacros|@|.*,-([DI]|include)", word
                ):
                    flags.more_dirs = flags.more_macros = True
                    flags.forces_a_header |= bool(re.search(r"(include|imacros)(.*\.\w+$|$)", word))
                elif (
                    known
                    and re.search(r"(sm|compute)_\d|\+\+\d", word)
                    and (word not in self.flags or (sure and built))
                ):
                    self.flags[word] = Mention(word, self._place_of(word, near), sure and built)

    def _unknown_options(self, text: str) -> tuple[str, ...]:
        given = switches_in(self.world.premises.config_settings)
        calls: list[SetupCall] = self.world.setups
        if not calls or not all(word.startswith("-") for word in given) or "user_options" in text:
            return ()
        left = (word for word in given if word.startswith("--") and all(word in call.argv for call in calls))
        return tuple(
            word
            for word in left
            if not _SETUPTOOLS_OPTIONS.match(word) and word.partition("=")[0] not in text
        )


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text) if " " in text and not text.startswith(("-I/", "/")) else [text] * bool(text)
    except ValueError:
        return text.split()


def _shown(name: Any) -> str:
    return name if isinstance(name, str) else "an extension"


def _may_return(node: ast.AST) -> bool:
    inner = () if isinstance(node, ast.FunctionDef) else ast.iter_child_nodes(node)
    return isinstance(node, ast.Return) or any(map(_may_return, inner))


def _always_calls_up(method: Function, name: str) -> bool:
    for statement in method.node.body if isinstance(method.node, ast.FunctionDef) else ():
        if isinstance(statement, ast.Expr | ast.Return | ast.Assign) and f".{name}(" in ast.unparse(
            statement
        ):
            return True
        if _may_return(statement):
            return False
    return False


def read_setup(tree: Tree, project: str, premises: Premises) -> Script:
    return _Reader(tree, project, premises).read()
