"""Plans the GPU targets of an nvcc command.

Each wanted GPU keeps the code that it would run with the project's own flags. A target is dropped only if no
wanted GPU would run it, and added only for a GPU that has no machine code.
"""

from __future__ import annotations

import os
import re
import sys
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

from extsmith.compile.flags import sources_of, take_option
from extsmith.compile.nvcc_options import effective_arguments
from extsmith.compile.targets import TargetPlan, named_in_the_shell
from extsmith.model.arch import Arch, ArchSource

_GENCODE = ("-gencode", "--generate-code")
_ARCH = ("-arch", "--gpu-architecture")
_CODE = ("-code", "--gpu-code")
_LTO = {"-dlto", "--dlink-time-opt", "-lto", "--lto"}
_EVERY_GPU = Arch(99, 0)


class NvccTarget(NamedTuple):
    virtual: Arch  # decides __CUDA_ARCH__, and which instructions the source may use
    kind: str  # "sm" for machine code, "compute" for PTX, or "lto"
    real: Arch

    @property
    def flag(self) -> str:
        return f"-gencode=arch=compute_{self.virtual.code},code={self.kind}_{self.real.code}"

    @property
    def suffix(self) -> str:
        return self.real.suffix or self.virtual.suffix

    def runs_on(self, gpu: Arch) -> bool:
        arch = replace(self.real, suffix=self.suffix)
        return arch.cubin_runs_on(gpu) if self.kind == "sm" else arch.ptx_runs_on(gpu)

    def __str__(self) -> str:
        origin = f" from compute_{self.virtual.code}" if self.virtual != self.real else ""
        return f"{self.kind}_{self.real.code}{origin}"


def _native(gpu: Arch, kind: str = "sm") -> NvccTarget:
    arch = replace(gpu, ptx=False)
    return NvccTarget(arch, kind, arch)


def native_targets(gpus: Iterable[Arch]) -> list[NvccTarget]:
    """As torch spells them."""
    return [_native(gpu, kind) for gpu in gpus for kind in ("sm", "compute")[: 1 + gpu.ptx]]


def _pairs(virtual_text: str, codes: str) -> list[NvccTarget]:
    virtual = Arch.parse(virtual_text) if virtual_text.startswith("compute_") else None
    found = [(kind, Arch.parse(number)) for kind, number in re.findall(r"(sm|compute|lto)_(\w+)", codes)]
    if not virtual or not found or not all(real for _, real in found):
        raise ValueError(virtual_text)
    return [NvccTarget(virtual, kind, real) for kind, real in found if real]


def _shorthand(value: str, known: list[Arch]) -> list[NvccTarget]:
    """What -arch stands for without -code."""
    if value in ("all", "all-major") and known:
        archs = sorted(arch for arch in known if value == "all" or not arch.minor or arch == min(known))
        return [*native_targets(archs), _native(Arch(archs[-1].major, 0), "compute")]
    kind, _, number = value.partition("_")
    if not (arch := Arch.parse(number)) or kind not in ("sm", "compute", "lto"):
        raise ValueError(value)
    if kind == "lto":
        return [_native(arch, kind)]
    return [_native(arch, kind), _native(arch, "compute"), _native(replace(arch, suffix=""), "compute")]


def _split(arguments: list[str]) -> tuple[list[str], list[str], str | None, list[str]]:
    """The other arguments, and the values of -gencode, of -arch (the last one counts) and of -code."""
    rest, pairs = take_option(arguments, _GENCODE)
    rest, virtuals = take_option(rest, _ARCH)
    rest, codes = take_option(rest, _CODE)
    return rest, pairs, virtuals[-1] if virtuals else None, codes


def targets_of(arguments: list[str], known: list[Arch]) -> list[NvccTarget]:
    """Without those of -arch=native. Raises ValueError for a spelling that is not understood."""
    _, pairs, virtual, codes = _split(arguments)
    targets = []
    for pair in pairs:
        found = re.search(r"arch=(\w+)", pair)
        targets += _pairs(found[1] if found else "", re.sub(r"arch=\w+", "", pair))
    if codes:
        targets += _pairs(virtual or "", ",".join(codes))
    elif virtual not in (None, "native"):
        targets += _shorthand(virtual or "", known)
    return list(dict.fromkeys(targets))


