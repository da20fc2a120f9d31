"""Reads the flags that an extension gives a compiler."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from extsmith.project.setup.operations import item_at
from extsmith.project.setup.state import InterpreterState
from extsmith.project.setup.values import UNKNOWN, Instance, Maybe, items_of, leaves, options_of

_FLAG_VARIABLES = ("CFLAGS", "CXXFLAGS", "CPPFLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_FLAGS")
_ARCHITECTURES = "TORCH_CUDA_ARCH_LIST"
_OPTIONS_WITH_VALUE = ("-D", "-I", "-U", "-isystem", "-include", "--pre-include", "-imacros")
_FROM_TORCH = ("TORCH_EXTENSION_NAME", "TORCH_API_INCLUDE_EXTENSION_H")
_FROM_TORCH_FOR_NVCC = (
    "__CUDA_NO_HALF_OPERATORS__",
    "__CUDA_NO_HALF_CONVERSIONS__",
    "__CUDA_NO_HALF2_OPERATORS__",
)


@dataclass
class Flags:
    include_dirs: list[str] = field(default_factory=list)
    macros: dict[str, tuple[str | None, bool]] = field(default_factory=dict)
    more_dirs: bool = False
    more_macros: bool = False
    forces_include: bool = False  # -include, whose header may define any name
    # Architecture and standard flags, each with whether it is certain to be passed.
    targets: list[tuple[str, bool]] = field(default_factory=list)

    def define(self, name: str, value: str | None, sure: bool) -> None:
        old = self.macros.get(name)
        self.macros[name] = (value, True) if sure else (None, bool(old and old[1]))


def flags_of(state: InterpreterState, extension: Instance, compiler: str, *, may_change: bool) -> Flags:
    """`may_change` says that the project's own build command may add more."""
    names = extension.names
    flags = Flags(more_dirs=may_change, more_macros=may_change)
    for name in (*_FROM_TORCH, *(_FROM_TORCH_FOR_NVCC if compiler == "nvcc" else ())):
        flags.define(name, None, extension.kind != "Extension")
    shared = [call.keywords.get("include_dirs") for call in state.setups]
    for folder, _ in leaves([names["include_dirs"], shared]):
        _add_folder(state, flags, folder)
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
        item_at(option, compiler) if isinstance(option, dict) else option
        for option in options_of(names["extra_compile_args"])
    ]
    lacks = [
        isinstance(option, dict) and compiler not in option and all(isinstance(k, str) for k in option)
        for option in options_of(names["extra_compile_args"])
    ]
    words = [
        pair
        for arguments, lacking in zip(given, lacks, strict=True)
        if not lacking
        for pair in leaves(arguments, len(given) == 1)
    ]
    for variable in _FLAG_VARIABLES:
        words += [(value, False) for value, _ in leaves(dict.get(state.environ, variable))]
    _add_words(state, flags, words)
    listed = dict.get(state.environ, _ARCHITECTURES)
    if (
        compiler == "nvcc"
        and isinstance(listed, str)
        and listed != state.config.variables.get(_ARCHITECTURES)
    ):
        flags.targets.append((listed, True))
    return flags


def _add_folder(state: InterpreterState, flags: Flags, folder: Any) -> None:
    inside = state.disk.inside(folder)
    is_path = isinstance(folder, str | PurePosixPath)
    if inside is not None:
        flags.include_dirs.append(inside)
    elif is_path and str(folder).startswith("/") and not str(folder).startswith("/<tree>"):
        flags.include_dirs += [] if str(folder).startswith("/<") else [str(folder)]
    else:
        flags.more_dirs = True


def _add_words(state: InterpreterState, flags: Flags, given: list[tuple[Any, bool]]) -> None:
    before = ""
    for whole, sure in given:
        known = isinstance(whole, str | PurePosixPath)
        text = str(whole) if known else getattr(whole, "prefix", "")
        for word in _split(text) or [""] * (not known):
            word, before = (
                (before + word, "")
                if before
                else (word, word if word in _OPTIONS_WITH_VALUE and known else "")
            )
            if before:
                continue
            if defined := re.match(
                r"(?:-D|/D|--define-macro=)(\w+)(=.*)?$" if known else r"-D(\w+)(=)", word
            ):
                flags.define(defined[1], (defined[2] or "=1")[1:] if known else None, sure)
            elif folder := re.match(r"(?:-I|-isystem=?|-iquote|--include-path=)(.*)", word):
                _add_folder(state, flags, folder[1] if known else UNKNOWN)
            elif word.startswith("-U") and known:
                flags.macros[word[2:]] = (None, False)
            elif (not known and (len(word) < 3 or word.startswith("-D"))) or re.match(
                r"--?(pre-)?include|-imacros|@|.*,-([DI]|include)", word
            ):
                flags.more_dirs = flags.more_macros = True
                flags.forces_include |= bool(re.search(r"(include|imacros)(.*\.\w+$|$)", word))
            elif known and re.search(r"(sm|compute)_\d|\+\+\d", word):
                flags.targets.append((word, sure))


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text) if " " in text and not text.startswith(("-I/", "/")) else [text] * bool(text)
    except ValueError:
        return text.split()
