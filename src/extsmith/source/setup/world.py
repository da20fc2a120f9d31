"""The modules that a build script imports, modelled: what they answer, and a record of what they would do."""

from __future__ import annotations

import ast
import fnmatch
import itertools
import posixpath
import re
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import PurePosixPath
from typing import Any

from packaging.version import Version

from extsmith.knowledge import versions
from extsmith.model.survey import Place, Premises
from extsmith.model.version import dotted
from extsmith.obtain.switches import switches_in
from extsmith.source.setup import operations
from extsmith.source.setup.course import Course
from extsmith.source.setup.disk import CUDA_HOME, TORCH_HOME, Disk
from extsmith.source.setup.values import (
    MOST_ITEMS,
    UNKNOWN,
    Instance,
    Maybe,
    Native,
    Outside,
    Raised,
    Scope,
    Unknown,
    items_of,
    leaves,
)
from extsmith.source.tree import Tree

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
_RISKY_PATTERN = re.compile(r"[+*}|][^()]*\)+[+*{]|(?:[*+].*){7}")
_MOST_MATCHED = 2000  # characters, for a pattern of the script's own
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
_EXTENSIONS = {
    "setuptools.Extension": "Extension",
    "pybind11.setup_helpers.Pybind11Extension": "Extension",
    "torch.utils.cpp_extension.CppExtension": "CppExtension",
    "torch.utils.cpp_extension.CUDAExtension": "CUDAExtension",
}
_EXTENSION_LISTS = (
    "include_dirs",
    "define_macros",
    "undef_macros",
    "library_dirs",
    "libraries",
    "extra_link_args",
    "extra_compile_args",
)


class _Environ(dict[Any, Any]):
    """Notes which variables are asked for."""

    asked: set[str]

    def __contains__(self, name: object) -> bool:
        if isinstance(name, str):
            self.asked.add(name)
        return super().__contains__(name)


def _product(*lists: Any) -> list[Any]:
    rows = itertools.islice(itertools.product(*map(items_of, lists)), MOST_ITEMS)
    return [
        Maybe(tuple(each.value if isinstance(each, Maybe) else each for each in row))
        if any(isinstance(each, Maybe) for each in row)
        else row
        for row in rows
    ]


@dataclass(frozen=True)
class SetupCall:
    keywords: dict[str, Any]
    place: Place
    sure: bool
    argv: list[Any]