def _run_by(gpu: Arch, targets: list[NvccTarget]) -> list[NvccTarget]:
    """The driver takes the newest machine code that fits, or else the newest PTX. All variants of it are returned."""
    fitting = [target for target in targets if target.runs_on(gpu)]
    fitting = [target for target in fitting if target.kind == "sm"] or fitting
    newest = max((target.real.capability for target in fitting), default=None)
    return [target for target in fitting if target.real.capability == newest]


def _needed(usable: list[NvccTarget], gpus: list[Arch]) -> list[NvccTarget]:
    """+PTX also asks for every later GPU, and the suffix f for the later ones of a family."""
    needed = {target for gpu in gpus for target in _run_by(gpu, usable)}
    for gpu in (gpu for gpu in gpus if gpu.ptx or gpu.suffix == "f"):
        later = (target for target in usable if target.real.capability >= gpu.capability)
        needed.update(target for target in later if gpu.ptx or target.real.major == gpu.major)
        if gpu.ptx:
            needed.update(_run_by(gpu, [target for target in usable if target.runs_on(_EVERY_GPU)]))
    compiled = {target.virtual.capability for target in needed}  # their PTX costs next to nothing
    needed.update(t for t in usable if t.kind == "compute" and t.virtual.capability in compiled)
    # Only making machine code shows whether PTX is valid.
    unchecked = {t.virtual for t in needed} - {t.virtual for t in needed if t.kind == "sm"}
    return [target for target in usable if target in needed or target.virtual in unchecked]


def _additions(gpu: Arch, usable: list[NvccTarget], source: ArchSource) -> dict[NvccTarget, list[NvccTarget]]:
    """Each with the project's targets that it replaces."""
    running, native = _run_by(gpu, usable), _native(gpu)
    machine_code = [target for target in usable if target.kind == "sm"] or usable
    is_for_certain_chips = bool(usable) and all(target.suffix for target in machine_code)
    is_too_old = bool(usable) and all(gpu.capability < target.real.capability for target in usable)
    added: dict[NvccTarget, list[NvccTarget]] = {}
    if not running:
        if is_for_certain_chips or (is_too_old and source == "default"):
            return {}
        added[native] = []
    elif gpu.suffix and source == "option" and not any(target.suffix for target in running):
        added[native] = [t for t in running if t.kind == "sm" and t.real.capability == gpu.capability]
    elif all(target.kind == "compute" for target in running):
        # What the driver would make of the PTX at every start, if it is new enough to read it.
        virtual = max(running, key=lambda target: (target.suffix == "a", target.suffix)).virtual
        added[NvccTarget(virtual, "sm", Arch(gpu.major, gpu.minor, virtual.suffix))] = []
    if native in added and any(target.kind == "lto" for target in usable):
        added[_native(gpu, "lto")] = []
    has_ptx = any(t.kind != "sm" and t.runs_on(gpu) and (gpu.suffix or not t.suffix) for t in usable)
    if gpu.ptx and not has_ptx and not is_for_certain_chips:
        added[_native(gpu, "compute")] = []
    return added


def _gpus_here(source: ArchSource) -> list[Arch]:
    """Only --arch says that this machine's own GPUs do not matter."""
    if source in ("option", "jit"):
        return []
    from extsmith.probe.gpus import probe_driver  # most commands are planned without it

    if sys.flags.no_site:  # the shim starts without the installed packages, and this needs NVML's
        __import__("site").main()
    return sorted({gpu.arch for gpu in probe_driver().gpus if gpu.arch})


def _also_wanted(source: ArchSource) -> list[Arch]:
    """GPUs for which nothing is added, but whose code stays."""
    lists = f"{named_in_the_shell('TORCH_CUDA_ARCH_LIST')} {os.environ.get('CUDAARCHS', '')}"
    words = re.findall(r"\d[\d.]+[af]?(?:\+PTX)?", lists)
    return [*filter(None, map(Arch.parse, words)), *_gpus_here(source)]


