"""`fetch`: downloads all that a later build or `run` will need, for a machine that has no network."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from extsmith.binary.wheel import Wheel, read_wheel, write_wheel
from extsmith.commands.run import previewed, settle
from extsmith.guest.jit.manifest import is_damaged, write_manifest
from extsmith.model.cause import Fix
from extsmith.model.errors import BlockedError, UsageError
from extsmith.model.explanation import ExplainedError
from extsmith.model.fetched import Fetched
from extsmith.model.needs import Needs
from extsmith.model.toolchain import Toolchain
from extsmith.pipeline.analysis.gate import suspected_needs
from extsmith.pipeline.builder import Builder
from extsmith.pipeline.install import InstallRequest, specs_of
from extsmith.pipeline.job import Job, open_job
from extsmith.pipeline.layer import Layer
from extsmith.pipeline.notes import programs
from extsmith.pipeline.notes.first_use import InstalledProject, compiling_at_first_use
from extsmith.pipeline.pip import run_pip
from extsmith.pipeline.plan import InstallPlan, PlannedPackage
from extsmith.pipeline.wheel.backend import Attempt, read_metadata
from extsmith.pipeline.wheel.maker import needs_here
from extsmith.pipeline.wheel.retry import MAX_TRIES, Approach, next_approach
from extsmith.pipeline.wheel.verify import UnpackedWheel
from extsmith.probe.packages import Installed, applying
from extsmith.project.notes import Noted, stated_version
from extsmith.system.files import digest_of, remove, replacing
from extsmith.system.room import is_temporary, moving_command, why_moved
from extsmith.system.settings import Settings
from extsmith.toolchain import libraries
from extsmith.toolchain.select import Selector

_WHEEL_FILE = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


class Prefetcher(Builder):
    """Follows dependencies as a build would, with a wheel of nothing but metadata in the place of each product."""

    def __init__(self, job: Job, work: Path, request: InstallRequest) -> None:
        super().__init__(job, work, no_deps=request.no_deps, config_settings=request.config_settings)
        self.toolchains: list[Toolchain] = []
        self.first_use: list[InstalledProject] = []
        self.wheels: list[str] = []

    def fetch(self, plan: InstallPlan) -> None:
        self.build(plan)
        self.stage_others(plan)
        self._keep_wheels(self.staging)

    def _make(self, item: PlannedPackage) -> UnpackedWheel:
        job, noted = self.job, self.preparer.notes_on(item)
        if item.libraries:
            libraries.provide(item.libraries, job.selector.provisioner)
        download_programs(job, noted.noted)
        with noted.variables():
            wheel = _stand_in(item, self._metadata(item))
        if noted.noted.note.first_use:
            everything = Noted(noted.noted.note, noted.noted.note.switches)
            self.first_use.append(InstalledProject(everything, wheel.version, ()))
        if not self.no_deps:
            declared = applying(wheel.requirements, job.machine.python, item.source.spec.extras)
            self._stage_dependencies(wheel.name, declared + noted.requirements)
        return UnpackedWheel(
            spec=item.source.spec, wheel=wheel, site=item.folder, libraries=[], wrappers=None
        )

    def _metadata(self, item: PlannedPackage) -> Path | None:
        """Fetches the toolchain and the build requirements on the way, and what a failure shows to be lacking."""
        assert item.project
        job = self.job.for_package(item)
        needs = suspected_needs(job, item, needs_here(job, item.project.needs))
        approach, source = Approach(needs=needs, jobs=1), item.source
        for tries in range(1, MAX_TRIES + 1):
            wrappers = (
                job.selector.select(approach.needs, approach.standard) if approach.needs.compiles else None
            )
            self.toolchains += [wrappers.toolchain] if wrappers else []
            attempt = Attempt(
                job=job,
                source=source,
                project=item.project,
                wrappers=wrappers,
                folder=item.folder,
                staging=self.staging,
                config_settings=item.config_settings,
                jobs=1,
                build_requirements=approach.build_requirements,
                variables=approach.variables,
            )
            try:
                return read_metadata(attempt, job.new_log(item.name))
            except ExplainedError as failure:
                following = next_approach(approach, failure.causes[0])
                if not following or tries == MAX_TRIES:
                    job.progress.warn(
                        f"the build script of {item.name} fails here ({failure}; see {failure.log}), "
                        "so only the requirements that its files state were fetched"
                    )
                    break
                approach, source = following[0], self.preparer.fresh_copy(item)
            finally:
                self._keep_wheels(Layer(job, item.folder / "layer", self.staging))
        return None

    def _keep_wheels(self, layer: Layer) -> None:
        """`pip wheel` also serves for the releases that are published only as source."""
        job, pins = self.job, self.pins_of_others(layer)
        if not pins:
            return
        self.wheels += pins
        entry = job.cache.use("downloads", digest_of([pins, job.machine.python.abi]))
        with job.cache.writing(entry):
            if len(list(entry.glob("*.whl"))) < len(pins) or is_damaged(entry):
                job.progress.stage(f"keeping {len(pins)} wheel{'s' * (len(pins) > 1)}")
                with replacing(entry) as partial:
                    action = ["wheel", "--no-deps", "--wheel-dir", str(partial)]
                    run_pip(job, layer.python, action, pins, layer.folder)
                    write_manifest(partial)


def _stand_in(item: PlannedPackage, metadata: Path | None) -> Wheel:
    assert item.project and item.source.project
    if metadata:
        text = (metadata / "METADATA").read_text(encoding="utf-8", errors="replace")
        name, _, version = metadata.stem.partition("-")
    else:
        name = canonicalize_name(item.project.name or item.folder.name).replace("-", "_")
        version = stated_version(item.source.project, name) or "0"
        lines = ["Metadata-Version: 2.1", f"Name: {name}", f"Version: {version}"]
        text = "\n".join([*lines, *(f"Requires-Dist: {each}" for each in item.project.dependencies), ""])
    info = item.folder / "stand-in" / f"{name}-{version}.dist-info"
    remove(info.parent)
    info.mkdir(parents=True)
    (info / "METADATA").write_text(text, encoding="utf-8")
    (info / "WHEEL").write_text(_WHEEL_FILE)
    path = item.folder / f"{info.stem}-py3-none-any.whl"
    write_wheel(info.parent, info.name, path)
    return read_wheel(path)


def download_programs(job: Job, noted: Noted) -> None:
    for program in programs.lacking_programs(noted.programs, job.settings):
        if program.package and not programs.off_path(program, job.settings):
            choices = {"offline": job.settings.offline, "yes": job.settings.yes}
            programs.download(program.name, program.package, job.cache, job.progress, **choices)


def fetch(request: InstallRequest, settings: Settings) -> Fetched:
    if settings.offline:
        raise UsageError(
            "`fetch` needs the network, and the offline setting is on", "Unset it for this command"
        )
    if is_temporary():
        fix = Fix("Name a folder that the other machine sees too", (moving_command(settings.cache_dir),))
        raise BlockedError("permission-denied", f"what is fetched would not last: {why_moved()}", fix)
    with open_job(replace(settings, shared_cache=None, workers=None)) as job, job.cache.work_folder() as work:
        prefetcher = Prefetcher(job, work, request)
        plan = prefetcher.planner.plan(specs_of(request, job), Installed(job.machine.python))
        act = previewed if settings.dry_run else _provided
        if settings.dry_run:
            needs = [
                item.project.needs for item in plan.items if item.project and item.project.needs.compiles
            ]
            prefetcher.toolchains += [job.selector.preview(needs_here(job, each)) for each in needs]
        else:
            prefetcher.fetch(plan)
        for_any = not request.specs and not request.requirement_files
        projects = compiling_at_first_use(job.machine, settings) if for_any else prefetcher.first_use
        if for_any or projects:
            prefetcher.toolchains.append(settle(job.selector, projects, act))
        for project in () if settings.dry_run else projects:
            download_programs(job, project.noted)
        names = [built.wheel.name for built in prefetcher.built] or [item.name for item in plan.items]
        return Fetched(
            machine=job.machine,
            cache=job.cache.folder,
            sources=tuple(names),
            wheels=tuple(sorted(set(prefetcher.wheels))),
            toolchains=tuple(dict.fromkeys(prefetcher.toolchains)),
            notes=tuple(job.progress.notes),
            warnings=tuple(job.progress.warnings),
            dry_run=settings.dry_run,
        )


def _provided(selector: Selector, needs: Needs) -> Toolchain:
    return selector.select(needs).toolchain
