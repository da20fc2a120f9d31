"""What a build script runs in, and a record of what it would do there."""

from __future__ import annotations

import ast
import re
import sys
from collections.abc import Callable
from typing import Any

from extsmith.fetch.switches import switches_in
from extsmith.knowledge import versions
from extsmith.model.source_scan import BuildConfig
from extsmith.model.version import dotted
from extsmith.project.setup.control_flow import ControlFlow
from extsmith.project.setup.disk import CUDA_HOME, Disk
from extsmith.project.setup.modules.files import of_files
from extsmith.project.setup.modules.functions import of_functions
from extsmith.project.setup.modules.packaging import SetupCall, of_packaging
from extsmith.project.setup.modules.standard import of_python
from extsmith.project.setup.modules.torch import of_torch
from extsmith.project.setup.values import (
    UNKNOWN,
    Instance,
    Maybe,
    Outside,
    Scope,
    Unknown,
    items_of,
    leaves,
)
from extsmith.project.tree import SourceTree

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
_ALWAYS_THERE = ("torch", "setuptools", "packaging", "wheel", "distutils", "pkg_resources")
# Modules whose functions, other than those modelled below, write no source.
_WRITES_NOTHING = (*_ALWAYS_THERE, "numpy", "pybind11", "psutil", "versioneer", "setuptools_scm", "cpuinfo")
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
_ASKS_ONLY = re.compile(
    r"git\W+(-C\W+\S+\W+)?(rev-|describe|log|status|diff|config|branch|tag|show)|\W(-V|--?version|-dump\w+|--list-gpu-\w+|-print-\w+)\b"
    r"|^(\S*/)?nvcc\s*$|nvidia-smi|rocminfo|rocm_agent|hipconfig|pkg-config"
    r"|\b(which|where|uname|lscpu|nproc|ldd|ldconfig|command -v|type)\b"
)
_NVCC_SAYS = (
    "nvcc: NVIDIA (R) Cuda compiler driver\nCopyright (c) NVIDIA Corporation\nBuilt on a_day\n"
    "Cuda compilation tools, release {0}, V{0}.0\nBuild cuda_{0}.r{0}/compiler.0_0\n"
)
_EDITS = re.compile(r"\b(sed|patch|perl)\b|git\W+(apply|am|checkout)")
_SET_BY_THE_BUILD = (
    "CC",
    "CXX",
    "PATH",
    "MAX_JOBS",
    "CMAKE_BUILD_PARALLEL_LEVEL",
    "CMAKE_PREFIX_PATH",
    "MAKEFLAGS",
    "CPATH",
    "LIBRARY_PATH",
)


class _Environ(dict[Any, Any]):
    """Notes which variables are asked for."""

    asked: set[str]

    def __contains__(self, name: object) -> bool:
        if isinstance(name, str):
            self.asked.add(name)
        return super().__contains__(name)