class World:
    def __init__(self, tree: Tree, project: str, premises: Premises) -> None:
        self.premises = premises
        self.project = project
        self.course = Course()
        self.disk = Disk(tree, project, self.course)
        self.argv: list[Any] = [
            "setup.py",
            "bdist_wheel",
            "--dist-dir",
            "/<dist>",
            *switches_in(premises.config_settings),
        ]
        release = versions.cuda_release(premises.cuda) if premises.cuda else None
        self._archs = premises.archs or [
            arch for arch in versions.default_archs() if release and arch in release.archs
        ]
        self.environ = self._environ()
        self.options: set[str] = set()
        self.scripts: dict[str, str] = {}
        self.commands: list[str] = []
        self.extensions: list[Instance] = []
        self.setups: list[SetupCall] = []
        self.asks_torch_version = False
        self._import_path: list[Any] = [self.disk.folder]
        self._known = {**self._of_python(), **self._of_files(), **self._of_torch(), **self._of_packaging()}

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
        folders = (self.disk.inside(entry) for entry, _ in leaves(self._import_path))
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
            self._run(*arguments[:1])
        if re.search(r"parse_(known_)?args$", spelt):
            self.argv[:] = [self.argv[0], Maybe(UNKNOWN)]
        return UNKNOWN

    def _environ(self) -> _Environ:
        premises = self.premises
        environ = _Environ({**premises.variables, **dict.fromkeys(_SET_BY_THE_BUILD, UNKNOWN)})
        environ.asked = set()
        if premises.cuda:
            archs = ";".join(map(str, self._archs)) or UNKNOWN
            environ |= {
                "CUDA_HOME": CUDA_HOME,
                "CUDA_PATH": CUDA_HOME,
                "FORCE_CUDA": "1",
                "TORCH_CUDA_ARCH_LIST": archs,
            }
        elif premises.rocm:
            environ |= dict.fromkeys(("ROCM_HOME", "ROCM_PATH", "PYTORCH_ROCM_ARCH", "FORCE_CUDA"), UNKNOWN)
        else:
            environ["FORCE_CUDA"] = "0"
        return environ

    def _run(self, command: Any = UNKNOWN, *_: Any, **named: Any) -> Any:
        """The output, for the few commands whose output is known."""
        words = [
            word.prefix if isinstance(word, Unknown) else str(word)
            for word, _ in leaves(named.get("args", command))
        ]
        line = " ".join(words)
        written = f"{line} {ast.unparse(self.course.call) if self.course.call else ''}"
        self.commands.append(written)
        if self.premises.cuda and re.fullmatch(r"(\S*/)?nvcc( -V| --version)?", line):
            return _NVCC_SAYS.format(dotted((*self.premises.cuda, 0)[:2])) if " " in line else UNKNOWN
        self.course.risk()
        if re.search(r"git\W+submodule", written):
            self.disk.fetches_submodules = True
        elif not _ASKS_ONLY.search(f"{line} " if line.strip() else written):
            self.disk.writes_more = True
            self.disk.edits_sources |= bool(_EDITS.search(written))
        return UNKNOWN

    def _of_python(self) -> dict[str, Any]:
        premises = self.premises
        system = {
            "linux": ("linux", "Linux"),
            "macos": ("darwin", "Darwin"),
            "windows": ("win32", "Windows"),
        }[premises.system]

        def stop(status: Any = 0) -> None:
            raise Raised("SystemExit", status)

        def run_quietly(*arguments: Any, **named: Any) -> Any:
            said = self._run(*arguments, **named)
            return (
                Instance("process", {"stdout": said, "returncode": 0}) if isinstance(said, str) else Unknown()
            )

        def status(*arguments: Any, **named: Any) -> Any:
            return 0 if isinstance(self._run(*arguments, **named), str) else Unknown()

        def matching(method: str) -> Callable[..., Any]:
            def match(pattern: str, *arguments: Any, **named: Any) -> Any:
                is_slow = _RISKY_PATTERN.search(pattern) or any(
                    len(str(each)) > _MOST_MATCHED for each in arguments
                )
                return UNKNOWN if is_slow else getattr(re, method)(pattern, *arguments, **named)

            return match

        def copied(value: Any, depth: int = 4) -> Any:
            if isinstance(value, dict) and depth:
                return {key: copied(each, depth - 1) for key, each in value.items()}
            return [copied(each, depth - 1) for each in value] if isinstance(value, list) and depth else value

        commands = ("subprocess.run", "subprocess.Popen", "subprocess.getoutput", "os.popen")
        return {
            "sys.argv": self.argv,
            "sys.path": self._import_path,
            "sys.platform": system[0],
            "sys.version_info": operations.VersionInfo((*premises.python, 99)[:3])
            if premises.python
            else UNKNOWN,
            "sys.exit": Native(stop, strict=False),
            "os.name": "nt" if premises.system == "windows" else "posix",
            "os.environ": self.environ,
            "os.getenv": operations.member(self.environ, "get", lambda: False),
            "platform.system": Native(lambda: system[1]),
            "platform.machine": Native(lambda: premises.processor or UNKNOWN),
            "subprocess.check_output": Native(self._run, strict=False),
            **dict.fromkeys(commands, Native(run_quietly, strict=False)),
            **{
                f"re.{method}": Native(matching(method))
                for method in ("search", "match", "fullmatch", "findall", "split")
            },
            **dict.fromkeys(
                ("subprocess.call", "subprocess.check_call", "os.system"), Native(status, strict=False)
            ),
            "itertools.product": Native(_product, strict=False),
            "copy.copy": Native(lambda value: copied(value, 1), strict=False),
            "copy.deepcopy": Native(copied, strict=False),
            "itertools.chain": Native(
                lambda *lists: operations.bounded([item for each in lists for item in items_of(each)]),
                strict=False,
            ),
            "warnings.warn": Native(lambda *_, **__: None, strict=False),
        }

    def _of_files(self) -> dict[str, Any]:
        disk = self.disk

        def copy(_: Any, target: Any, *__: Any, **___: Any) -> None:
            disk.write(target)

        def join(*parts: Any) -> Any:
            path = operations.applied(posixpath.join, parts)
            return Unknown(f"{parts[0]}/") if path is UNKNOWN and isinstance(parts[0], str) else path

        strict: dict[str, Callable[..., Any]] = {
            **{
                f"os.path.{name}": getattr(posixpath, name)
                for name in ("dirname", "basename", "split", "splitext", "normpath", "isabs")
            },
            "os.path.abspath": disk.absolute,
            "os.path.relpath": lambda path, start=".": posixpath.relpath(
                disk.absolute(path), disk.absolute(start)
            ),
            "os.path.exists": lambda path: self._exists(path, "file", "folder"),
            "os.path.isfile": lambda path: self._exists(path, "file"),
            "os.path.isdir": lambda path: self._exists(path, "folder"),
            "os.fspath": lambda path: str(PurePosixPath(path)),
            "os.getcwd": lambda: disk.absolute("."),
            "os.listdir": disk.listed,
            "os.walk": disk.walk,
            "glob.glob": disk.glob,
            "fnmatch.fnmatch": fnmatch.fnmatchcase,
            "fnmatch.filter": lambda names, pattern: [n for n in names if fnmatch.fnmatchcase(n, pattern)],
            "pathlib.Path": PurePosixPath,
            "shutil.which": lambda name: (
                f"{CUDA_HOME}/bin/nvcc" if name == "nvcc" and self.premises.cuda else UNKNOWN
            ),
        }
        lenient: dict[str, Callable[..., Any]] = {
            "os.path.join": join,
            "io.open": disk.open,
            "os.chdir": disk.change_folder,
            **dict.fromkeys(("os.mkdir", "os.makedirs"), disk.make_folder),
            **dict.fromkeys(
                ("os.remove", "os.unlink", "shutil.rmtree"), lambda path, *_, **__: disk.write(path)
            ),
            **dict.fromkeys(
                (
                    "os.symlink",
                    "os.link",
                    "shutil.copy",
                    "shutil.copy2",
                    "shutil.copyfile",
                    "shutil.copytree",
                ),
                copy,
            ),
            **dict.fromkeys(("os.rename", "os.replace", "shutil.move"), disk.write),
        }
        constants = {
            f"{module}.{name}": getattr(posixpath, name)
            for module in ("os", "os.path")
            for name in ("sep", "curdir", "pardir", "extsep", "pathsep")
        }
        return {
            **constants,
            **{name: Native(run, strict=name in strict) for name, run in (strict | lenient).items()},
        }

    def _exists(self, path: Any, *kinds: str) -> Any:
        """Scripts look for one of torch's headers to tell which torch it is."""
        from extsmith.source.cxx.surroundings import torch_has_header

        header = self.disk.absolute(path).removeprefix(f"{TORCH_HOME}/include/")
        if header.startswith("/") or "." not in posixpath.basename(header):
            return self.disk.is_a(path, *kinds)
        present = torch_has_header(self.premises, header)
        return UNKNOWN if present is None else present and "file" in kinds

    def _of_torch(self) -> dict[str, Any]:
        premises, torch = self.premises, self.premises.torch
        release = torch.full_version or dotted((*(torch.version or ()), 0, 0)[:3])
        version = operations.TorchVersion(release) if (torch.version or ()) >= (1, 10) else release
        has_gpu = UNKNOWN if premises.rocm else bool(premises.cuda)
        rocm = UNKNOWN if premises.rocm else None
        gpus = list(dict.fromkeys(arch.capability for arch in self._archs))

        def capability(device: Any = 0) -> Any:
            known = gpus and (isinstance(device, int) or device is None or len(gpus) == 1)
            return gpus[device if isinstance(device, int) else 0] if known else (UNKNOWN, UNKNOWN)

        helpers = "torch.utils.cpp_extension"
        return {
            "torch.__version__": version,
            "torch.version.__version__": version,
            "torch.__path__": [TORCH_HOME],
            "torch.__file__": f"{TORCH_HOME}/__init__.py",
            "torch.version.cuda": dotted(torch.cuda[:2]) if torch.cuda else None,
            "torch.version.hip": Unknown(dotted(torch.rocm or ()) or "6") if premises.rocm else None,
            "torch._C._GLIBCXX_USE_CXX11_ABI": UNKNOWN if torch.cxx11_abi is None else torch.cxx11_abi,
            "torch.cuda.is_available": Native(lambda: has_gpu),
            "torch.cuda.get_device_capability": Native(capability, strict=False),
            "torch.cuda.device_count": Native(
                lambda: UNKNOWN if premises.rocm else len(gpus) * bool(premises.cuda)
            ),
            "torch.cuda.current_device": Native(lambda: 0),
            "torch.backends.cuda.is_built": Native(lambda: torch.variant in ("cuda", "rocm")),
            f"{helpers}.CUDA_HOME": CUDA_HOME if premises.cuda else rocm,
            f"{helpers}.ROCM_HOME": Unknown("/") if premises.rocm else None,
            f"{helpers}.BuildExtension.with_options": Native(
                lambda **_: Outside(f"{helpers}.BuildExtension"), strict=False
            ),
            "torch.has_cuda": torch.variant in ("cuda", "rocm"),
            "torch.backends.mps.is_available": Native(lambda: premises.system == "macos" and UNKNOWN),
            "torch.backends.openmp.is_available": Native(lambda: premises.system != "macos" or UNKNOWN),
            f"{helpers}.IS_HIP_EXTENSION": premises.rocm,
            f"{helpers}.IS_WINDOWS": premises.system == "windows",
            f"{helpers}.include_paths": Native(lambda *_, **__: [f"{TORCH_HOME}/include"], strict=False),
        }

    def _of_packaging(self) -> dict[str, Any]:
        def extension(kind: str) -> Native:
            def make(name: Any = UNKNOWN, sources: Any = UNKNOWN, *more: Any, **named: Any) -> Instance:
                if kind == "CUDAExtension" and not self.premises.cuda:
                    self.course.risk()  # torch raises without a toolkit, and some scripts then turn to the CPU
                lists = {key: [Maybe(UNKNOWN)] if "**" in named else [] for key in _EXTENSION_LISTS}
                given = dict(zip(_EXTENSION_LISTS, more[:3], strict=False)) | {
                    k: v for k, v in named.items() if v is not None
                }
                origin = {"<place>": Place(*self.course.where), "<sure>": not self.course.in_doubt}
                self.extensions.append(
                    Instance(kind, {**lists, **given, **origin, "name": name, "sources": sources})
                )
                return self.extensions[-1]

            return Native(make, strict=False)

        def setup(**keywords: Any) -> None:
            self.course.risk()
            self.setups.append(
                SetupCall(keywords, Place(*self.course.where), not self.course.in_doubt, list(self.argv))
            )

        def cythonize(modules: Any, *_: Any, **__: Any) -> Any:
            self.disk.writes_more = True
            return items_of(modules)

        return {
            **{name: extension(kind) for name, kind in _EXTENSIONS.items()},
            "setuptools.setup": Native(setup, strict=False),
            "Cython.Build.cythonize": Native(cythonize, strict=False),
            "numpy.get_include": Native(lambda: "/<numpy>"),
            "pybind11.get_include": Native(lambda *_, **__: "/<pybind11>"),
            "packaging.version.Version": Native(lambda text: Version(str(text))),
            "distutils.version.StrictVersion": Native(
                lambda text: Version(re.split(r"[^\d.]", text)[0].rstrip("."))
            ),
        }
