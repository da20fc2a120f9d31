"""Ranks candidate wheels by their names, and rejects those that are not worth downloading."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import replace

from extsmith.binary.facts import DRIVER_LIBRARIES, Binary, Subject
from extsmith.binary.fatbin import GpuCode
from extsmith.binary.labels import Label, label_of_file
from extsmith.model.arch import Arch
from extsmith.model.cause import Cause
from extsmith.model.environment import Torch
from extsmith.model.version import dotted


def label_objection(label: Label, torch: Torch) -> Cause | None:
    if label.torch and torch.version and label.torch[:2] != torch.version[:2]:
        return Cause(
            "torch-abi-mismatch", f"it is for torch {dotted(label.torch)}, and this is {torch.full_version}"
        )
    if label.torch and label.cuda and torch.cuda and label.cuda[0] != torch.cuda[0]:
        return Cause(
            "torch-abi-mismatch", f"it is for CUDA {dotted(label.cuda)}, and {torch} for {dotted(torch.cuda)}"
        )
    if label.torch and None not in (label.cxx11_abi, torch.cxx11_abi) and label.cxx11_abi != torch.cxx11_abi:
        return Cause("torch-abi-mismatch", f"it is for the other C++ ABI than {torch}")
    return None


def closeness(file_name: str, torch: Torch) -> tuple[bool, ...]:
    """A sort key. The best wheel is named for exactly this torch, and was built with default options."""
    label = label_of_file(file_name)
    return (
        bool(label_objection(label, torch)),
        label.variant not in (None, torch.variant),
        label.torch is None,
        label.torch != torch.version,
        label.cuda != (torch.cuda and torch.cuda[:2]),
        "_opt" in file_name.partition("-")[2],
    )


def lacking_archs(code: GpuCode, asked: Iterable[Arch]) -> list[str]:
    """The requested architectures whose special instructions (9.0a) or PTX (+PTX) the code lacks."""
    lacking = []
    for arch in asked if code.files else ():
        plain = Arch(*arch.capability)
        has_own = not arch.suffix or replace(arch, ptx=False) in code.cubins | code.ptx
        if not has_own or (arch.ptx and not any(ptx.ptx_runs_on(plain) for ptx in code.ptx)):
            lacking.append(str(arch))
    return lacking


def with_driver_assumed(subject: Subject) -> Subject:
    """Treats the libraries of NVIDIA's driver as present."""

    def assumed(binary: Binary) -> Binary:
        if not binary.loading:
            return binary
        others = tuple(
            missing for missing in binary.loading.libraries if missing.name not in DRIVER_LIBRARIES
        )
        return replace(binary, loading=replace(binary.loading, libraries=others))

    return replace(subject, binaries=tuple(map(assumed, subject.binaries)))
