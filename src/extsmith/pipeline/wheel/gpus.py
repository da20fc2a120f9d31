"""Decides which GPUs a build script sees: the real ones, unless the user or the script needs others."""

from __future__ import annotations

import re
import shutil
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from extsmith.compile.archs import native_targets
from extsmith.model.cause import Remedy
from extsmith.model.toolchain import Toolchain
from extsmith.pipeline.job import Job
from extsmith.toolchain import gpu_variables
from extsmith.toolchain.archs import cpu_switch
from extsmith.toolchain.gpu_variables import Capability, describe, list_for_torch, list_variable
from extsmith.toolchain.wrappers import Wrappers

_GPU_COMPILERS = ("nvcc", "hipcc")
_LOOKED_FOR_A_GPU = re.compile(
    r"TORCH_CUDA_ARCH_LIST|PYTORCH_ROCM_ARCH|nvidia-smi|no NVIDIA driver|No (CUDA|HIP) GPUs|Unknown CUDA Architecture"
)
_CMAKE_LACKS_TARGETS = re.compile(r"""CUDA_ARCHITECTURES\s+(is\s+(set\s+to\s+["']native|empty)|must\s+be)""")
_TORCH_ADVICE = re.compile(r"(?m)^.*(is not set, all archs|If this is not desired, please set).*")
_GPU_WORDS = r"(nvcc|hipcc|cuda|\.cu\b)"
_ERROR_WORDS = r"(error|fatal|failed|undefined|not found|cannot find)"
_GPU_ERROR = re.compile(rf"^(?=.*{_GPU_WORDS})(?=.*{_ERROR_WORDS})", re.IGNORECASE | re.MULTILINE)


def _has_gpu_tools(job: Job) -> bool:
    return bool(
        job.machine.gpus or job.machine.toolkits or job.machine.hips or job.settings.environ.get("FORCE_CUDA")
    )


