"""First on PYTHONPATH under `extsmith run`: replaces torch's loaders with extsmith's when they are imported.

Every Python that the command starts runs this, so it imports nothing until then.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "_extsmith_guest"


def _replace_loaders() -> None:
    """Imports the guest package by path, since extsmith need not be installed in this Python."""
    import importlib.util

    if _PACKAGE not in sys.modules:
        file = os.path.normpath(os.path.join(_HERE, "../../__init__.py"))
        spec: "Any" = importlib.util.spec_from_file_location(_PACKAGE, file)
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(_PACKAGE + ".jit.api").replace_loaders()


class LoaderSwapper:
    """Leaves the finding to the other finders, some of which ask every finder in turn."""

    searching = False

    def find_spec(self, name: str, path: "Any" = None, target: "Any" = None) -> "Any":
        if name != "torch.utils.cpp_extension" or self.searching:
            return None
        self.searching = True
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec: "Any" = next(filter(None, (each.find_spec(name, path, target) for each in finders)), None)
        finally:
            self.searching = False
        if spec and hasattr(spec.loader, "exec_module"):
            run = spec.loader.exec_module

            def run_and_swap(module: "Any") -> None:
                run(module)
                if module.__name__ == name:
                    _replace_loaders()

            spec.loader.exec_module = run_and_swap
        return spec


def _run_the_hidden_one() -> None:
    """The sitecustomize of the user or of the system, which this file is in front of."""
    sys.path[:] = [entry for entry in sys.path if not entry or os.path.abspath(entry) != _HERE]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    if sys.version_info >= (3, 6):
        sys.meta_path.insert(0, LoaderSwapper())
    _run_the_hidden_one()