class InterpreterState:
    call: Callable[[Any, list[Any], dict[str, Any]], Any]  # of a script's function; the interpreter sets it

    def __init__(self, tree: SourceTree, project: str, config: BuildConfig) -> None:
        self.config = config
        self.project = project
        self.course = ControlFlow()
        self.disk = Disk(tree, project, self.course)
        self.argv: list[Any] = [
            "setup.py",
            "bdist_wheel",
            "--dist-dir",
            "/<dist>",
            *switches_in(config.config_settings),
        ]
        release = versions.cuda_release(config.cuda) if config.cuda else None
        self.archs = config.archs or [
            arch for arch in versions.default_archs() if release and arch in release.archs
        ]
        self.environ = self._environ()
        self.options: set[str] = set()
        self.scripts: dict[str, str] = {}
        self.commands: list[str] = []
        self.extensions: list[Instance] = []
        self.setups: list[SetupCall] = []
        self.asks_torch_version = False
        self.import_path: list[Any] = [self.disk.folder]
        self._known = (
            of_python(self) | of_functions(self) | of_files(self) | of_torch(self) | of_packaging(self)
        )

    def outside(self, name: str) -> Any:
        name = _ALIASES.get(name, name)
        self.asks_torch_version |= name in (
            "torch.__version__",
            "torch.version.__version__",
            "torch.__path__",
            "torch.__file__",
        )
        return self._known.get(name, Outside(name))

    def replace(self, name: str, value: Any) -> None:
        if name == "sys.argv":
            self.argv[:] = items_of(value)
        else:
            self._known[name] = value

    def import_folders(self, module: str) -> list[str]:
        """Those of the tree in which Python looks for it."""
        is_standard = module.partition(".")[0] in (*sys.stdlib_module_names, *_ALWAYS_THERE)
        folders = (self.disk.inside(entry) for entry, _ in leaves(self.import_path))
        return [] if is_standard else [folder for folder in folders if folder is not None]

    def import_outside(self, module: str) -> Any:
        first = module.partition(".")[0]
        if first not in sys.stdlib_module_names and module not in (
            *_ALWAYS_THERE,
            "torch.utils.cpp_extension",
        ):
            self.course.risk()
        return self.outside(module)

    def imported(self, value: Any) -> Any:
        """What `from module import name` gives. A name that is not modelled may not exist."""
        if isinstance(value, Unknown) and not (
            isinstance(value, Outside) and value.name.endswith(("BuildExtension", ".cpp_extension"))
        ):
            self.course.risk()
        return value

    def everything_in(self, module: Any) -> dict[str, Any]:
        if isinstance(module, Scope):
            return {name: value for name, value in module.names.items() if name[0] != "_"}
        names = (name.rpartition(".") for name in self._known)
        return {
            last: self.outside(f"{home}.{last}")
            for home, _, last in names
            if home == getattr(module, "name", None)
        }

    def call_unknown(self, function: Any, arguments: list[Any], named: dict[str, Any]) -> Any:
        self.course.risk()
        name = function.name if isinstance(function, Outside) else ""
        first = name.partition(".")[0]
        is_harmless = "." not in name or first in sys.stdlib_module_names or first in _WRITES_NOTHING
        spelt = ast.unparse(self.course.call.func) if self.course.call and not name else ""
        writes = re.search(r"\.(write_text|write_bytes|extract(all)?|exec_module|dump|copy_\w+)$", spelt)
        if (
            not is_harmless
            or name.startswith(_MAY_WRITE)
            or writes
            or {"write_to", "version_file"} & set(named)
        ):
            self.disk.writes_more = True
        if spelt.endswith(".spawn"):
            self.run(*arguments[:1])
        if re.search(r"parse_(known_)?args$", spelt):
            self.argv[:] = [self.argv[0], Maybe(UNKNOWN)]
        return UNKNOWN

    def _environ(self) -> _Environ:
        config = self.config
        environ = _Environ({**config.variables, **dict.fromkeys(_SET_BY_THE_BUILD, UNKNOWN)})
        environ.asked = set()
        if config.cuda:
            archs = ";".join(map(str, self.archs)) or UNKNOWN
            environ |= {
                "CUDA_HOME": CUDA_HOME,
                "CUDA_PATH": CUDA_HOME,
                "FORCE_CUDA": "1",
                "TORCH_CUDA_ARCH_LIST": archs,
            }
        elif config.rocm:
            environ |= dict.fromkeys(("ROCM_HOME", "ROCM_PATH", "PYTORCH_ROCM_ARCH", "FORCE_CUDA"), UNKNOWN)
        else:
            environ["FORCE_CUDA"] = "0"
        return environ

    def run(self, command: Any = UNKNOWN, *_: Any, **named: Any) -> Any:
        """The output, for the few commands whose output is known."""
        words = [
            word.prefix if isinstance(word, Unknown) else str(word)
            for word, _ in leaves(named.get("args", command))
        ]
        line = " ".join(words)
        written = f"{line} {ast.unparse(self.course.call) if self.course.call else ''}"
        self.commands.append(written)
        if self.config.cuda and re.fullmatch(r"(\S*/)?nvcc( -V| --version)?", line):
            return _NVCC_SAYS.format(dotted((*self.config.cuda, 0)[:2])) if " " in line else UNKNOWN
        self.course.risk()
        if re.search(r"git\W+submodule", written):
            self.disk.fetches_submodules = True
        elif not _ASKS_ONLY.search(f"{line} " if line.strip() else written):
            self.disk.writes_more = True
            self.disk.edits_sources |= bool(_EDITS.search(written))
        return UNKNOWN
