"""Gets exactly the tools that a lock describes."""

from __future__ import annotations

import re
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from extsmith.model.cause import Fix
from extsmith.model.environment import Compiler, Environment, Program, Toolkit
from extsmith.model.errors import BlockedError, UsageError
from extsmith.model.needs import Needs
from extsmith.model.toolchain import Download, Toolchain
from extsmith.model.version import dotted, find_version
from extsmith.pipeline.lockfile.file import LockedDownload, Tool, Tools, cannot_repeat, not_valid
from extsmith.pipeline.lockfile.identity import archives_in, file_of
from extsmith.probe.discover import READY_FILE
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.files import digest_of, file_digest
from extsmith.system.settings import Settings, load_settings
from extsmith.toolchain.provision import NotOfferedError, Provisioner
from extsmith.toolchain.select import Selector
from extsmith.toolchain.wrappers import Wrappers

if TYPE_CHECKING:
    from rattler import RepoDataRecord

_P = TypeVar("_P", bound=Program)
_PART_OF = {"nvcc": "cuda"}


class _ExactProvisioner(Provisioner):
    """Fetches each archive by its name and hash, from this machine's mirror. Nothing is solved."""

    parts: tuple[LockedDownload, ...] = ()

    def locked(self, download: Download) -> LockedDownload | None:
        return next(
            (
                each
                for each in self.parts
                if (each.part, each.specs[:1]) == (download.part, download.specs[:1])
            ),
            None,
        )

    def _name(self, download: Download) -> str:
        if not (part := self.locked(download)):
            return super()._name(download)
        stem = "-".join(filter(None, (part.part, part.version)))
        same = (
            entry.name
            for entry in self.cache.entries("tools")
            if entry.name.startswith(f"{stem}-")
            and (entry / READY_FILE).exists()
            and archives_in(entry) == part.archives
        )
        return next(same, f"{stem}-{digest_of(part.archives)[:8]}")

    def fetch(self, downloads: tuple[Download, ...]) -> dict[str, Path]:
        for download in downloads:
            # Headers that the first machine had of its own may have to be fetched here.
            if download.part in ("gcc", "cuda") and not self.locked(download):
                raise NotOfferedError(f"the lock has no {download.label}")
        prefixes = super().fetch(downloads)
        for download in (each for each in downloads if each.part in prefixes):
            part = self.locked(download)
            for archive in set(part.archives) - set(archives_in(prefixes[download.part])) if part else ():
                summary = (
                    f"the download of {download.label} did not bring {archive.file} with the locked hash"
                )
                raise BlockedError("lock-mismatch", summary, Fix("Check the mirror that it came from"))
        return prefixes

    def _solve(self, download: Download) -> list[RepoDataRecord]:
        if not (part := self.locked(download)):
            return super()._solve(download)
        from rattler import BuildString, PackageRecord, RepoDataRecord

        channel, records = self._conda._channel.base_url.rstrip("/"), []
        for archive in part.archives:
            named = re.fullmatch(r"(.+)-(\w+(?:[.+!]\w+)*)-([^-]+?)(\.conda|\.tar\.bz2)", archive.file)
            if not named or not archive.subdir:
                raise NotOfferedError(f"{archive.file} is not a package of conda-forge")
            record = PackageRecord(
                named[1],
                named[2],
                BuildString.new_unchecked(named[3]),
                0,
                archive.subdir,
                sha256=bytes.fromhex(archive.sha256),
            )
            records.append(
                RepoDataRecord(record, archive.file, f"{channel}/{archive.subdir}/{archive.file}", channel)
            )
        return records

    def _offer(self, download: Download, records: list[RepoDataRecord]) -> str:
        if not self.locked(download):
            return super()._offer(download, records)
        return f"download {download.label}: the {len(records)} packages that the lock names, from conda-forge"


def settings_for(tools: Tools, settings: Settings, lock: Path) -> Settings:
    """The locked architectures in the place of this machine's."""
    try:
        locked = load_settings({"arch": ",".join(tools.archs) or "native"})
    except UsageError as error:
        raise not_valid(lock, str(error).removeprefix("--arch: ")) from None
    wanted = "code for " + ", ".join(tools.archs) if tools.archs else "no GPU code"
    # --arch says nothing of a package with no GPU code, which may be one of several.
    if tools.archs and settings.arch_demanded and (settings.arch, settings.gfx) != (locked.arch, locked.gfx):
        raise cannot_repeat(
            lock, f"it builds {wanted}, which is not what --arch asks for", Fix("Leave --arch out")
        )
    if settings.cpu_only and tools.gpu_compiler:
        raise cannot_repeat(
            lock, f"it builds {wanted}, and --cpu-only was given", Fix("Leave --cpu-only out")
        )
    return replace(
        settings,
        arch=locked.arch,
        gfx=locked.gfx,
        arch_demanded=bool(tools.archs),
        cpu_only=not tools.gpu_compiler,
        managed_tools=False,
    )


