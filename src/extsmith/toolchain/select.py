"""Selects a working toolchain: chooses, downloads and tests it, and says what differs from a plain build."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property

from extsmith.diagnose.machine import incompatibilities
from extsmith.model.cause import Fix
from extsmith.model.environment import Environment, Program, Torch
from extsmith.model.errors import BlockedError
from extsmith.model.needs import Needs
from extsmith.model.toolchain import Toolchain
from extsmith.model.version import dotted
from extsmith.probe.discover import MANAGED
from extsmith.probe.modules import Module, probe_modules
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.settings import Settings
from extsmith.toolchain.choose import NAMING_VARIABLES, Chooser
from extsmith.toolchain.cuda_libraries import libraries_wanted
from extsmith.toolchain.gfx import hip_notes, wanted_gfx
from extsmith.toolchain.modules import module_fix
from extsmith.toolchain.msvc_choice import MsvcChooser
from extsmith.toolchain.msvc_tools import EXPERIMENTAL, MsvcTools
from extsmith.toolchain.provision import NotOfferedError, Provisioner
from extsmith.toolchain.redist import MirrorUnreachableError, releases, runfile_fix
from extsmith.toolchain.smoke_test import HIP_STEP, Fault, smoke_test
from extsmith.toolchain.vcvars import VcvarsError
from extsmith.toolchain.wrapper_writer import make_wrappers
from extsmith.toolchain.wrappers import Wrappers

_MAX_FAILED_TESTS = 4


def require_torch(machine: Environment) -> Torch:
    if machine.torch:
        return machine.torch
    raise BlockedError(
        "torch-missing-in-build",
        f"{machine.python.executable} has no torch to build against",
        Fix("Install torch there first, or name another environment with --python"),
    )


def only_programs(machine: Environment, keep: Callable[[Program], bool]) -> Environment:
    return replace(
        machine,
        compilers=tuple(filter(keep, machine.compilers)),
        toolkits=tuple(filter(keep, machine.toolkits)),
        tools=tuple(filter(keep, machine.tools)),
    )


def chooser_for(machine: Environment, needs: Needs, settings: Settings) -> Chooser:
    folders = machine.torch.cuda_include_dirs if machine.torch else ()
    has_headers = any((folder / "cusparse.h").exists() for folder in folders)
    libraries = libraries_wanted(needs, machine.torch) if needs.cuda_toolkit else ()
    kind = MsvcChooser if machine.system == "windows" else Chooser
    return kind(machine, needs, settings.managed_tools, has_headers, wanted_gfx(machine, settings), libraries)


def differences_from_plain_build(chooser: Chooser, toolchain: Toolchain, settings: Settings) -> list[str]:
    """How this differs from a plain build, with the reasons. With --strict, overriding a variable is an error."""
    lines = []
    for program, cause in chooser.skipped_tools(toolchain):
        named = program.origin in NAMING_VARIABLES
        what = f"{program} at {program.path}" if program.version else str(program.path)
        if named and settings.strict:
            fix = Fix(f"Unset {program.origin}, or leave --strict out to let extsmith choose")
            raise BlockedError(cause.code, f"{program.origin} names {what}, but {cause.summary}", fix)
        lines.append(f"not using {f'{program.origin}, which names ' if named else ''}{what}: {cause.summary}")
    toolkit, machine = toolchain.toolkit, chooser.machine
    if (
        toolkit
        and toolkit.origin not in (None, MANAGED)
        and toolkit.missing_headers
        and chooser.torch_has_cuda_headers
    ):
        lines.append(
            f"{toolkit} has no {toolkit.missing_headers[0]}; using the headers of torch's NVIDIA packages"
        )
    cuda = machine.torch.cuda if machine.torch else None
    if toolkit and not toolkit.path and cuda and cuda[:2] < releases()[0]:
        lines.append(f"NVIDIA has no archives of torch's own CUDA {dotted(cuda)}; a later 11.x works too")
    if toolchain.hip:
        lines += hip_notes(toolchain.hip, machine)
    if toolchain.targets and not chooser.needs.archs and not chooser.gfx:
        archs = ", ".join(map(str, toolchain.targets))
        lines.append(f"no GPU is visible and no --arch was given, so building for {archs}")
    if toolchain.static_libstdcxx:
        loaded = dotted(machine.runtime.glibcxx or ())
        lines.append(
            f"linking libstdc++ statically: the one Python loads (GLIBCXX {loaded}) is older than the compiler's"
        )
    return lines


class Selector:
    def __init__(self, machine: Environment, settings: Settings, cache: Cache, progress: Progress) -> None:
        self.machine = machine
        self.settings = settings
        self.cache = cache
        self.progress = progress
        self.provisioner = Provisioner(machine, settings, cache, progress)

    def preview(self, needs: Needs) -> Toolchain:
        """What `select` would try first. Nothing is downloaded or written."""
        chooser = chooser_for(self.machine, needs, self.settings)
        with self._suggesting_modules(chooser):
            toolchain = self._ranked(chooser)[0]
            self._announce(chooser, toolchain)
            absent = self.provisioner.absent(toolchain.downloads)
            self.provisioner.check_possible(absent)
        possible = (download for download in absent if not self.provisioner.is_blocked_offline(download))
        return replace(toolchain, downloads=tuple(possible))

    def select(self, needs: Needs, source_standard: int | None = None) -> Wrappers:
        return self._select(needs, source_standard, with_test=True)

    def select_untested(self, needs: Needs) -> Wrappers:
        """What `select` returns if its first choice passes the test. Call that before compiling."""
        return self._select(needs, None, with_test=False)

    def _select(self, needs: Needs, source_standard: int | None, *, with_test: bool) -> Wrappers:
        while True:
            chooser = chooser_for(self.machine, needs, self.settings)
            with self._suggesting_modules(chooser):
                if wrappers := self._first_that_works(chooser, source_standard, with_test=with_test):
                    return wrappers

    def _forget(self, damaged: list[Program]) -> None:
        """Removes them from the machine, so that the next choice downloads them again."""
        for program in damaged:
            self.progress.note(f"the downloaded {program} is damaged or gone")
        paths = {program.path for program in damaged}
        self.machine = only_programs(self.machine, lambda program: program.path not in paths)

    def _ranked(self, chooser: Chooser) -> list[Toolchain]:
        """Offline, a toolchain that is already downloaded comes before a better one that is not."""
        return sorted(chooser.ranked(), key=lambda plan: bool(self.provisioner.unavailable(plan.downloads)))

    def _first_that_works(
        self, chooser: Chooser, source_standard: int | None, *, with_test: bool
    ) -> Wrappers | None:
        """None if the choice has to be made again."""
        faults: dict[object, str] = {}
        not_offered: list[str] = []
        hip_faults: list[tuple[Program, Fault]] = []
        ranked, unreachable = self._ranked(chooser), None
        for planned in ranked:
            if len(faults) == _MAX_FAILED_TESTS:
                break
            if any(hip == planned.hip and hip_faults.count((hip, why)) > 1 for hip, why in hip_faults):
                continue  # the same failure with two host compilers, so a third will not help
            if damaged := self.provisioner.damaged(planned):
                self._forget(damaged)
                return None
            if not faults and not not_offered:
                self._announce(chooser, planned)
            try:
                toolchain = self.provisioner.provide(planned)
            except NotOfferedError as error:
                not_offered.append(str(error))
                continue
            except MirrorUnreachableError as error:  # an installed nvcc may work with another gcc
                unreachable = error
                continue
            programs = (toolchain.compiler, toolchain.c_compiler, toolchain.gpu_compiler)
            paths = tuple(program and program.path for program in programs)
            if paths in faults or incompatibilities.check_compiler(
                toolchain.compiler, toolchain.toolkit, self.machine, chooser.needs
            ):
                continue
            wrappers = self._set_up(toolchain, source_standard)
            fault = wrappers if isinstance(wrappers, Fault) else None
            if with_test and isinstance(wrappers, Wrappers):
                fault = smoke_test(wrappers, self.machine, self.cache)
            if not fault:
                assert isinstance(wrappers, Wrappers)
                self._announce(chooser, toolchain)  # each line is shown once
                other = f", with {toolchain.c_compiler} as CC" if toolchain.c_compiler else ""
                self.progress.note(f"using {toolchain}{other}")
                return wrappers
            faults[paths] = f"{toolchain}: {fault}"
            hip_faults += [(toolchain.hip, fault)] if toolchain.hip else []
            if self.settings.strict and any(tool.origin in NAMING_VARIABLES for tool in toolchain.programs):
                break
            self.progress.note(f"not using {faults[paths]}")
        if unreachable:
            raise unreachable
        evidence = (*faults.values(), *dict.fromkeys(not_offered))
        torch, has_toolkit = self.machine.torch, any(plan.toolkit and plan.toolkit.path for plan in ranked)
        if not faults and torch and torch.cuda and chooser.needs.cuda_toolkit and not has_toolkit:
            summary = (
                f"{torch} needs a CUDA {torch.cuda[0]} toolkit; none here fits, and none could be downloaded"
            )
            raise BlockedError(
                "cuda-toolkit-missing", summary, runfile_fix(dotted(torch.cuda)), evidence=evidence[:6]
            )
        hipcc_failed = any(why.step == HIP_STEP for _, why in hip_faults)
        code = "rocm-toolkit-problem" if hipcc_failed else "compiler-missing"
        raise BlockedError(
            code,
            "every compatible toolchain failed its test or could not be downloaded",
            *chooser.repair_fixes(),
            evidence=evidence[:6],
        )

    def _set_up(self, toolchain: Toolchain, source_standard: int | None) -> Wrappers | Fault:
        if toolchain.compiler.name != "msvc":
            return make_wrappers(toolchain, self.machine, self.cache, self.settings, source_standard)
        self.progress.warn(EXPERIMENTAL)
        try:
            return MsvcTools.of(toolchain, require_torch(self.machine), self.cache, source_standard)
        except VcvarsError as error:
            return Fault("run its vcvarsall.bat", str(error))

    @cached_property
    def _modules(self) -> list[Module]:
        return [] if self.settings.managed_tools else probe_modules()

    @contextmanager
    def _suggesting_modules(self, chooser: Chooser) -> Iterator[None]:
        """Puts a `module load` first among the fixes, where one would help."""
        try:
            yield
        except BlockedError as error:
            if fix := module_fix(chooser, self._modules):
                first = error.causes[0]
                error.causes = (replace(first, fixes=(fix, *first.fixes)), *error.causes[1:])
            raise

    def _announce(self, chooser: Chooser, toolchain: Toolchain) -> None:
        for line in differences_from_plain_build(chooser, toolchain, self.settings):
            self.progress.note(line)
        if self.provisioner.absent(toolchain.downloads) and (
            fix := module_fix(chooser, self._modules, toolchain)
        ):
            self.progress.note(f"{fix.summary}. To use that and download less: {' && '.join(fix.commands)}")
