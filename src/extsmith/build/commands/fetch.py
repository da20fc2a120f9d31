"""`fetch`: downloads all that a later build or `run` will need, for a machine that has no network."""

from __future__ import annotations

from dataclasses import replace
from pathlib import Path

from packaging.utils import canonicalize_name

from extsmith.binary.wheel import Wheel, read_wheel, write_wheel
from extsmith.build.builder import Builder
from extsmith.build.commands.run import previewed, settle
from extsmith.build.fitting.gate import suspected_needs
from extsmith.build.job import Job, open_job
from extsmith.build.layer import Layer
from extsmith.build.notes import programs
from extsmith.build.notes.first_use import InstalledProject, compiling_at_first_use
from extsmith.build.pip import run_pip
from extsmith.build.pipeline import Request, specs_of
from extsmith.build.plan import Item, Plan
from extsmith.build.wheel.backend import Attempt, read_metadata
from extsmith.build.wheel.maker import needs_here
from extsmith.build.wheel.retry import MOST_TRIES, Approach, next_approach
from extsmith.build.wheel.verify import Product
from extsmith.guest.jit.seals import is_damaged, seal
from extsmith.machine.packages import Installed, applying
from extsmith.model.cause import Fix
from extsmith.model.errors import BlockedError, UsageError
from extsmith.model.explanation import ExplainedError
from extsmith.model.fetched import Fetched
from extsmith.model.needs import Needs
from extsmith.model.toolchain import Toolchain
from extsmith.source.noted import Noted, stated_version
from extsmith.store.files import digest_of, remove, replacing
from extsmith.store.room import is_temporary, moving_command, why_moved
from extsmith.store.settings import Settings
from extsmith.toolchain import libraries
from extsmith.toolchain.select import Selector

_WHEEL_FILE = "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"


class Fetcher(Builder):
    """Follows dependencies as a build would, with a wheel of nothing but metadata in the place of each product."""

    def __init__(self, job: Job, work: Path, request: Request) -> None:
        super().__init__(job, work, no_deps=request.no_deps, config_settings=request.config_settings)
        self.toolchains: list[Toolchain] = []
        self.first_use: list[InstalledProject] = []
        self.wheels: list[str] = []

    def fetch(self, plan: Plan) -> None:
        self.build(plan)
        self.stage_others(plan)
        self._keep_wheels(self.staging)

    def _make(self, item: Item) -> Product:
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
        return Product(spec=item.source.spec, wheel=wheel, site=item.folder, libraries=[], kit=None)

    def _metadata(self, item: Item) -> Path | None:
        """Fetches the toolchain and the build requirements on the way, and what a failure shows to be lacking."""
        assert item.project
        job = self.job.for_package(item)
        needs = suspected_needs(job, item, needs_here(job, item.project.needs))
        approach, source = Approach(needs=needs, jobs=1), item.source
        for tries in range(1, MOST_TRIES + 1):
            kit = job.selector.select(approach.needs, approach.standard) if approach.needs.compiles else None
            self.toolchains += [kit.toolchain] if kit else []
            attempt = Attempt(
                job=job,
                source=source,
                project=item.project,
                kit=kit,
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
                if not following or tries == MOST_TRIES:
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
                    seal(partial)


def _stand_in(item: Item, metadata: Path | None) -> Wheel:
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


def fetch(request: Request, settings: Settings) -> Fetched:
    if settings.offline:
        raise UsageError(
            "`fetch` needs the network, and the offline setting is on", "Unset it for this command"
        )
    if is_temporary():
        fix = Fix("Name a folder that the other machine sees too", (moving_command(settings.cache_dir),))
        raise BlockedError("permission-denied", f"what is fetched would not last: {why_moved()}", fix)
    with open_job(replace(settings, shared_cache=None, workers=None)) as job, job.cache.work_folder() as work:
        fetcher = Fetcher(job, work, request)
        plan = fetcher.planner.plan(specs_of(request, job), Installed(job.machine.python))
        act = previewed if settings.dry_run else _provided
        if settings.dry_run:
            needs = [
                item.project.needs for item in plan.items if item.project and item.project.needs.compiles
            ]
            fetcher.toolchains += [job.selector.preview(needs_here(job, each)) for each in needs]
        else:
            fetcher.fetch(plan)
        for_any = not request.specs and not request.requirement_files
        projects = compiling_at_first_use(job.machine, settings) if for_any else fetcher.first_use
        if for_any or projects:
            fetcher.toolchains.append(settle(job.selector, projects, act))
        for project in () if settings.dry_run else projects:
            download_programs(job, project.noted)
        names = [built.wheel.name for built in fetcher.built] or [item.name for item in plan.items]
        return Fetched(
            machine=job.machine,
            cache=job.cache.folder,
            sources=tuple(names),
            wheels=tuple(sorted(set(fetcher.wheels))),
            toolchains=tuple(dict.fromkeys(fetcher.toolchains)),
            notes=tuple(job.progress.notes),
            warnings=tuple(job.progress.warnings),
            dry_run=settings.dry_run,
        )


def _provided(selector: Selector, needs: Needs) -> Toolchain:
    return selector.select(needs).toolchain
