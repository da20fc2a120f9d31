"""Translates a request to HIP with torch's own hipify, in a copy.

torch's loader writes the translations next to the user's files. Here the sources and the headers that they include
are copied to a cache folder that is named after their content, and are translated there once.
"""

import inspect
import io
import os
import re
import shlex
import shutil
from contextlib import redirect_stderr, redirect_stdout, suppress
from importlib import import_module
from typing import Any, Dict, List, Optional

from ..cache_layout import ROOT, make_area
from ..manifest import is_damaged, write_manifest
from .entries import FORMAT, RECORD, install_stamp, key_of, read_record, record_text, stores
from .request import LoadRequest

_INCLUDE = re.compile(r"""^\s*#\s*include\s*([<"])([^>"\n\0]+)""", re.MULTILINE)
_INLINE = "/inline"  # the nominal folder of generated sources, if the user names none


def _text(path: str) -> str:
    """hipify reads only UTF-8, and would leave a byte order mark in the middle of its output."""
    with open(path, "rb") as file:
        data = file.read()
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return data.decode("latin-1")


def _is_user_folder(folder: str, request: LoadRequest) -> bool:
    of_torch = (folder + os.sep).startswith(request.torch_root + os.sep)
    return not of_torch and not os.path.exists(os.path.join(folder, "hip", "hip_version.h"))


def with_headers(sources: Dict[str, str], folders: List[str]) -> Dict[str, str]:
    """Maps the path of each source, and of each header that it includes, to its text."""
    found, waiting = dict(sources), list(sources)
    while waiting:
        path = waiting.pop()
        for bracket, name in _INCLUDE.findall(found[path]):
            searched = [os.path.dirname(path)] * (bracket == '"') + folders
            candidates = (os.path.abspath(os.path.join(folder, name)) for folder in searched)
            header = None if os.path.isabs(name) else next(filter(os.path.isfile, candidates), None)
            if header and header not in found:
                found[header] = _text(header)
                waiting.append(header)
    return found


def _hipify(root: str, files: Dict[str, str], sources: List[str], folders: List[str]) -> List[str]:
    """Returns the paths of the translated sources, relative to `root`."""
    tree = os.path.join(root, "tree")
    for folder in (*folders, *map(os.path.dirname, files)):
        os.makedirs(tree + folder, exist_ok=True)
    for path, text in files.items():
        with open(tree + path, "w", encoding="utf-8", errors="replace", newline="") as file:
            file.write(text)
    hipify = import_module("torch.utils.hipify.hipify_python").hipify
    options = {
        "project_directory": root,
        "output_directory": root,
        "header_include_dirs": [tree + folder for folder in folders],
        "extra_files": [tree + source for source in sources],
        "is_pytorch_extension": True,
        "hipify_extra_files_only": True,
        "show_progress": False,
    }
    taken = inspect.signature(hipify).parameters
    with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
        results = hipify(**{name: value for name, value in options.items() if name in taken})
    translated = []
    for source in (tree + path for path in sources):
        result = results.get(source, {})  # a dict in older releases
        output = result.get("hipified_path") if isinstance(result, dict) else result.hipified_path
        translated.append(os.path.relpath(output or source, root))
    return translated


def _stored(entry: str) -> Optional[Dict[str, Any]]:
    record = None if is_damaged(entry) else read_record(os.path.join(entry, RECORD))
    is_there = record and all(os.path.isfile(os.path.join(entry, path)) for path in record["sources"])
    return record if is_there else None


def _translation(entry: str, files: Dict[str, str], sources: List[str], folders: List[str]) -> Dict[str, Any]:
    record = _stored(entry)
    if record:
        with suppress(OSError):
            os.utime(entry)
        return record
    partial = os.path.join(os.path.dirname(entry), ".partial-{}-{}".format(os.getpid(), os.urandom(16).hex()))
    try:
        record = {"format": FORMAT, "sources": _hipify(partial, files, sources, folders)}
        with open(os.path.join(partial, RECORD), "w", encoding="utf-8") as file:
            file.write(record_text(record))
        write_manifest(partial)
        if not _stored(entry):
            shutil.rmtree(entry, ignore_errors=True)
        try:
            os.rename(partial, entry)
        except OSError:
            if not os.path.isdir(entry):  # else another process was first, with the same result
                raise
    finally:
        shutil.rmtree(partial, ignore_errors=True)
    return record


def hipified(request: LoadRequest) -> LoadRequest:
    home = request.directory or _INLINE
    generated = {os.path.join(home, name): text for name, text in request.texts.items()}
    sources = dict({path: _text(path) for path in request.files}, **generated)
    folders = [folder for folder in request.include_paths if _is_user_folder(folder, request)]
    files = with_headers(sources, folders)
    stamp = install_stamp(os.path.join(request.torch_root, "version.py"))
    name = "hipify-" + key_of([request.torch_root, stamp, list(sources), files, folders])
    places = [os.path.join(store, ROOT, "jit", name) for store in stores(request)]
    entry = next(filter(_stored, places), None) or os.path.join(make_area(stores(request)[-1], "jit"), name)
    record = _translation(entry, files, list(sources), folders)
    paths = [os.path.join(entry, path) for path in record["sources"]]
    own = len(request.files)
    # Generated sources are passed as text again, so that editing one does not recompile the other.
    texts = {os.path.basename(path): _text(path) for path in paths[own:]}
    searched = [os.path.dirname(path) for path in paths[own:]] + [entry + "/tree" + path for path in folders]
    # For includes that with_headers cannot follow, such as `#include MACRO`.
    originals = sorted({shlex.quote("-idirafter" + os.path.dirname(path)) for path in request.files})
    return request._replace(
        files=paths[:own],
        texts=texts,
        include_paths=(searched if len(files) > len(sources) else []) + request.include_paths,
        cflags=request.cflags + originals,
    )