class Repeater(Selector):
    """Chooses on a machine that seems to have the locked tools and no others."""

    def __init__(
        self,
        machine: Environment,
        settings: Settings,
        cache: Cache,
        progress: Progress,
        tools: Tools,
        lock: Path,
    ) -> None:
        super().__init__(machine, settings, cache, progress)
        self.provisioner = self._exact = _ExactProvisioner(machine, settings, cache, progress)
        self._exact.parts, self._modules = tools.downloads, []
        self._whole, self._tools, self._lock = machine, tools, lock

    def _own(self, tool: Tool, programs: tuple[_P, ...], *, makes_code: bool = True) -> _P | None:
        """This machine's copy of a tool that the first machine had of its own."""
        working = [each for each in programs if each.name == tool.name and each.path and not each.problem]
        alike = [each for each in working if dotted(each.version or ()) == tool.version]
        if same := next((each for each in alike if file_digest(file_of(each)) == tool.sha256), None):
            return same
        if self.settings.strict or (makes_code and not alike):
            seen = tuple(f"{each} at {each.path}" for each in working[:6])
            lacks = "another build of it, which --strict refuses" if alike else "none"
            variable = {"nvcc": "CUDA_HOME", "hipcc": "ROCM_HOME"}.get(
                tool.name, "CXX" if makes_code else "PATH"
            )
            why = f"it was made with the first machine's own {tool}, and this one has {lacks}"
            raise cannot_repeat(
                self._lock, why, Fix(f"Install that {tool}, and name it in {variable}"), evidence=seen
            )
        if makes_code:
            self.progress.warn(
                f"{alike[0].path} is {tool}, but not the very build that {self._lock.name} recorded"
            )
        elif not alike:
            self.progress.note(f"there is no {tool} here, so another version runs the build's steps")
        return next(iter(alike or working), None)

    def _planned(self) -> Toolchain:
        tools, whole, gpu = self._tools, self._whole, self._tools.gpu_compiler
        compiler: Compiler | None = Compiler(
            name=tools.compiler.name, version=find_version(tools.compiler.version)
        )
        compiler = self._own(tools.compiler, whole.compilers) if tools.compiler.sha256 else compiler
        toolkit = hip = None
        if gpu and gpu.name == "nvcc":
            toolkit = (
                self._own(gpu, whole.toolkits) if gpu.sha256 else Toolkit(version=find_version(gpu.version))
            )
        elif gpu:
            hip = self._own(gpu, whole.hips)
        build_tools = [
            self._own(each, whole.tools, makes_code=False) if each.sha256 else Program(name=each.name)
            for each in tools.build_tools
        ]
        assert compiler
        planned = Toolchain(
            compiler=compiler, toolkit=toolkit, hip=hip, tools=tuple(filter(None, build_tools))
        )
        downloads = []
        for program in (each for each in planned.programs if not each.path):
            name = "gcc" if program is compiler else _PART_OF.get(program.name, program.name)
            if not (part := self._exact.locked(Download(part=name, label=name))):
                raise cannot_repeat(self._lock, f"it does not say which packages {program} is made of")
            downloads.append(Download(part=name, version=part.version, label=str(program)))
        return replace(planned, downloads=tuple(downloads))

    def preview(self, needs: Needs) -> Toolchain:
        planned = self._planned()
        absent = self.provisioner.absent(planned.downloads)
        self.provisioner.check_possible(absent)
        archs, gfx = self.settings.arch, self.settings.gfx
        planned = planned if absent else self.provisioner.provide(planned)
        return replace(planned, archs=archs, gfx=gfx, downloads=tuple(absent))

    def select(self, needs: Needs, source_standard: int | None = None) -> Wrappers:
        planned, standard = self._planned(), self._tools.standard or source_standard
        try:
            locked = self.provisioner.provide(planned)
            names = frozenset(each.name for each in self._tools.build_tools)
            others = tuple(each for each in self._whole.tools if each.name not in names)
            self.machine = replace(
                self._whole,
                compilers=(locked.compiler,),
                toolkits=tuple(filter(None, [locked.toolkit])),
                hips=tuple(filter(None, [locked.hip])),
                tools=(*locked.tools, *others),
            )
            return super().select(replace(needs, build_tools=needs.build_tools | names), standard)
        except NotOfferedError as error:
            raise cannot_repeat(self._lock, str(error)) from None
        except BlockedError as error:
            cause = error.causes[0]
            proof = tuple(each.text for each in cause.evidence)
            if cause.code == "network-failure" and not re.search(r"404|(?i:hash|sha256)", " ".join(proof)):
                raise
            why = (
                "a package is gone from conda-forge, or has another hash"
                if cause.code == "network-failure"
                else cause.summary
            )
            raise cannot_repeat(
                self._lock, why, *cause.fixes[: cause.code != "network-failure"], evidence=proof
            ) from None
