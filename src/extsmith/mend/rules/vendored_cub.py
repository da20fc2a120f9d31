"""An old copy of CUB in the tree, which clashes with the toolkit's Thrust or uses what CUDA has removed.

The include path is the build script's business, so the copy's headers are made to hand over to the
toolkit's. They keep their text for older toolkits.
"""

from __future__ import annotations

import posixpath
import re
from collections.abc import Iterator

from extsmith.mend.cxx.predefined import fixed_macros
from extsmith.mend.cxx.tree import CxxProject
from extsmith.mend.cxx.unit import CxxFile, Include
from extsmith.mend.draft import Why

_MARK = "// The toolkit's own CUB takes the place of this copy."
_BRINGS_THRUST = re.compile(r"(thrust|torch|ATen|c10|THC)/")
_RENAMES_CUB = ("CUB_NS_PREFIX", "CUB_WRAPPED_NAMESPACE", "THRUST_IGNORE_CUB_VERSION_CHECK")
_WITHOUT_TEXTURE_REFERENCES = 101400
_CCCL_3 = 300000
_HANDOVER = """{mark}
#if __CUDACC_VER_MAJOR__ >= {major}
#if __has_include_next(<{header}>)
#include_next <{header}>
#else
#include <cub/cub.cuh>
#endif
#else"""


def _version(tree: CxxProject, folder: str) -> int:
    """0 for a copy from before CUB had a version header."""
    document = tree.draft.document(f"{folder}/version.cuh")
    found = document and re.search(r"#define CUB_VERSION (\d+)", document.text)
    return int(found[1]) if found else 0


def _has_thrust(tree: CxxProject, folder: str) -> bool:
    """A whole CCCL agrees with itself."""
    around = posixpath.dirname(posixpath.dirname(folder))
    return any(
        name.startswith(around) and f"/{name}".endswith("/thrust/version.h") for name in tree.files.all
    )


def _uses_of(tree: CxxProject, folder: str) -> Iterator[tuple[CxxFile, Include]]:
    pairs = ((unit, include) for unit in tree.units for include in unit.includes)
    return (pair for pair in pairs if (tree.resolve(*pair) or "").startswith(f"{folder}/"))


def _clashes(tree: CxxProject, folder: str) -> bool:
    version = _version(tree, folder)
    if version >= (fixed_macros(tree.target).get("CUB_VERSION") or 0) or _has_thrust(tree, folder):
        return False
    for unit, include in _uses_of(tree, folder):
        has_textures = include.path.endswith("cub.cuh") and version < _WITHOUT_TEXTURE_REFERENCES
        if has_textures and tree.target.reaches("cuda", "12.0"):
            return True
        with_thrust = any(map(_BRINGS_THRUST.match, tree.outside_headers(tree.visible(unit))))
        if with_thrust and not any(tree.defines(unit, name) for name in _RENAMES_CUB):
            return True
    return False


def retire_vendored_cub(tree: CxxProject) -> None:
    for umbrella in (name for name in tree.files.all if f"/{name}".endswith("/cub/cub.cuh")):
        folder, top = posixpath.dirname(umbrella), tree.draft.document(umbrella)
        if not top or _MARK in top.text:
            continue
        if not tree.target.cuda or not tree.may_have_error(r"(?i)\bcub\b") or not _clashes(tree, folder):
            if _version(tree, folder) < _CCCL_3 and any(_uses_of(tree, folder)):
                tree.vendored_in_use |= {"cub", "CUB", *["thrust"] * _has_thrust(tree, folder)}
            continue
        top.note(
            0, Why("vendored-cub", "cub/cub.cuh", "this old CUB clashes with the toolkit's, which is used")
        )
        for name in tree.files.all:
            if (
                name.startswith(f"{folder}/")
                and name.endswith(".cuh")
                and (document := tree.draft.document(name))
            ):
                header = "cub" + name.removeprefix(folder)
                document.insert_lines(
                    0, _HANDOVER.format(mark=_MARK, major=tree.target.cuda[0], header=header), None
                )
                document.insert(
                    len(document.text), "#endif\n" if document.text.endswith("\n") else "\n#endif\n", None
                )
