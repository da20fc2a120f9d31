"""Reads and writes which torch a wheel was built for: in extsmith's build record, or in the wheel's name."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import urlsplit

from extsmith.knowledge.versions import torch_wheels
from extsmith.model.version import Version, dotted, find_version

BUILD_RECORD = "extsmith-build.json"
INSTALL_RECORD = "extsmith-install.json"

_DOTTED_TORCH = re.compile(r"(?:torch\.?|pt)(\d\.\d{1,2}(?:\.\d{1,2})?)")  # cu12torch2.4, torch.2.11
_COMPACT_TORCH = re.compile(r"(?<![a-z])pt(\d)(\d{1,2})(?![\d.])")  # pt24cu121, pt113cpu
_TORCH_DIGITS = re.compile(r"torch([12])(\d{1,3})(?!\d|\.\d)")  # torch2120cu132, torch24
_NGC_RELEASE = re.compile(r"torch(\d\d\.\d\d)(?!\d)")  # cu12torch25.06cxx11abiTRUE
_CUDA = re.compile(r"cu\.?(1\d|[89])(?:\.?(\d))?(?!\d)")  # cu12, cu128, cu12.8, cu.12.8
_LABELLED_FOLDERS = re.compile(r"/((?:cu\d+|cpu)/torch\d\.[\d.]+)/[^/]+$")  # mmcv/dist/cu121/torch2.4.0/
_MAX_TARGETS_LENGTH = 100  # a file name has 255 bytes


@dataclass(frozen=True, kw_only=True)
class BuiltFor:
    torch: Version | None = None
    variant: str | None = None  # of that torch: "cpu", "cuda" or "rocm"
    cuda: Version | None = None
    cxx11_abi: bool | None = None
    ngc_release: str | None = None  # of NVIDIA's PyTorch image, which stands in place of torch's version
    serves_later: bool = False  # whether it says that it uses torch's stable ABI


def _torch_version(text: str, cuda: Version | None) -> Version | None:
    if with_dots := _DOTTED_TORCH.search(text):
        return find_version(with_dots[1])
    if not (compact := _COMPACT_TORCH.search(text) or _TORCH_DIGITS.search(text)):
        return None
    major, rest = int(compact[1]), compact[2]
    # torch210 is 2.1.0 to one publisher and 2.10 to another. The two were never built for the same CUDA.
    as_minor = torch_wheels((major, int(rest)))
    if compact.re is _COMPACT_TORCH or len(rest) == 1 or (as_minor and cuda in as_minor.cudas):
        return major, int(rest)
    return major, int(rest[:-1]), int(rest[-1])


def parse_build_tag(text: str) -> BuiltFor:
    """`text` is a local version or a build tag."""
    text = text.lower()
    named_cuda, ngc = _CUDA.search(text), _NGC_RELEASE.search(text)
    cuda = tuple(int(part) for part in named_cuda.groups() if part) if named_cuda else None
    abi = re.search(r"cxx11abi(true|false|1|0)", text)
    return BuiltFor(
        torch=_torch_version(text, cuda),
        variant="cuda" if cuda else next((word for word in ("rocm", "cpu") if word in text), None),
        cuda=cuda,
        cxx11_abi=abi[1] in ("true", "1") if abi else None,
        ngc_release=ngc[1] if ngc else None,
        serves_later="andhigher" in text,
    )


def parse_wheel_name(name: str, url: str = "") -> BuiltFor:
    """From a wheel's local version and build tag, or else from the folders in its URL."""
    parts = name.split("-")
    local = parts[1].partition("+")[2] if len(parts) > 1 else ""
    named = parse_build_tag("_".join([local, *parts[2:-3]]))
    folders = _LABELLED_FOLDERS.search(urlsplit(url).path)
    return parse_build_tag(folders[1]) if folders and not named.torch else named


def parse_build_record(record: Mapping[str, Any]) -> BuiltFor:
    torch, cuda, abi = str(record.get("torch")), record.get("torch_cuda"), record.get("cxx11_abi")
    return BuiltFor(
        torch=find_version(torch),
        variant="cuda" if cuda else "rocm" if "rocm" in torch or record.get("torch_rocm") else "cpu",
        cuda=find_version(str(cuda)),
        cxx11_abi=abi if isinstance(abi, bool) else None,
    )


def torch_flavour(torch: Version, cuda: Version | None, rocm: Version | None) -> str:
    """Such as torch2.4.1_cu121."""
    gpu = (
        f"cu{cuda[0]}{''.join(map(str, cuda[1:2]))}" if cuda else f"rocm{dotted(rocm[:2])}" if rocm else "cpu"
    )
    return f"torch{dotted(torch)}_{gpu}"


def build_tag(flavour: str, cxx11_abi: bool | None, targets: Iterable[str], options: str | None) -> str:
    """A wheel's build tag, which must start with a digit. Installers keep it out of the version."""
    names = [name.replace("sm_", "sm").replace("compute_", "ptx").partition(":")[0] for name in targets]
    listed = "_".join(dict.fromkeys(name.replace("-", ".") for name in names))
    if len(listed) > _MAX_TARGETS_LENGTH:
        listed = listed[:_MAX_TARGETS_LENGTH].rpartition("_")[0] + "_etc"
    abi = None if cxx11_abi is None else f"cxx11abi{int(cxx11_abi)}"
    return "_".join(filter(None, ("0", flavour, abi, listed, options and f"opt{options}")))
