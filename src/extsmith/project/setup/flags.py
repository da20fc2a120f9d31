"""Reads the flags that an extension gives a compiler."""

from __future__ import annotations

import re
import shlex
from dataclasses import dataclass, field
from pathlib import PurePosixPath
from typing import Any

from extsmith.cxx.arguments import (
    FORCED_INCLUDE_OPTIONS,
    INCLUDE_FOLDER_OPTIONS,
    Argument,
    flattened,
    parse_arguments,
)
from extsmith.project.setup.operations import item_at
from extsmith.project.setup.state import InterpreterState
from extsmith.project.setup.values import UNKNOWN, Instance, Maybe, items_of, leaves, options_of

_FLAG_VARIABLES = ("CFLAGS", "CXXFLAGS", "CPPFLAGS", "NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_FLAGS")
_ARCHITECTURES = "TORCH_CUDA_ARCH_LIST"
_UNKNOWN_END = "\0"  # stands for the part of a flag that only running setup.py would tell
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
    _add_words(state, flags, words, nvcc=compiler == "nvcc")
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


def _add_words(state: InterpreterState, flags: Flags, given: list[tuple[Any, bool]], *, nvcc: bool) -> None:
    words: list[str] = []
    certainties: list[bool] = []
    for flag, sure in given:
        known = isinstance(flag, str | PurePosixPath)
        parts = _split(str(flag) if known else getattr(flag, "prefix", "") + _UNKNOWN_END)
        words += (re.sub(r"^/D(?=\w+(=|$))", "-D", part) for part in parts)  # MSVC's spelling
        certainties += [sure] * len(parts)
    start = 0
    for argument in parse_arguments(words):
        sure = all(certainties[start : (start := start + len(argument.words))])
        for option in parse_arguments(flattened(argument.words, nvcc=nvcc)):
            _add_option(state, flags, option, sure)


def _add_option(state: InterpreterState, flags: Flags, option: Argument, sure: bool) -> None:
    name, value, text = option.name, option.value, " ".join(option.words)
    known = _UNKNOWN_END not in text
    if name == "-D" and (defined := re.fullmatch(r"(\w+)(=.*)?", value)):
        flags.define(defined[1], (defined[2] or "=1")[1:] if known else None, sure)
    elif name in INCLUDE_FOLDER_OPTIONS:
        _add_folder(state, flags, value if known and value else UNKNOWN)
    elif name == "-U" and known:
        flags.macros[value] = (None, False)
    elif name in FORCED_INCLUDE_OPTIONS:
        flags.more_dirs = flags.more_macros = True
        flags.forces_include |= not known or "." in value
    elif name == "-optf" or text.startswith("@") or (not known and (name == "-D" or len(text) <= 3)):
        flags.more_dirs = flags.more_macros = True  # it may be any option
    elif known and re.search(r"(sm|compute)_\d|\+\+\d", text):
        flags.targets.append((option.words[-1], sure))


def _split(text: str) -> list[str]:
    try:
        return shlex.split(text) if " " in text and not text.startswith(("-I/", "/")) else [text] * bool(text)
    except ValueError:
        return text.split()
