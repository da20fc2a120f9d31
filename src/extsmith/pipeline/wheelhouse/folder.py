"""Copies wheels to a folder with a build tag that names their torch, and writes a static index (PEP 503)."""

from __future__ import annotations

import os
import re
import shutil
from collections.abc import Collection
from contextlib import suppress
from html import escape
from pathlib import Path
from urllib.parse import quote

from packaging.utils import canonicalize_name

from extsmith.binary.built_for import build_tag, torch_flavour
from extsmith.binary.wheel import build_tag_of, copy_with_build_tag, read_wheel
from extsmith.fetch.sources import Source
from extsmith.model.errors import UsageError
from extsmith.pipeline.job import Job
from extsmith.pipeline.options import for_a_wheel, listed, options_in_force
from extsmith.pipeline.records import BuiltPackage
from extsmith.project.reader import read_project
from extsmith.report.progress import Progress
from extsmith.system.files import digest_of, file_digest, replacing
from extsmith.toolchain.archs import cpu_switch

_FULL_INDEX = "simple"
_GENERATOR_TAG = '<meta name="generator" content="extsmith">'
_FLAVOUR = re.compile(r"_(torch[\d.]+_[a-z\d.]+)")


def deliver(job: Job, built: BuiltPackage, output: Path) -> Path:
    """Copies a wheel to `output`. One that was not built here, or has no compiled code, keeps its name."""
    wheel, torch, source = built.wheel, job.torch, built.source
    if not (isinstance(source, Source) and built.unpacked.libraries and wheel.build_record and torch.version):
        with replacing(output / wheel.path.name) as partial:
            shutil.copyfile(wheel.path, partial)
        return output / wheel.path.name
    options = for_a_wheel(
        options_in_force(job.settings, built.config_settings, built.variables, built.supplied)
    )
    targets = built.unpacked.gpu_code.names
    record = wheel.build_record | {
        "gpu_code": targets,
        "cpu_only": bool(cpu_switch(job.settings)),
        "has_kernels": bool(targets or read_project(source.project, source.top).needs.gpu_code),
        "options": options,
        "reads": built.variables,
    }
    flavour = torch_flavour(torch.version, torch.cuda, torch.rocm)
    tag = build_tag(flavour, torch.cxx11_abi, targets, digest_of(options)[:8] if listed(options) else None)
    if own := build_tag_of(wheel.path.name):
        tag = own + tag.removeprefix("0")
    name, version, *rest = wheel.path.name.split("-")
    path = output / "-".join([name, version, tag, *rest[-3:]])
    copy_with_build_tag(wheel, tag, record, path)
    return path


def _is_generated(page: Path) -> bool:
    return page.is_file() and _GENERATOR_TAG in page.read_text(errors="replace")


def has_index(output: Path) -> bool:
    return _is_generated(output / _FULL_INDEX / "index.html")


def check_index_possible(output: Path) -> None:
    if (output / _FULL_INDEX).exists() and not has_index(output):
        raise UsageError(
            f"the index would replace {output / _FULL_INDEX}, which extsmith did not make",
            "Give another folder with -o",
        )


def _page(title: str, links: list[str]) -> str:
    head = '<meta charset="utf-8"><meta name="pypi:repository-version" content="1.0">'
    head += f"{_GENERATOR_TAG}<title>{escape(title)}</title>"
    return "\n".join(["<!DOCTYPE html>", f"<html><head>{head}</head><body>", *links, "</body></html>\n"])


def _write_page(page: Path, title: str, links: list[str]) -> bool:
    """Returns False if a file that extsmith did not write is there."""
    if os.path.lexists(page) and not _is_generated(page):
        return False
    with replacing(page) as partial:
        partial.write_text(_page(title, links), encoding="utf-8")
    return True


def _remove_page(page: Path) -> None:
    """Also removes its folder, if that is then empty."""
    if _is_generated(page):
        page.unlink()
        with suppress(OSError):
            page.parent.rmdir()


def _remove_projects(folder: Path, kept: Collection[str] = ()) -> None:
    for page in folder.glob("*/index.html"):
        if page.parent.name not in kept and not page.parent.is_symlink():
            _remove_page(page)


def _write_tree(folder: Path, links: dict[str, list[str]], progress: Progress) -> None:
    """Writes page by page, since the folder may hold other files too, such as a web server's settings."""
    projects = [f'<a href="{quote(name)}/">{escape(name)}</a><br>' for name in sorted(links)]
    _write_page(folder / "index.html", "Wheels", projects)
    for name, lines in links.items():
        page = folder / name / "index.html"
        if not _write_page(page, name, [line.replace('href="', 'href="../../', 1) for line in lines]):
            progress.warn(f"{page} was left as it is, since extsmith did not make it")
    _remove_projects(folder, links)


def update_index(output: Path, progress: Progress) -> tuple[Path, ...]:
    """Writes an index of every wheel, then one for each torch, since pip and uv cannot tell those apart."""
    progress.stage("writing the index")
    rows = []
    for file in sorted(output.glob("*.whl")):
        try:
            python = str(read_wheel(file).metadata["Requires-Python"] or "")
        except UsageError as error:
            progress.warn(f"left out of the index: {error}")
            continue
        limit = f' data-requires-python="{escape(python)}"' if python else ""
        link = f'<a href="{quote(file.name)}#sha256={file_digest(file)}"{limit}>{escape(file.name)}</a><br>'
        named = _FLAVOUR.search(build_tag_of(file.name))
        rows.append((canonicalize_name(file.name.partition("-")[0]), named[1] if named else None, link))
    folders = [_FULL_INDEX, *sorted({flavour for _, flavour, _ in rows if flavour})]
    for folder in folders:
        links: dict[str, list[str]] = {}
        for name, flavour, link in rows:
            if folder == _FULL_INDEX or flavour in (None, folder):
                links.setdefault(name, []).append(link)
        if (output / folder).exists() and not _is_generated(output / folder / "index.html"):
            progress.warn(f"{output / folder} was left as it is, since extsmith did not make it")
        else:
            _write_tree(output / folder, links, progress)
    for page in output.glob("torch*/index.html"):  # of a torch whose last wheel has been removed
        if (
            page.parent.name not in folders
            and _FLAVOUR.fullmatch(f"_{page.parent.name}")
            and _is_generated(page)
        ):
            _remove_projects(page.parent)
            _remove_page(page)
    # For --find-links, on a server that lists no folders.
    _write_page(output / "index.html", "Wheels", [link for _, _, link in rows])
    return tuple(output / folder for folder in folders)
