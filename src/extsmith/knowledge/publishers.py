"""The publishers of ready-made wheels: their rows, their addresses for a given torch, and what they cover."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from urllib.parse import urlsplit

from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from extsmith.knowledge.fields import (
    list_of,
    matching,
    one_of,
    parsed_by,
    read_fields,
    read_flag,
    read_name,
    read_text,
)
from extsmith.knowledge.files import table
from extsmith.model.addresses import public_address
from extsmith.model.environment import Environment, Torch
from extsmith.model.publishers import Publisher
from extsmith.model.version import Version, dotted

SETTING_WORDS = ("makers", "all", "none")
_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_PLACEHOLDERS = (
    *("version", "python", "python_digits", "platform", "compute", "cuda_major", "abi"),
    *("torch", "torch_full", "torch_digits", "torch_or_ngc"),
)


def _url(value: object) -> str:
    url = read_text(value).strip()
    if not re.fullmatch(r"https?://[^\s/]+\S*", url) or urlsplit(url).port == 0:
        raise ValueError(f"{public_address(url)!r} is not an http or https address")
    if re.search("[{}]", _PLACEHOLDER.sub("", url)):
        raise ValueError(f"{public_address(url)!r} has a brace that is not closed")
    for name in set(_PLACEHOLDER.findall(url)).difference(_PLACEHOLDERS):
        raise ValueError(f"there is no placeholder {{{name}}}; there are {', '.join(_PLACEHOLDERS)}")
    return url


_FIELDS = {
    "name": read_name,
    "packages": list_of(lambda value: canonicalize_name(read_name(value))),
    "kind": one_of(("index", "links", "template", "page")),
    "urls": list_of(_url),
    "third_party": read_flag,
    **dict.fromkeys(("torch", "python"), parsed_by(SpecifierSet, 'a range such as ">=2.6,<2.11"')),
    "compute": list_of(matching(r"cpu|cu\d{2,3}|rocm[\d.]*", 'a build of torch such as "cpu" or "cu128"')),
    "platforms": list_of(matching(r"(linux|win|macosx)_\w+", 'a platform such as "linux_x86_64"')),
    "source": read_text,
}


def read_publisher(value: object) -> Publisher:
    """Raises ValueError. Users write these rows too."""
    fields = read_fields(value, _FIELDS, "name")
    name = fields["name"] = fields["name"].lower()
    if name in SETTING_WORDS:
        raise ValueError("that is a value of --publishers, so it cannot be a publisher's name")
    if missing := [key for key in ("packages", "kind", "urls") if not fields.get(key)]:
        raise ValueError(f"it has no {' and no '.join(missing)}")
    if fields["kind"] == "template" and not all(
        urlsplit(url).path.endswith(".whl") for url in fields["urls"]
    ):
        raise ValueError("the urls of a template must end in .whl")
    return Publisher(**fields)


@cache
def shipped_publishers() -> tuple[Publisher, ...]:
    return tuple(map(read_publisher, table("publishers")["publisher"]))


def compute_of(torch: Torch) -> str | None:
    """As PyTorch's indexes name its builds: cu128, rocm7.1, cpu."""
    if torch.cuda:
        return "cu" + "".join(map(str, torch.cuda[:2]))
    return f"rocm{dotted(torch.rocm[:2])}" if torch.rocm else "cpu" if torch.variant == "cpu" else None


def ngc_release(torch: Torch) -> str | None:
    """The release of NVIDIA's PyTorch image that this torch is from: 25.06 for 2.8.0a0+5228986c39.nv25.06."""
    found = re.search(r"\.nv(\d\d)\.(\d\d?)\b", torch.full_version or "")
    return f"{found[1]}.{found[2]:0>2}" if found else None


def _platform(machine: Environment) -> str | None:
    if not machine.system or not machine.processor:
        return None
    if machine.system == "linux":
        return f"linux_{machine.processor}"
    processor = {"aarch64": "arm64"}.get(machine.processor, machine.processor)
    return (
        f"win_{processor.replace('x86_64', 'amd64')}"
        if machine.system == "windows"
        else f"macosx_{processor}"
    )


def addresses(row: Publisher, package: str, machine: Environment, versions: Iterable[str]) -> list[str]:
    """The pages or wheels to ask for. A URL is left out if this machine has no value for a placeholder in it."""
    torch, python = machine.torch or Torch(), "".join(map(str, (machine.python.version or ())[:2]))
    release = torch.version or ()
    values = {
        "python": python and f"cp{python}",
        "python_digits": python,
        "platform": _platform(machine),
        "compute": compute_of(torch),
        "cuda_major": dotted((torch.cuda or ())[:1]),
        "abi": None if torch.cxx11_abi is None else str(torch.cxx11_abi).upper(),
        "torch": dotted(release[:2]),
        "torch_full": dotted(release[:3]),
        "torch_digits": "".join(map(str, release[:3])),
        "torch_or_ngc": ngc_release(torch) or dotted(release[:2]),
    }
    urls = []
    for version in (*versions, None):
        known = {name: value for name, value in {**values, "version": version}.items() if value}
        urls += [url.format_map(known) for url in row.urls if set(_PLACEHOLDER.findall(url)) <= known.keys()]
    if row.kind == "index":
        urls = [f"{url.rstrip('/')}/{canonicalize_name(package)}/" for url in urls]
    return list(dict.fromkeys(urls))


def is_worth_asking(row: Publisher, machine: Environment) -> bool:
    """Publishers add versions all the time, so only the platform and the kind of GPU rule one out."""
    kinds = tuple(compute.rstrip("0123456789.") for compute in row.compute)
    return _covers(replace(row, torch="", python="", compute=kinds), machine)


def _is_in(version: Version | None, specifier: str) -> bool:
    return not version or SpecifierSet(specifier).contains(dotted(version[:2]))


def _covers(row: Publisher, machine: Environment) -> bool:
    torch, platform = machine.torch or Torch(), _platform(machine)
    compute = compute_of(torch)
    systems = {name.partition("_")[0] for name in row.platforms}
    system = {"windows": "win", "macos": "macosx"}.get(machine.system or "", machine.system)
    return (
        _is_in(torch.version, row.torch)
        and _is_in(machine.python.version, row.python)
        and (not row.compute or not compute or compute.startswith(row.compute))
        and (
            not row.platforms or (platform in row.platforms if platform else not system or system in systems)
        )
    )


def publishers_covering(
    package: str, machine: Environment, rows: Iterable[Publisher] | None = None
) -> list[Publisher]:
    """The publishers that probably have a wheel, judged from their rows with no network. Makers come first.

    `machine` may describe any system, as a log does. A value that it lacks rules no publisher out.
    """
    rows = shipped_publishers() if rows is None else rows
    covering = (row for row in rows if canonicalize_name(package) in row.packages and _covers(row, machine))
    return sorted(covering, key=lambda row: row.third_party)
