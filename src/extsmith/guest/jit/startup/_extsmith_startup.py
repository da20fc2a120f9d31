"""Shared by the sitecustomize in this folder and that of a build (guest/build_startup.py).

Every Python that they reach imports this at start-up, so it imports almost nothing.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any, Callable, Dict, Set


class AfterImport:
    """A finder that delegates to the other finders, and calls a function after a module is imported."""

    def __init__(self, actions: "Dict[str, Callable[[Any], None]]") -> None:
        self.actions = actions
        self._searching: "Set[str]" = set()  # some finders delegate too, and would call this one again

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name not in self.actions or name in self._searching:
            return None
        self._searching.add(name)
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec: "Any" = next(
                filter(None, (finder.find_spec(name, path, target) for finder in finders)), None
            )
        finally:
            self._searching.remove(name)
        if spec and hasattr(spec.loader, "exec_module"):
            original = spec.loader.exec_module

            def exec_module(module: "Any") -> None:
                original(module)
                if module.__name__ == name:
                    self.actions[name](module)

            spec.loader.exec_module = exec_module
        return spec


def run_next_sitecustomize(folder: str) -> None:
    """Removes `folder` from sys.path, and runs the user's or the system's sitecustomize that it was hiding."""
    sys.path[:] = [entry for entry in sys.path if not entry or os.path.abspath(entry) != folder]
    current = sys.modules.pop("sitecustomize")
    try:
        __import__("sitecustomize")
    except ImportError as error:
        if error.name != "sitecustomize":
            raise
    finally:
        sys.modules.setdefault("sitecustomize", current)
