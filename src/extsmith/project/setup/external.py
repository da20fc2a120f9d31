"""The modules that a build script imports from outside the project. What is not modelled is unknown."""

from __future__ import annotations

import ast
import re
import sys
from typing import Any

from extsmith.project.setup.modules.files import file_functions
from extsmith.project.setup.modules.functions import Caller, functional_tools
from extsmith.project.setup.modules.packaging import packaging_functions
from extsmith.project.setup.modules.standard import standard_library
from extsmith.project.setup.modules.torch import torch_attributes
from extsmith.project.setup.state import InterpreterState
from extsmith.project.setup.values import (
    UNKNOWN,
    External,
    Instance,
    Maybe,
    Scope,
    ScriptFunction,
    Unknown,
    items_of,
    leaves,
    options_of,
)

_ALIASES = {
    "posixpath": "os.path",
    "codecs.open": "io.open",
    "distutils.core": "setuptools",
    "distutils.extension": "setuptools",
    "setuptools.extension": "setuptools",
    "packaging.version.parse": "packaging.version.Version",
    "pkg_resources.parse_version": "packaging.version.Version",
    "pkg_resources.packaging": "packaging",
    "distutils.version.LooseVersion": "distutils.version.StrictVersion",
    "pathlib.PurePath": "pathlib.Path",
    "pathlib.PosixPath": "pathlib.Path",
    "inspect.getsourcefile": "inspect.getfile",
    "inspect.getabsfile": "inspect.getfile",
    "sys._getframe": "inspect.currentframe",
    "glob.iglob": "glob.glob",
    "os.path.realpath": "os.path.abspath",
}
_ALWAYS_INSTALLED = ("torch", "setuptools", "packaging", "wheel", "distutils", "pkg_resources")
# Modules whose functions, unless they are modelled, write no source files.
_WRITES_NOTHING = (
    *_ALWAYS_INSTALLED,
    "numpy",
    "pybind11",
    "psutil",
    "versioneer",
    "setuptools_scm",
    "cpuinfo",
)
_MAY_WRITE = (
    "shutil",
    "tarfile",
    "zipfile",
    "urllib",
    "runpy",
    "importlib.util",
    "fileinput",
    "torch.utils.hipify",
    "os.exec",
    "os.spawn",
)


class ExternalModules:
    def __init__(self, state: InterpreterState, call: Caller) -> None:
        self._state = state
        self._models = {
            **standard_library(state),
            **functional_tools(state, call),
            **file_functions(state),
            **torch_attributes(state),
            **packaging_functions(state),
        }

    def lookup(self, name: str) -> Any:
        name = _ALIASES.get(name, name)
        self._state.asks_torch_version |= name in (
            "torch.__version__",
            "torch.version.__version__",
            "torch.__path__",
            "torch.__file__",
        )
        return self._models.get(name, External(name))

    def replace(self, name: str, value: Any) -> None:
        if name == "sys.argv":
            self._state.argv[:] = items_of(value)
        else:
            self._models[name] = value

    def import_folders(self, module: str) -> list[str]:
        """The folders of the source tree in which Python would look for the module."""
        is_standard = module.partition(".")[0] in (*sys.stdlib_module_names, *_ALWAYS_INSTALLED)
        folders = (self._state.disk.inside(entry) for entry, _ in leaves(self._state.import_path))
        return [] if is_standard else [folder for folder in folders if folder is not None]

    def import_module(self, module: str) -> Any:
        first = module.partition(".")[0]
        if first not in sys.stdlib_module_names and module not in (
            *_ALWAYS_INSTALLED,
            "torch.utils.cpp_extension",
        ):
            self._state.flow.may_raise()
        return self.lookup(module)

    def imported(self, value: Any) -> Any:
        """What `from module import name` gives. A name that is not modelled may not exist."""
        if isinstance(value, Unknown) and not (
            isinstance(value, External) and value.name.endswith(("BuildExtension", ".cpp_extension"))
        ):
            self._state.flow.may_raise()
        return value

    def public_names(self, module: Any) -> dict[str, Any]:
        if isinstance(module, Scope):
            return {name: value for name, value in module.names.items() if name[0] != "_"}
        names = (name.rpartition(".") for name in self._models)
        return {
            last: self.lookup(f"{home}.{last}")
            for home, _, last in names
            if home == getattr(module, "name", None)
        }

    def call_unknown(self, function: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
        self._state.flow.may_raise()
        name = function.name if isinstance(function, External) else ""
        first = name.partition(".")[0]
        is_harmless = "." not in name or first in sys.stdlib_module_names or first in _WRITES_NOTHING
        callee = ast.unparse(self._state.flow.call.func) if self._state.flow.call and not name else ""
        writes = re.search(r"\.(write_text|write_bytes|extract(all)?|exec_module|dump|copy_\w+)$", callee)
        if (
            not is_harmless
            or name.startswith(_MAY_WRITE)
            or writes
            or {"write_to", "version_file"} & set(named)
        ):
            self._state.disk.writes_more = True
        self._state.may_have_unseen_changes |= name in ("eval", "globals", "locals", "vars") or any(
            isinstance(option, list | dict | Instance | ScriptFunction)
            for argument in (*arguments, *named.values())
            for option in options_of(argument)
        )
        if callee.endswith(".spawn"):
            self._state.run(*arguments[:1])
        if re.search(r"parse_(known_)?args$", callee):
            self._state.argv[:] = [self._state.argv[0], Maybe(UNKNOWN)]
        return UNKNOWN
