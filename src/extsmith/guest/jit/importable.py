"""Lets a program import, by its name, a module that it has loaded.

Old programs rely on that, but modules of pybind11 3 no longer add themselves to sys.modules. A finder at the end of
sys.meta_path answers only the code that called the loader, and only below that call. Any other import may be
a test of whether to load, perhaps from other source, so it has to fail as it does with torch.
"""

import sys
from importlib.machinery import ModuleSpec
from types import CodeType
from typing import Any, Dict, Optional, Tuple

_IMPORT_MACHINERY = ("importlib", "_frozen_importlib", "torch.utils.cpp_extension", __package__)


def _caller() -> Tuple[CodeType, Tuple[int, int]]:
    """The program's innermost running function, and how far it has got."""
    frame: Any = sys._getframe()
    while frame.f_back:
        module = str(frame.f_globals.get("__name__"))
        if module not in _IMPORT_MACHINERY and module.rpartition(".")[0] not in _IMPORT_MACHINERY:
            break
        frame = frame.f_back
    return frame.f_code, (frame.f_lineno or 0, frame.f_lasti)


class _LoadedModuleFinder:
    def __init__(self, name: str, module: Any) -> None:
        self.name, self.module = name, module
        self.was_imported = False
        self._spec = module.__spec__
        self._loaded_by, self._loaded_at = _caller()

    def _follows_the_load(self) -> bool:
        code, position = _caller()
        return code is self._loaded_by and position > self._loaded_at

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        if name != self.name or not self._follows_the_load():
            return None
        loader: Any = self
        return ModuleSpec(name, loader, origin=getattr(self.module, "__file__", None))

    def create_module(self, spec: ModuleSpec) -> Any:
        return self.module

    def exec_module(self, module: Any) -> None:
        module.__spec__ = self._spec  # the import has replaced it
        self.was_imported = True


_finders: Dict[str, _LoadedModuleFinder] = {}


def make_importable(name: str, module: Any) -> None:
    """An import then gives the version that was loaded last."""
    earlier = _finders.get(name)
    if earlier and earlier in sys.meta_path:
        sys.meta_path.remove(earlier)
    if earlier and earlier.was_imported and sys.modules.get(name) is earlier.module:
        del sys.modules[name]
    _finders[name] = _LoadedModuleFinder(name, module)
    sys.meta_path.append(_finders[name])
