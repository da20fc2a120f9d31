"""Loaded by build_startup.py into every Python of a build. It adjusts torch and setuptools as they are imported."""

import json
import os
import sys
from types import ModuleType
from typing import Any, Callable, Dict

SETTINGS_VARIABLE = "EXTSMITH_HOOK"
_POSITION_OF_ENV = 11  # among the arguments of Popen


class AfterImport:
    """A finder that finds nothing itself, and calls a function once a module has run."""

    def __init__(self, actions: Dict[str, Callable[[ModuleType], None]]) -> None:
        self.actions = actions

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        if name not in self.actions:
            return None
        others = (finder for finder in sys.meta_path if finder is not self and hasattr(finder, "find_spec"))
        spec: Any = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and hasattr(spec.loader, "exec_module"):
            run = spec.loader.exec_module

            def run_and_act(module: ModuleType) -> None:
                run(module)
                if module.__name__ == name:
                    self.actions[name](module)

            spec.loader.exec_module = run_and_act
        return spec


def use_headers(folder: str) -> None:
    """For build systems that ask sysconfig where Python.h is, and look."""
    import sysconfig

    get_paths = sysconfig.get_paths
    sysconfig.get_paths = lambda *a, **k: dict(get_paths(*a, **k), include=folder, platinclude=folder)
    sysconfig.get_config_vars()["INCLUDEPY"] = folder


def _in_parallel(module: Any) -> None:
    __import__("_extsmith_parallel").install(module.build_ext)


def _allow_byte_compiling(module: Any) -> None:
    """Imports write no bytecode, so that the target and an editable folder stay clean. A project may still ask for it."""
    byte_compile = module.build_py.byte_compile

    def allowed(*arguments: Any) -> None:
        sys.dont_write_bytecode = False
        try:
            byte_compile(*arguments)
        finally:
            sys.dont_write_bytecode = True

    module.build_py.byte_compile = allowed


def _keep_in_children(subprocess: Any) -> None:
    """A child that is given another PYTHONPATH must still see the build's layer of packages."""
    start, folder = subprocess.Popen.__init__, os.path.dirname(__file__)

    def start_with_hook(self: Any, *arguments: Any, **options: Any) -> None:
        variables = os.environ if options.get("env") is None else options["env"]
        if SETTINGS_VARIABLE in variables and len(arguments) < _POSITION_OF_ENV:
            path = os.fsdecode(variables.get("PYTHONPATH", ""))
            if not path.startswith(folder):
                options["env"] = {**variables, "PYTHONPATH": os.pathsep.join(filter(None, (folder, path)))}
        start(self, *arguments, **options)

    subprocess.Popen.__init__ = start_with_hook


def _mend_hipify(module: Any, top: str) -> None:
    __import__("_extsmith_hipify").install(module, top)


def install() -> None:
    settings = json.loads(os.environ.get(SETTINGS_VARIABLE) or "null")
    if not settings or any(isinstance(finder, AfterImport) for finder in sys.meta_path):
        return
    actions: Dict[str, Callable[[Any], None]] = {}
    actions["setuptools.command.build_ext"] = _in_parallel
    actions["torch.utils.hipify.hipify_python"] = lambda module: _mend_hipify(module, settings["top"])
    actions.update(__import__("_extsmith_gpus").install(settings["gpus"]))
    _keep_in_children(__import__("subprocess"))
    if settings["may_byte_compile"]:
        actions["setuptools.command.build_py"] = _allow_byte_compiling
    if settings["python_headers"]:
        use_headers(settings["python_headers"])
    if "EXTSMITH_IN_PLACE" in os.environ:
        __import__("_extsmith_in_place").install(__import__("_extsmith_journal"))
    sys.meta_path.insert(0, AfterImport(actions))
    if settings["observations"]:
        __import__("_extsmith_observer").install(settings["observations"])
