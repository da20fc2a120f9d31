"""Headers and names that this torch, CUDA or ROCm lacks."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Literal

from extsmith.diagnose.finding import Finding
from extsmith.diagnose.source.context import CheckContext
from extsmith.knowledge import api, hip, versions
from extsmith.model.cause import Fix
from extsmith.model.check_result import Problem
from extsmith.model.source_scan import BuildConfig, Use
from extsmith.model.version import Version, below, dotted


def lifetime_of(use: Use) -> api.Lifetime | None:
    if use.library == "torch":
        return api.torch_header(use.name) if use.kind == "header" else api.torch_name(use.name)
    if use.library == "cuda":
        return api.cuda_header(use.name) if use.kind == "header" else api.cuda_name(use.name)
    return None


def is_absent(lifetime: api.Lifetime, release: Version) -> bool:
    """A name that is absent at one end of the index is assumed to be absent beyond that end too."""
    (first, in_first), (last, in_last) = lifetime.history[0], lifetime.history[-1]
    beyond = (release[:2] < first and not in_first) or (release[:2] > last and not in_last)
    return beyond or lifetime.present_in(release) is False


def _version_finding(
    library: Literal["torch", "cuda"], name: str, lifetime: api.Lifetime, release: Version
) -> Finding:
    label = "CUDA" if library == "cuda" else library
    this = f"this is {label} {dotted(release)}"
    earlier = [version for version, present in lifetime.history if present and below(version, release)]
    if earlier:
        gone = next(version for version, _ in lifetime.history if version > earlier[-1])
        return Finding(
            f"{library}-too-new",
            f"{name} was removed in {label} {dotted(gone)}; {this}",
            at_most={library: earlier[-1]},
        )
    first = next(version for version, present in lifetime.history if present)
    return Finding(
        f"{library}-too-old",
        f"{name} was added in {label} {dotted(first)}; {this}",
        at_least={library: first},
    )


def _is_between_releases(config: BuildConfig, lifetime: api.Lifetime) -> bool:
    """A nightly or a vendor's build may have a name from the previous or the next release."""
    torch = config.torch
    is_release = (torch.full_version or "").partition("+")[0].replace(
        ".", ""
    ).isdigit() or not torch.full_version
    releases = [release for release, _ in lifetime.history]
    at = (
        releases.index(torch.version[:2])
        if torch.version and torch.version[:2] in releases
        else len(releases)
    )
    return not is_release and any(present for _, present in lifetime.history[max(0, at - 1) : at + 2])


def _of_torch(context: CheckContext, use: Use) -> Problem | None:
    config, lifetime = context.config, lifetime_of(use)
    release = config.torch.version or ()
    has_header = context.source_scan.torch_headers.get(use.name)
    is_for_gpus = use.kind == "header" and bool((lifetime and lifetime.cuda_only) or "/cuda/" in use.name)
    if lifetime and not has_header and is_absent(lifetime, release):
        sure = use.sure and (has_header is False or not _is_between_releases(config, lifetime))
        return context.problem(
            use.name, _version_finding("torch", use.name, lifetime, release), use.places, sure=sure
        )
    if (
        is_for_gpus
        and config.torch.variant == "cpu"
        and config.torch.root
        and not context.source_scan.torch_has_cuda_headers
    ):
        finding = Finding("torch-without-gpu-support", f"{use.name} is for CUDA, and {config.torch} is not")
        return context.problem(use.name, finding, use.places, sure=False) if use.sure else None
    if (
        use.kind == "header"
        and not lifetime
        and not has_header
        and not config.rocm
        and "hip" not in use.name.lower()
    ):
        code = "torch-too-new" if use.name.startswith("TH") else "torch-too-old"
        summary = f"{use.name} is not in {config.torch}, nor in any release that extsmith knows"
        recipe = context.source_scan.recipe
        is_open = (
            recipe.writes_more
            or bool(context.source_scan.empty_submodules)
            or any(unit.more_dirs for unit in recipe.units)
        )
        return context.problem(
            use.name,
            Finding(code, summary),
            use.places,
            sure=use.sure and has_header is False and not is_open,
        )
    return None


def _of_cuda(context: CheckContext, use: Use) -> Problem | None:
    cuda, lifetime = context.config.cuda, lifetime_of(use)
    if not cuda or not lifetime or not is_absent(lifetime, cuda):
        return None
    finding = _version_finding("cuda", use.name, lifetime, cuda)
    # torch takes any toolkit of its own major version.
    others = [
        toolkit.version
        for toolkit in versions.cuda_releases()
        if toolkit.version[0] == cuda[0] and not is_absent(lifetime, toolkit.version)
    ]
    handling = (
        f"takes CUDA {dotted(others[-1 if finding.at_most else 0])} or another that has it"
        if others
        else None
    )
    is_installed = use.name in context.source_scan.installed
    return context.problem(
        use.name, finding, use.places, sure=use.sure and not is_installed, handling=handling
    )


def _of_rocm(context: CheckContext, use: Use) -> Problem | None:
    feature = hip.without_hip_form(use.kind, use.name)
    if not feature:
        return None
    summary = f"{use.name} has no HIP form" + (f": {feature.what}" if feature.what != use.name else "")
    fixes = [Fix(f"port it to {feature.instead}, or use the project's ROCm fork")] if feature.instead else []
    finding = Finding("rocm-source-unsupported", summary)
    return context.problem(use.name, finding, use.places, sure=use.sure and feature.certain, fixes=fixes)


def problems(context: CheckContext) -> Iterator[Problem | None]:
    for use in context.source_scan.uses:
        if use.library == "torch":
            yield _of_torch(context, use)
        elif context.config.rocm:
            yield _of_rocm(context, use)
        elif use.library == "cuda":
            yield _of_cuda(context, use)