def _is_device_linked(arguments: list[str]) -> bool:
    """Then all of a program's commands must name the same targets, and this one cannot see the others."""
    relocatable = take_option(arguments, ("-rdc", "--relocatable-device-code"))[1][-1:] == ["true"]
    return relocatable or not {"-dc", "--device-c", "-dlink", "--device-link", *_LTO}.isdisjoint(arguments)


def _lto_plan(plan: TargetPlan[NvccTarget], arguments: list[str], oldest: Arch) -> TargetPlan[NvccTarget]:
    """When it compiles, -dlto takes a single -arch and no -gencode. The result links for later GPUs too."""
    single = [*_split(arguments)[0], f"-arch=sm_{oldest.code}"]
    return TargetPlan(
        tool="nvcc",
        arguments_for=lambda targets: single if targets else arguments,
        asked=plan.unknown,
        unknown=plan.unknown,
        kept=[],
        added={_native(oldest, "lto"): []},
    )


def _last_resort(plan: TargetPlan[NvccTarget], wanted: list[Arch]) -> list[NvccTarget]:
    """The GPUs' own architectures, for source that needs more than the project asks for. Suffixes stay."""
    running = {gpu: _run_by(gpu, plan.first) for gpu in wanted}
    older = [
        gpu
        for gpu, targets in running.items()
        if targets and all(t.virtual.capability < gpu.capability and not t.suffix for t in targets)
    ]
    if not plan.first:
        return native_targets(wanted)
    chosen = (t for gpu in wanted for t in (native_targets([gpu]) if gpu in older else running[gpu]))
    return list(dict.fromkeys(chosen)) if older else []


def plan_for(
    arguments: list[str], wanted: list[Arch], known: list[Arch], source: ArchSource
) -> TargetPlan[NvccTarget] | None:
    """None if the command is to stay as it is. `known` is what this nvcc can compile for."""
    effective, links_only = effective_arguments(arguments), not sources_of(arguments)
    rest, _, virtual, _ = _split(arguments)
    try:
        asked = targets_of(effective, known)
        # Those of options files and of nvcc's variables cannot be taken off the command line.
        elsewhere = targets_of(effective_arguments(rest), known)
    except ValueError:
        return None
    is_native = _split(effective)[2] == "native"
    if not wanted or (is_native and virtual != "native"):
        return None
    means_the_wanted = is_native or source == "jit"
    if means_the_wanted:
        asked = list(dict.fromkeys([*asked, *native_targets([*wanted, *_gpus_here(source)])]))

    def arguments_for(targets: list[NvccTarget]) -> list[str]:
        if not means_the_wanted and set(asked) <= set(targets):
            return [*arguments, *(target.flag for target in targets if target not in asked)]
        return [*rest, *(target.flag for target in targets if target not in elsewhere)]

    capabilities = {arch.capability for arch in known}
    unknown = [t for t in asked if known and not {t.virtual.capability, t.real.capability} <= capabilities]
    usable = [target for target in asked if target not in unknown]
    kept = _needed(usable, wanted)
    if elsewhere or links_only or source == "default" or _is_device_linked(effective):
        kept = usable
    elif kept != usable:
        kept = _needed(usable, [*wanted, *_also_wanted(source)])
    added: dict[NvccTarget, list[NvccTarget]] = {}
    if asked or source in ("option", "variable"):  # else nvcc's default runs on every GPU, as after pip
        for gpu in wanted:
            added |= _additions(gpu, usable, source)
    if elsewhere:
        added = {target: replaced for target, replaced in added.items() if not replaced}
    plan = TargetPlan(
        tool="nvcc",
        arguments_for=arguments_for,
        asked=asked,
        asked_as="-arch=native" if is_native and source != "machine" else None,
        unknown=unknown,
        kept=kept,
        added=added,
    )
    if not links_only and not _LTO.isdisjoint(effective):
        needs_an_arch = means_the_wanted or (added and not usable)
        return _lto_plan(plan, arguments, min(wanted)) if needs_an_arch else None
    return plan if elsewhere else replace(plan, last_resort=_last_resort(plan, wanted))
