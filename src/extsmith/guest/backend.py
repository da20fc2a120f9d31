"""Calls one hook of a PEP 517 backend. The argument is a JSON file, which is overwritten with the result."""

import functools
import importlib
import json
import os
import sys
from typing import Any

DEVELOP_SETTING = "extsmith-develop"  # a config setting that selects develop.py. The backend never sees it


def load_backend(name: str) -> Any:
    module, _, attributes = name.partition(":")
    backend = importlib.import_module(module)
    for attribute in filter(None, attributes.split(".")):
        backend = getattr(backend, attribute)
    return backend


def adapt_to_old_setuptools(config: Any) -> None:
    """Before version 64, setuptools has no --build-option, and --global-option has that effect."""
    setuptools = sys.modules.get("setuptools")
    if setuptools and "--build-option" in (config or {}) and int(setuptools.__version__.split(".")[0]) < 64:
        config["--global-option"] = config.get("--global-option", []) + config.pop("--build-option")


def main() -> None:
    file = sys.argv[1]
    with open(file, encoding="utf-8") as stream:
        call = json.load(stream)
    sys.path[:] = [entry for entry in sys.path if entry != os.path.dirname(__file__)]
    sys.path[:0] = [os.path.abspath(entry) for entry in call["backend_path"]]
    backend = load_backend(call["backend"])
    hook = getattr(backend, call["hook"], None)
    if (call["arguments"][-1] or {}).pop(DEVELOP_SETTING, None) and call["hook"] == "build_editable":
        develop = importlib.import_module("runpy").run_path(
            os.path.join(os.path.dirname(__file__), "develop.py")
        )
        hook = functools.partial(develop["build_editable"], backend)
    if call["hook"].startswith("build_"):
        adapt_to_old_setuptools(call["arguments"][-1])
    result = hook(*call["arguments"]) if hook else None
    with open(file, "w", encoding="utf-8") as stream:
        json.dump({"result": result}, stream)


if __name__ == "__main__":
    main()
