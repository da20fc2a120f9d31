"""Lets a program import, by its name, a module that it has loaded.

Old programs rely on that, but modules of pybind11 3 no longer add themselves to sys.modules. A finder at the end of
sys.meta_path answers only where the import would fail, so every import that works keeps its result.
"""

import sys
from importlib.machinery import ModuleSpec
from types import CodeType
from typing import Any, Dict, Iterator, Optional, Tuple

_LOADER_NAMES = frozenset(("load", "load_inline", "_jit_compile"))
_Position = Tuple[int, int]


def _callers() -> Iterator[Tuple[CodeType, _Position]]:
    """The program's running functions, innermost first, and how far each has got."""
    frame: Any = sys._getframe()
    while frame:
        package = str(frame.f_globals.get("__name__")).rpartition(".")[0] or frame.f_globals.get("__name__")
        if package not in ("importlib", __package__) and "<frozen importlib" not in frame.f_code.co_filename:
            yield frame.f_code, (frame.f_lineno or 0, frame.f_lasti)
        frame = frame.f_back


class _LoadedModuleFinder:
    def __init__(self, name: str, module: Any) -> None:
        self.name, self.module = name, module
        self.was_imported = False
        self._spec = module.__spec__
        self._loaded_at = dict(_callers())

    def _may_precede_a_load(self) -> bool:
        """In `try: import m / except ImportError: load(...)` the import must fail, since the source may be new."""
        for depth, (code, position) in enumerate(_callers()):
            if code not in self._loaded_at:
                if not depth and not _LOADER_NAMES.isdisjoint(code.co_names):
                    return True
            elif position != self._loaded_at[code]:
                return position < self._loaded_at[code]
        return False

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Optional[ModuleSpec]:
        if name != self.name or self._may_precede_a_load():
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
