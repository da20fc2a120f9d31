"""The verdict on one wheel, library or package."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from extsmith.binary.facts import Binary, Subject
from extsmith.diagnose.binary import loading, platforms
from extsmith.diagnose.binary.advice import BinaryFixes, meets_pin, some
from extsmith.diagnose.binary.gpus import Target, gpu_problems, gpus_of
from extsmith.model.arch import Arch
from extsmith.model.cause import Cause, Fix
from extsmith.model.environment import Environment, Torch
from extsmith.model.version import dotted


@dataclass(frozen=True, kw_only=True)
class BinaryVerdict:
    subject: Subject
    loads: bool
    runs: bool | None  # on the GPUs asked about. None if there are none, or it has no GPU code
    targets: tuple[Target, ...] = ()
    causes: tuple[Cause, ...] = ()
    doubts: tuple[Cause, ...] = ()  # it loads, but was made for something else
    warnings: tuple[Cause, ...] = ()  # about parts that may never be used
    notes: tuple[str, ...] = ()
    unused: tuple[str, ...] = ()  # the libraries that do not load, and that the package does without

    @property
    def fits(self) -> bool:
        return not self.causes and not self.doubts


@dataclass(frozen=True)
class Inspection:
    machine: Environment
    verdicts: tuple[BinaryVerdict, ...]
    torch_lacks: tuple[str, ...] = ()  # libraries that torch itself needs and would not find


def _family(binary: Binary) -> str:
    return re.sub(r"\d+", "#", binary.name)


def _is_optional(binary: Binary, loaded: Sequence[Binary]) -> bool:
    """Packages ship one library for each FFmpeg or CUDA, and others for a feature that may be absent."""
    assert binary.loading
    if not loaded:
        return False
    kinds = {loading.library_kind(each.name) for each in binary.loading.libraries}
    lacks_extras = bool(kinds) and kinds <= {"other", "driver"} and not binary.loading.symbols
    has_working_twin = any(_family(each) == _family(binary) for each in loaded)
    is_numbered_variant = has_working_twin and re.search(r"(cu|cuda|rocm|torch|pt)_?\d\d", binary.name)
    return bool(is_numbered_variant or (binary.guarded and (lacks_extras or has_working_twin)))


def _load_problems(advice: BinaryFixes, binaries: Sequence[Binary]) -> list[Cause]:
    results = [each.loading for each in binaries if each.loading]
    causes = [
        *loading.missing_libraries(advice, [one for each in results for one in each.libraries]),
        *loading.old_libraries(advice, [one for each in results for one in each.versions]),
        *loading.missing_symbols(advice, [one for each in results for one in each.symbols], binaries),
    ]
    return sorted(
        causes, key=lambda cause: not cause.code.startswith("torch-")
    )  # a rebuild for torch cures the rest


def _damage(advice: BinaryFixes, binaries: Sequence[Binary]) -> Iterator[Cause]:
    own = [bad for bad in advice.subject.bad_files if not bad.foreign]
    others = [bad for each in binaries if each.loading for bad in each.loading.bad_files]
    for bad in list(dict.fromkeys(own or others))[:3]:
        yield Cause(
            "bad-input", f"{bad.name} {bad.problem}", fixes=(advice.rebuild("fetch or build it again"),)
        )


def _of_torch_itself(cause: Cause) -> Cause:
    if cause.code in ("runtime-library-too-old", "shared-library-not-found"):
        return cause
    hidden = Fix("if another copy of NVIDIA's libraries hides its own", ("unset LD_LIBRARY_PATH LD_PRELOAD",))
    summary = "torch's libraries do not fit together"
    return replace(cause, code="torch-install-damaged", summary=summary, fixes=(hidden, *cause.fixes))


def _doubts(advice: BinaryFixes, binaries: Sequence[Binary], torch: Torch) -> Iterator[Cause]:
    subject, label = advice.subject, advice.subject.label
    fixes = (advice.rebuild("build it for this torch"), *advice.its_torch())
    cpp = [each for each in binaries if each.torch_api == "C++"]
    abis = {each.cxx11_abi for each in cpp} - {None} or {label.cxx11_abi} - {None}
    risk = "It loads, but may crash or give wrong results"
    if cpp and label.torch and torch.version and label.torch[:2] != torch.version[:2]:
        summary = f"it is built for torch {dotted(label.torch)}, and this is {torch.full_version}. {risk}"
        yield Cause("torch-abi-mismatch", summary, "medium", fixes=fixes)
    elif subject.uses_torch and not meets_pin(torch, subject.torch_pin):
        summary = f"it asks for torch{subject.torch_pin}, and this is {torch.full_version}"
        yield Cause("requirement-conflict", summary, "medium", fixes=fixes)
    elif cpp and torch.cxx11_abi is not None and abis == {not torch.cxx11_abi}:
        summary = (
            f"it is built with _GLIBCXX_USE_CXX11_ABI={int(not torch.cxx11_abi)}, unlike {torch}. {risk}"
        )
        yield Cause("torch-abi-mismatch", summary, "medium", fixes=fixes)
    users = [each for each in binaries if each.torch_api]
    has_kernels = any(each.library.gpu_code.files for each in users)
    cudas = [each.cuda for each in users if each.cuda] or ([label.cuda] if label.cuda and has_kernels else [])
    rocms = [each.rocm for each in users if each.rocm]
    for name, built, own in (("CUDA", cudas, torch.cuda), ("ROCm", rocms, torch.rocm)):
        if built and not own:
            summary = f"it is built for {name} and {torch} is not, so its GPU code cannot be used"
            yield Cause("torch-without-gpu-support", summary, "medium", fixes=fixes)
        elif built and own and built[0][0] != own[0]:
            summary = f"it is built for {name} {dotted(built[0])}, and {torch} for {dotted(own[:2])}. {risk}"
            yield Cause(
                "cuda-torch-mismatch" if name == "CUDA" else "rocm-toolkit-problem",
                summary,
                "medium",
                fixes=fixes,
            )


def _notes(advice: BinaryFixes, binaries: Sequence[Binary], targets: Sequence[Target]) -> Iterator[str]:
    codes = [each.library.gpu_code for each in binaries if each.library.gpu_code]
    torch = advice.machine.torch
    if first := [name for each in binaries if each.loading for name in each.loading.taken_as_loaded]:
        yield f"this takes it that the package itself loads {some(first)} first"
    if codes and not targets:
        yield "there is no GPU here to check its GPU code against; name one with --arch"
    for gpu in (target for target in targets if isinstance(target, Arch)):
        if any(
            code.runs_on(gpu) and not any(arch.cubin_runs_on(gpu) for arch in code.cubins) for code in codes
        ):
            yield f"for sm_{gpu.code} it has only PTX, which the driver compiles at first use"
    if binaries and not codes and targets and torch and torch.variant != "cpu" and advice.subject.uses_torch:
        yield "it holds no GPU code"


def judge(
    subject: Subject, machine: Environment, targets: Sequence[Target] = (), python_option: str | None = None
) -> BinaryVerdict:
    """`targets` are the GPUs that it is to run on, by default the machine's."""
    advice, targets = BinaryFixes(subject, machine, python_option), tuple(targets or gpus_of(machine))
    if foreign := tuple(platforms.foreign(advice)):
        return BinaryVerdict(subject=subject, loads=False, runs=None, targets=targets, causes=foreign)
    tops = [each for each in subject.binaries if each.loading]
    loaded = [each for each in tops if each.loading and each.loading.ok]
    unused = [each for each in tops if each not in loaded and _is_optional(each, loaded)]
    used = [each for each in subject.binaries if each not in unused and each.processor == machine.processor]
    wrong_python = list(platforms.wrong_python(advice))
    stoppers = [*wrong_python, *_damage(advice, used)]
    stoppers += [
        cause
        for cause in _load_problems(advice, used)
        if not (wrong_python and cause.code == "python-version-unsupported")
    ]
    if subject.is_torch:
        stoppers = [_of_torch_itself(cause) for cause in stoppers]
    # A bundled library, such as NVIDIA's own, covers every GPU and says nothing of the package's kernels.
    own = [each for each in used if each.loading or each.torch_api]
    on_gpu = list(gpu_problems(advice, own if any(each.library.gpu_code for each in own) else used, targets))
    blocking = [cause for cause in on_gpu if cause.confidence == "high"]
    warnings = [cause for cause in on_gpu if cause not in blocking]
    for cause in () if stoppers else _load_problems(advice, unused):
        parts = some(each.name for each in unused)
        summary = f"the package seems to do without {parts}, which will not load: {cause.summary}"
        warnings.append(Cause(cause.code, summary, "low", fixes=cause.fixes))
    judged = targets and any(each.library.gpu_code for each in used)
    return BinaryVerdict(
        subject=subject,
        loads=not stoppers,
        runs=False if blocking else (not stoppers) if judged else None,
        targets=targets,
        causes=(*stoppers, *blocking),
        doubts=tuple(_doubts(advice, used, machine.torch)) if machine.torch and not stoppers else (),
        warnings=tuple(warnings),
        notes=() if stoppers or blocking else tuple(_notes(advice, used, targets)),
        unused=tuple(each.name for each in unused),
    )