@dataclass(frozen=True)
class GpuView:
    job: Job
    wrappers: Wrappers | None
    state: Path
    supplied: Mapping[str, str]  # variables that were added after a failed try
    is_changed: bool = False  # set once the script has failed, or declared no kernels, with the real GPUs

    @property
    def _toolchain(self) -> Toolchain | None:
        """None unless the build is for GPUs."""
        return self.wrappers.toolchain if self.wrappers and self.wrappers.gpu_home else None

    @property
    def _kernels_marker(self) -> Path:
        return self.state / "declares-kernels"

    @property
    def is_hidden(self) -> bool:
        is_wanted = self.is_changed or cpu_switch(self.job.settings) or self.supplied.get("FORCE_CUDA") == "0"
        return bool(self.wrappers and not self._toolchain and is_wanted)

    @property
    def _is_forced(self) -> bool:
        toolchain, job = self._toolchain, self.job
        if not toolchain:
            return False
        is_asked = job.settings.arch_demanded and gpu_variables.is_for_other_gpus(toolchain, job.machine)
        return is_asked or self.is_changed or "FORCE_CUDA" in self.supplied

    @property
    def _simulated(self) -> list[Capability]:
        """This machine's GPUs come first, since most scripts look only at the first."""
        toolchain, machine = self._toolchain, self.job.machine
        if not toolchain or not self._is_forced:
            return []
        here = gpu_variables.usable_gpus(toolchain, machine)
        if here and not (
            self.job.settings.arch_demanded and gpu_variables.is_for_other_gpus(toolchain, machine)
        ):
            return []
        return sorted(gpu_variables.wanted_gpus(toolchain), key=lambda gpu: gpu not in here)

    def after_configuring(self, failure: str | None) -> GpuView | None:
        """Another view, if the script needs one. `failure` is its output, if it failed."""
        if self._toolchain:
            needs_another = not self._is_forced and (failure is not None or not self._kernels_marker.exists())
        else:
            may_hide = self.wrappers and not self.is_hidden and _has_gpu_tools(self.job)
            needs_another = bool(may_hide and re.search(_GPU_WORDS, failure or "", re.IGNORECASE))
        return replace(self, is_changed=True) if needs_another else None

    @property
    def _overridden(self) -> str | None:
        """The variable with the user's list of targets, if --arch names others."""
        toolchain = self._toolchain
        users_list = self.job.settings.environ.get(list_variable(toolchain)) if toolchain else None
        if not toolchain or not users_list or not self.job.settings.arch_demanded:
            return None
        return None if gpu_variables.names_the_targets(users_list, toolchain) else list_variable(toolchain)

    @property
    def _needs_arch_list(self) -> bool:
        toolchain = self._toolchain
        return bool(
            toolchain and (self._overridden or not self.job.settings.environ.get(list_variable(toolchain)))
        )

    @property
    def _variables(self) -> dict[str, str]:
        toolchain = self._toolchain
        if self.is_hidden:
            amd_variables = {"HIP_VISIBLE_DEVICES": ""} if self.job.torch.variant == "rocm" else {}
            return {"CUDA_VISIBLE_DEVICES": "", "FORCE_CUDA": "0"} | amd_variables
        if not toolchain:
            return {}
        variables = {}
        if self._is_forced and "FORCE_CUDA" not in self.job.settings.environ:
            variables["FORCE_CUDA"] = "1"
        # A simulated GPU cannot report 9.0a. For ROCm, torch has no other way to learn of GPUs that are not here.
        for_amd = toolchain.gfx and gpu_variables.is_for_other_gpus(toolchain, self.job.machine)
        if self._needs_arch_list and (for_amd or gpu_variables.has_features(toolchain)):
            variables[list_variable(toolchain)] = list_for_torch(toolchain, self.job.torch)
        return variables

    def applied_to(self, variables: dict[str, str]) -> dict[str, str]:
        return {
            name: value for name, value in variables.items() if name != self._overridden
        } | self._variables

    @property
    def hook_settings(self) -> dict[str, object]:
        """For guest/gpus.py."""
        toolchain, listed = self._toolchain, None
        is_set = gpu_variables.CUDA_LIST in (*self._variables, *self.supplied)
        if toolchain and toolchain.archs and self._simulated and self._needs_arch_list and not is_set:
            listed = list_for_torch(toolchain, self.job.torch)
        return {
            "hidden": self.is_hidden,
            "simulated": self._simulated,
            "list_for_other_programs": listed,
            "nvcc_flags": [target.flag for target in native_targets(toolchain.archs)] if toolchain else [],
            "kernels_mark": self._kernels_marker,
        }

    def report(self) -> None:
        note, toolchain = self.job.progress.note, self._toolchain
        if self.is_hidden and not cpu_switch(self.job.settings):
            note("hiding GPUs and their compilers from the build, which failed while it could see them")
        if not toolchain:
            return
        if self._overridden:
            note(f"not using {self._overridden}, since --arch names other GPUs")
        if self._variables:
            note(describe(self._variables, toolchain))
        if self._simulated:
            names = (str(gpu[2]) if gpu[2:] else f"{gpu[0]}.{gpu[1]}" for gpu in self._simulated)
            note(f"telling the build script that this machine's GPUs are {', '.join(names)}")


def gpu_remedy(job: Job, wrappers: Wrappers | None, log: Path | None) -> Remedy | None:
    """For a script that looks for GPUs, or for nvcc, only once it is building."""
    text = _TORCH_ADVICE.sub("", log.read_text(errors="replace")) if log else ""
    if not wrappers or cpu_switch(job.settings):
        return None
    if not wrappers.gpu_home:
        return (
            Remedy(variables=(("FORCE_CUDA", "0"),))
            if _has_gpu_tools(job) and _GPU_ERROR.search(text)
            else None
        )
    toolchain = wrappers.toolchain
    if toolchain.archs and _CMAKE_LACKS_TARGETS.search(text):
        return Remedy(variables=(("CUDAARCHS", gpu_variables.list_for_cmake(toolchain)),))
    is_refused = toolchain.arch_source == "option" and not job.settings.arch_demanded
    if not _LOOKED_FOR_A_GPU.search(text) or not (
        is_refused or gpu_variables.is_for_other_gpus(toolchain, job.machine)
    ):
        return None
    listed = (list_variable(toolchain), list_for_torch(toolchain, job.torch))
    return Remedy(variables=(("FORCE_CUDA", "1"), *([] if toolchain.arch_source == "variable" else [listed])))


def without_gpu_compilers(path: list[str], folder: Path) -> list[str]:
    """Some projects build for CUDA whenever nvcc is on PATH, and then fail with a torch that has none."""
    entries = []
    for number, entry in enumerate(path):
        if any(shutil.which(name, path=entry) for name in _GPU_COMPILERS):
            mirror = folder / f"path-{number}"
            mirror.mkdir()
            for program in Path(entry).absolute().iterdir():
                if program.name not in _GPU_COMPILERS:
                    (mirror / program.name).symlink_to(program)
            entry = str(mirror)
        entries.append(entry)
    return entries
