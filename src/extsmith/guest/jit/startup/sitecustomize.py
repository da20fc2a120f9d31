"""First on PYTHONPATH under `extsmith run`: replaces torch's loaders with extsmith's when they are imported.

Every Python that the command starts runs this, so the client is not imported until then.
"""

import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))
_PACKAGE = "_extsmith_guest"


def _replace_loaders(_: object) -> None:
    """Imports the guest package by path, since extsmith need not be installed in this Python."""
    import importlib.util

    if _PACKAGE not in sys.modules:
        file = os.path.normpath(os.path.join(_HERE, "../../__init__.py"))
        spec: "Any" = importlib.util.spec_from_file_location(_PACKAGE, file)
        sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)
    importlib.import_module(_PACKAGE + ".jit.api").replace_loaders()


if __name__ == "sitecustomize":
    _startup = __import__("_extsmith_startup")
    sys.meta_path.insert(0, _startup.AfterImport({"torch.utils.cpp_extension": _replace_loaders}))
    _startup.run_next_sitecustomize(_HERE)
