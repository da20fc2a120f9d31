"""Loaded by build_startup.py into every Python of a build. It patches torch and setuptools as they are imported."""

import json
import os
import sys
from typing import Any, Callable, Dict

SETTINGS_VARIABLE = "EXTSMITH_HOOK"
_HIPIFY = "torch.utils.hipify.hipify_python"
_CPP_EXTENSION = "torch.utils.cpp_extension"
_POSITION_OF_ENV = 11  # among the arguments of Popen


def use_headers(folder: str) -> None:
    """For build systems that ask sysconfig for the folder of Python.h, and check that the file exists."""
    import sysconfig

    get_paths = sysconfig.get_paths
    sysconfig.get_paths = lambda *a, **k: dict(get_paths(*a, **k), include=folder, platinclude=folder)
    sysconfig.get_config_vars()["INCLUDEPY"] = folder


def _compile_in_parallel(module: Any) -> None:
    __import__("_extsmith_parallel").install(module.build_ext)


def _hide_ninja(cpp_extension: Any, marker: str) -> None:
    """BuildExtension then uses setuptools' compile commands. torch's JIT, which needs ninja, still finds it."""

    def is_ninja_available() -> bool:
        open(marker, "w").close()
        return False

    cpp_extension.is_ninja_available = is_ninja_available
    cpp_extension.verify_ninja_availability = lambda: None


def _allow_byte_compiling(module: Any) -> None:
    """Bytecode is turned off to keep the user's folders clean, but a project may still byte-compile its files."""
    byte_compile = module.build_py.byte_compile

    def allowed(*arguments: Any) -> None:
        sys.dont_write_bytecode = False
        try:
            byte_compile(*arguments)
        finally:
            sys.dont_write_bytecode = True

    module.build_py.byte_compile = allowed


def _patch_popen(defaults: Dict[str, str]) -> None:
    """A child that gets its own variables must still load this hook, and must still get `defaults`."""
    import functools
    import subprocess

    original, folder = subprocess.Popen.__init__, os.path.dirname(__file__)

    @functools.wraps(original)
    def init(self: Any, *arguments: Any, **options: Any) -> None:
        variables = os.environ if options.get("env") is None else options["env"]
        if SETTINGS_VARIABLE in variables and len(arguments) < _POSITION_OF_ENV:
            path = os.fsdecode(variables.get("PYTHONPATH", ""))
            if not path.startswith(folder):
                options["env"] = {**variables, "PYTHONPATH": os.pathsep.join(filter(None, (folder, path)))}
        if defaults and options.get("env") is not None:
            options["env"] = {**defaults, **options["env"]}
        original(self, *arguments, **options)

    subprocess.Popen.__init__ = init  # type: ignore[method-assign]


def install() -> None:
    settings = json.loads(os.environ.get(SETTINGS_VARIABLE) or "null")
    startup = __import__("_extsmith_startup")
    finders = [finder for finder in sys.meta_path if isinstance(finder, startup.AfterImport)]
    if not settings or any(_HIPIFY in finder.actions for finder in finders):  # the JIT has such a finder too
        return
    gpus = __import__("_extsmith_gpus")
    gpu_actions = gpus.import_actions(settings["gpus"])

    def patch_cpp_extension(module: Any) -> None:
        gpu_actions[_CPP_EXTENSION](module)
        if settings["ninja_marker"]:
            _hide_ninja(module, settings["ninja_marker"])

    actions: Dict[str, Callable[[Any], None]] = {
        **gpu_actions,
        _CPP_EXTENSION: patch_cpp_extension,
        "setuptools.dist": lambda module: __import__("_extsmith_own_wheel").install(
            module, settings["own_wheel"]
        ),
        _HIPIFY: lambda module: __import__("_extsmith_hipify").install(module, settings["top"]),
    }
    for_children = {
        "TORCH_CUDA_ARCH_LIST": settings["gpus"]["list_for_other_programs"],
        "CMAKE_PREFIX_PATH": settings["cmake_prefix_path"],
    }
    _patch_popen(startup.export_to_children(for_children))
    startup.hide_default_compilers()
    if sys.platform != "win32":  # it needs the compiler wrappers
        actions["setuptools.command.build_ext"] = _compile_in_parallel
    if settings["may_byte_compile"]:
        actions["setuptools.command.build_py"] = _allow_byte_compiling
    if settings["python_headers"]:
        use_headers(settings["python_headers"])
    if "EXTSMITH_IN_PLACE" in os.environ:
        __import__("_extsmith_in_place").install(__import__("_extsmith_journal"))
    sys.meta_path.insert(0, startup.AfterImport(actions))
    if settings["observations"]:
        __import__("_extsmith_observer").install(settings["observations"])
