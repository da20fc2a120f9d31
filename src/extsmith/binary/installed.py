"""The files of installed distributions, and where each came from."""

from __future__ import annotations

import csv
import os
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from packaging.utils import canonicalize_name

from extsmith.binary.formats import system_of
from extsmith.system.files import read_json

# In a project's folder, these hold build copies of its libraries, or third-party ones.
_SKIPPED_FOLDERS = re.compile(
    r"\..*|_?(sk)?build|dist|node_modules|site-packages|third[_-]?party|__pycache__"
)


def files_below(top: Path, *, in_project: bool = False) -> Iterator[Path]:
    for folder, children, names in os.walk(top):
        if in_project and "pyvenv.cfg" in names:
            children.clear()
        children[:] = sorted(
            name for name in children if not (in_project and _SKIPPED_FOLDERS.fullmatch(name))
        )
        yield from (Path(folder, name) for name in sorted(names))


def _lines(file: Path) -> list[str]:
    try:
        return file.read_text(encoding="utf-8-sig", errors="surrogateescape").splitlines()
    except OSError:
        return []


def _local_path(url: str) -> str | None:
    if not url.startswith("file:"):
        return None
    from urllib.request import url2pathname  # slow to import

    return url2pathname(urlsplit(url).path)


def project_folder(info: Path) -> Path | None:
    """The project folder of an editable install."""
    direct = read_json(info / "direct_url.json") or {}
    editable = isinstance(direct.get("dir_info"), dict) and direct["dir_info"].get("editable")
    path = _local_path(str(direct.get("url"))) if editable else None
    return Path(path, str(direct.get("subdirectory", ""))) if path else None


def top_level_names(info: Path) -> set[str]:
    listed = {re.split("[/,]", line)[0].partition(".")[0] for line in _lines(info / "RECORD")}
    return {*listed, *_lines(info / "top_level.txt")} - {""}


def _files_of(info: Path, hint: re.Pattern[str], is_wanted: Callable[[str], object]) -> list[Path]:
    """`info` is a .dist-info or .egg-info folder. Only the lines of RECORD that match `hint` are parsed."""
    site, project = info.parent, project_folder(info)
    if record := _lines(info / "RECORD"):
        rows = csv.reader(
            line.replace("\0", "") for line in record if hint.search(line) and len(line) < 10000
        )
        files = [site / row[0] for row in rows if row]
    elif listed := _lines(info / "installed-files.txt"):
        files = [Path(os.path.normpath(info / line)) for line in listed]
    else:
        names = [name for name in _lines(info / "top_level.txt") if name.isidentifier()]
        files = [file for name in names for file in (*files_below(site / name), *site.glob(f"{name}.*"))]
    files += files_below(project, in_project=True) if project else ()
    return [file for file in files if is_wanted(file.name)]


def libraries_of(info: Path) -> list[Path]:
    """For any system."""
    return _files_of(info, re.compile(r"\.(so|dll|pyd)", re.IGNORECASE), system_of)


def modules_of(info: Path) -> list[Path]:
    return _files_of(info, re.compile(r"\.py"), lambda name: name.endswith(".py"))


def is_wheel_url(url: str) -> bool:
    return re.split("[?#]", url)[0].endswith(".whl")


def _is_known_project(name: str) -> bool:
    from extsmith.knowledge.notes import included_notes  # slow, and only needed for wheel files
    from extsmith.knowledge.publishers import shipped_publishers

    published = (package for row in shipped_publishers() for package in row.packages)
    known = (*(note.name for note in included_notes().projects), *published)
    return canonicalize_name(name) in map(canonicalize_name, known)


def origin_of(name: str, version: str | None, direct: dict[str, Any] | None) -> tuple[str, ...]:
    """The arguments of `install` that install the same source again. `direct` is as in direct_url.json.

    Empty for a wheel file, unless the project is a known one: an index may have someone else's package of that name.
    """
    direct = direct or {}
    url, vcs, folder = str(direct.get("url", "")), direct.get("vcs_info"), direct.get("dir_info")
    inside = f"#subdirectory={direct['subdirectory']}" if direct.get("subdirectory") else ""
    if isinstance(vcs, dict):
        return (f"git+{url}@{vcs.get('commit_id')}{inside}",)
    if is_wheel_url(url) and not _is_known_project(name):
        return ()
    if not url or is_wheel_url(url):
        return (f"{name}=={version.partition('+')[0]}" if version else name,)
    location = url + inside if inside else _local_path(url) or url
    return ("-e", location) if isinstance(folder, dict) and folder.get("editable") else (location,)
