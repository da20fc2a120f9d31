"""Brings a library into this process, beside the earlier ones of the same name.

As with torch, a load that differs from the last one of its name is a new version: it is built as NAME_v1, NAME_v2
and so on, and opened afresh, even if an earlier version had the same source.
"""

import importlib.util
import os
import re
import sys
import threading
from typing import Any, Dict, List, NamedTuple, Optional

from .call import ask_builder, look_up, obtain, say
from .entries import CachedLibrary, PrunedError
from .folder import published
from .handover import users_variables
from .loader_signature import loader_signature
from .request import LoadRequest
from .toolchain_key import toolchain_key

_NOT_OPENED = re.compile("undefined symbol|cannot open shared object|version .* not found")
_NO_INIT_FUNCTION = "does not define module export function"


class LoadError(ImportError, RuntimeError):
    """A module that was built and does not import: an ImportError, as torch raises."""


class LibraryError(OSError, RuntimeError):
    """The same for a library of operators, where torch raises an OSError."""


class Load(NamedTuple):
    """One call of `load` or `load_inline`."""

    request: LoadRequest
    folder: Optional[str]  # where torch would put the library
    key: str  # of the sources and arguments by which torch tells versions apart
    as_module: bool
    verbose: bool


class Version:
    def __init__(self, load: Load, number: int) -> None:
        self.load = load
        self.number = number
        self.name = load.request.name
        self.request = load.request._replace(name=self.name + ("_v{}".format(number) if number else ""))
        self.situation = toolchain_key(self.request, users_variables())
        self.product: Optional[CachedLibrary] = None  # once it is open
        self.path = ""  # from which it was opened


def _history(torch: Any) -> List[Version]:
    """Kept on torch, since a process under `extsmith run` may hold this package twice."""
    history: List[Version] = vars(torch).setdefault("_extsmith_history", [])
    return history


def _opened(torch: Any, name: Optional[str] = None) -> List[Any]:
    libraries = (each for each in _history(torch) if each.product and not each.request.standalone)
    return [each for each in libraries if name in (None, each.name)]


def _is_unchanged(version: Version, load: Load) -> bool:
    """Unlike torch, this also notices an edit to a header."""
    before = version.load
    request = load.request._replace(directory=before.request.directory)  # the key has the folder
    if (before.key, before.as_module, before.request) != (load.key, load.as_module, request):
        return False
    if not version.product:
        return True
    current = look_up(version.request)
    if not current:
        is_same_situation = version.situation == toolchain_key(version.request, users_variables())
        is_reusable = os.path.exists(version.product.path) and not version.product.record["inputs"]["unsure"]
        if is_same_situation and is_reusable:
            return False
        current = obtain(version.request, load.verbose)
    return current.path == version.product.path


def _version_for(load: Load, torch: Any) -> Version:
    name = load.request.name
    last = next((each for each in reversed(_history(torch)) if each.name == name), None)
    if last and _is_unchanged(last, load):
        return last
    versioner = getattr(sys.modules.get("torch.utils.cpp_extension"), "JIT_EXTENSION_VERSIONER", None)
    taken = [last.number if last else None, versioner.get_version(name) if versioner else None]
    version = Version(load, max((number + 1 for number in taken if number is not None), default=0))
    _history(torch).append(version)
    return version


def _build(version: Version, verbose: bool, torch: Any) -> CachedLibrary:
    """So that it can be opened beside the earlier versions."""
    records = [each.product.record for each in _opened(torch, version.name)]
    version.request = version.request._replace(
        local_types=any(record.get("binds_classes") for record in records), own_statics=()
    )
    product = obtain(version.request, verbose)
    first: Dict[str, str] = {}
    for record in reversed(records):
        first.update(record["statics"])
    edited = sorted(
        name for name, value in product.record["statics"].items() if first.get(name, value) != value
    )
    if not edited:
        return product
    version.request = version.request._replace(own_statics=edited)
    return obtain(version.request, verbose)


def _earlier_in_its_place(version: Version, product: CachedLibrary, torch: Any) -> Optional[Version]:
    """A second TORCH_LIBRARY of one namespace aborts the process. Where torch would not rebuild, the first stays."""
    for earlier in _opened(torch):
        is_same_to_torch = (
            _opened(torch, version.name)[-1:] == [earlier] and earlier.load.key == version.load.key
        )
        taken = set(earlier.product.record["namespaces"]).intersection(product.record["namespaces"])
        if taken:
            reason = (
                "TORCH_LIBRARY({}) has already run in this process, for '{}', and torch allows that once. "
                "Restart Python, or give the namespace another name".format(min(taken), earlier.name)
            )
        elif is_same_to_torch and earlier.product.record["has_fragments"]:
            reason = (
                "TORCH_LIBRARY_FRAGMENT has already defined its operators in this process. Restart Python"
            )
        else:
            continue
        if not is_same_to_torch:
            raise RuntimeError("Error loading extension '{}': {}".format(version.name, reason))
        if not _is_unchanged(earlier, version.load._replace(as_module=earlier.load.as_module)):
            say("warning: '{}' has changed, but stays as it was loaded: {}".format(version.name, reason))
        kept: Version = earlier
        return kept
    return None


def _import(name: str, path: str) -> Any:
    spec: Any = importlib.util.spec_from_file_location(name, path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def _import_version(version: Version, path: str) -> Any:
    """A source may spell out its name, and not use TORCH_EXTENSION_NAME. torch cannot reload such a one."""
    try:
        return _import(version.request.name, path)
    except ImportError as error:
        if not version.number or _NO_INIT_FUNCTION not in str(error):
            raise
    # Python and pybind11 remember modules by their full name, but look for PyInit_ by its last part.
    module = _import("{}.{}".format(version.request.name, version.name), path)
    module.__name__ = version.request.name
    return module


def _open(version: Version, product: CachedLibrary, path: str, as_module: bool, torch: Any) -> Any:
    """What torch's loader returns."""
    version.product, version.path = product, path  # it stays open even if its initialisation raises
    if version.request.standalone:
        return path
    try:
        if as_module:
            return _import_version(version, path)
        torch.ops.load_library(path)
    except (ImportError, OSError) as error:
        complaint = str(error.__cause__ or error)
        if _NOT_OPENED.search(complaint):
            version.product = None
        elif _NO_INIT_FUNCTION not in complaint:
            raise
        if not os.path.exists(path):
            raise PrunedError(str(error)) from error
        explanation = ask_builder(version.request, False, "ImportError: " + complaint)["error"]
        raise (LoadError if as_module else LibraryError)("{}\n\n{}".format(error, explanation)) from error
    return path if loader_signature(version.request.torch_root).returns_library_path else None


def run_load(load: Load, torch: Any) -> Any:
    lock = vars(torch).setdefault("_extsmith_lock", threading.RLock())
    with lock:
        version = _version_for(load, torch)
    product = version.product or _build(version, load.verbose, torch)  # other threads may build meanwhile
    with lock:
        if not version.product and not load.request.standalone:
            version = _earlier_in_its_place(version, product, torch) or version
        product = version.product or product
        with published(product.path, load.folder) as path:
            if version.product and not load.request.standalone:
                path = version.path  # the dynamic loader knows it by that, whatever has become of the file
            if load.verbose:
                say("loading {}".format(path))
            return _open(version, product, path, load.as_module, torch)
