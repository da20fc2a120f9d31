"""An old copy of CUB in the tree, which clashes with the toolkit's Thrust or uses what CUDA has removed.

The build script controls the include path, so the copy's headers are changed to include the
toolkit's. They keep their text for older toolkits.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from extsmith.cxx.lexer import ScanItem
from extsmith.cxx.predefined import cccl_version
from extsmith.mend.cxx.file import CxxFile
from extsmith.mend.cxx.project import CxxProject
from extsmith.mend.draft import TOO_NEW, Why

_MARK = "// The toolkit's own CUB takes the place of this copy."
_BRINGS_THRUST = re.compile(r"(thrust|torch|ATen|c10|THC)/")
_RENAMES_CUB = ("CUB_NS_PREFIX", "CUB_WRAPPED_NAMESPACE", "THRUST_IGNORE_CUB_VERSION_CHECK")
_WITHOUT_TEXTURE_REFERENCES = 101400
_TEXTURES = "iterator/tex_ref"  # cub.cuh includes this iterator, and CUDA 12 cannot compile it
_CCCL_3 = 300000
_FORWARDING = """{mark}
#if __CUDACC_VER_MAJOR__ >= {major}
#if __has_include_next(<{header}>)
#include_next <{header}>
#else
#include <cub/cub.cuh>
#endif
#else"""


def _version(project: CxxProject, folder: str) -> int:
    """0 for a copy from before CUB had a version header."""
    document = project.draft.document(f"{folder}/version.cuh")
    found = document and re.search(r"#define CUB_VERSION (\d+)", document.text)
    return int(found[1]) if found else 0


def _has_thrust(project: CxxProject, folder: str) -> bool:
    """A complete copy of CCCL has a Thrust that matches its CUB."""
    around = posixpath.dirname(posixpath.dirname(folder))
    return any(
        name.startswith(around) and f"/{name}".endswith("/thrust/version.h") for name in project.listing.all
    )


def _uses_of(project: CxxProject, folder: str) -> Iterator[tuple[CxxFile, ScanItem]]:
    pairs = ((file, include) for file in project.files for include in file.includes)
    return (pair for pair in pairs if (project.resolve(*pair) or "").startswith(f"{folder}/"))


def _clashes(project: CxxProject, folder: str) -> bool:
    version = _version(project, folder)
    if version >= (cccl_version(project.target.cuda or ()) or 0) or _has_thrust(project, folder):
        return False
    has_textures = version < _WITHOUT_TEXTURE_REFERENCES and any(
        name.startswith(f"{folder}/{_TEXTURES}") for name in project.listing.all
    )
    for file, include in _uses_of(project, folder):
        if has_textures and include.subject.endswith("cub.cuh") and project.target.reaches("cuda", "12.0"):
            return True
        with_thrust = any(map(_BRINGS_THRUST.match, project.outside_headers(project.visible(file))))
        if with_thrust and not any(project.defines(file, name) for name in _RENAMES_CUB):
            return True
    return False


def retire_vendored_cub(project: CxxProject) -> None:
    for umbrella in (name for name in project.listing.all if f"/{name}".endswith("/cub/cub.cuh")):
        folder, top = posixpath.dirname(umbrella), project.draft.document(umbrella)
        if not top or _MARK in top.text:
            continue
        if (
            not project.target.cuda
            or not project.may_have_error(r"(?i)\bcub\b")
            or not _clashes(project, folder)
        ):
            if _version(project, folder) < _CCCL_3 and any(_uses_of(project, folder)):
                project.vendored_in_use |= {"cub", "CUB", *["thrust"] * _has_thrust(project, folder)}
            continue
        top.note(
            0,
            Why(
                "vendored-cub",
                "cub/cub.cuh",
                "this old CUB clashes with the toolkit's, which is used",
                TOO_NEW["cuda"],
            ),
        )
        for name in project.listing.all:
            if (
                name.startswith(f"{folder}/")
                and name.endswith(".cuh")
                and (document := project.draft.document(name))
            ):
                header = "cub" + name.removeprefix(folder)
                document.insert_lines(
                    0, _FORWARDING.format(mark=_MARK, major=project.target.cuda[0], header=header), None
                )
                document.insert(
                    len(document.text), "#endif\n" if document.text.endswith("\n") else "\n#endif\n", None
                )
