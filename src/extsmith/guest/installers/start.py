"""Run by `extsmith run`'s sitecustomize and by the hook's .pth file, in a Python with "install" among its arguments.

Copies of the .pth file name this path and call `start`, so neither may change.
"""

import importlib
import importlib.util
import os
import sys
from contextlib import suppress
from typing import Any, Dict

_PACKAGE = "_extsmith_installers"


def start(extsmith: Dict[str, Any]) -> None:
    """`extsmith` has the `python` and the `import_path` with which extsmith runs."""
    if _PACKAGE in sys.modules:  # both `run` and the hook call this, and Python may read a .pth file twice
        return
    folder = os.path.dirname(os.path.dirname(__file__))
    spec: Any = importlib.util.spec_from_file_location(_PACKAGE, os.path.join(folder, "__init__.py"))
    sys.modules[_PACKAGE] = importlib.util.module_from_spec(spec)

    def patch(module: Any) -> None:
        with suppress(Exception):  # the installer then runs as usual
            client = importlib.import_module(_PACKAGE + ".installers.client")
            if client.is_on():
                name = "uv" if module.__name__ == "uv" else "pip"
                importlib.import_module(_PACKAGE + ".installers.in_" + name).patch(module, extsmith)

    startup = importlib.import_module(_PACKAGE + ".jit.startup._extsmith_startup")
    sys.meta_path.insert(0, startup.AfterImport({"pip._internal.commands.install": patch, "uv": patch}))
