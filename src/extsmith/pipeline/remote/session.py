"""One command's use of the remote cache and workers. If either fails, the build warns once and continues."""

from __future__ import annotations

import math
import os
import re
import shlex
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from extsmith.compile.events import REMOTE_VARIABLE
from extsmith.compile.remote.link import CACHE, LINK_FILE, WORKERS, Link, read_link
from extsmith.compile.slots import Slots
from extsmith.model.errors import UsageError
from extsmith.pipeline.remote.addresses import TOKEN_VARIABLE, Address, cache_address, workers_address
from extsmith.pipeline.remote.sccache import find_sccache, write_programs
from extsmith.pipeline.remote.server import Server, ServerUnreachableError, check_connection, reason_in
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.files import write_json
from extsmith.system.locks import lock_first_free
from extsmith.system.settings import Settings

TIMEOUT_VARIABLE = "EXTSMITH_TEAM_TIMEOUT"
NAMES = {CACHE: "shared cache", WORKERS: "workers"}
_CACHE_SECONDS, _WORKER_SECONDS = 15.0, 30.0
_REMOTE_JOBS_PER_LOCAL_CORE = 8  # preprocessing, which stays local, is about an eighth of a compile
_MAX_FOLDER_LENGTH = 70  # a socket's whole path has 107 bytes at most
_URL_VARIABLES = {CACHE: "EXTSMITH_SHARED_CACHE", WORKERS: "EXTSMITH_WORKERS"}
_SECRET_VARIABLES = (*_URL_VARIABLES.values(), TOKEN_VARIABLE, "SCCACHE_REDIS_PASSWORD")


def addresses_in(settings: Settings) -> dict[str, Address]:
    addresses, untrusted = {}, settings.untrusted_addresses
    if settings.shared_cache:
        addresses[CACHE] = cache_address(settings.shared_cache, trusted="shared_cache" not in untrusted)
    if settings.workers:
        addresses[WORKERS] = workers_address(settings.workers, trusted="workers" not in untrusted)
    return addresses


def withheld_warning(service: str, address: Address) -> str:
    return (
        f"your credentials are not sent to {address.shown}, because only a pyproject.toml names it. "
        f"If you trust it, run: export {_URL_VARIABLES[service]}={shlex.quote(address.shown)}"
    )


def jobs_with(remote_cores: int, local_jobs: int) -> int:
    """The workers' cores, plus the local cores that are not busy preprocessing for them."""
    return remote_cores + max(0, local_jobs - math.ceil(remote_cores / _REMOTE_JOBS_PER_LOCAL_CORE))


def _timeout() -> float | None:
    text = os.environ.get(TIMEOUT_VARIABLE, "").strip()
    if text and not (re.fullmatch(r"[0-9]{1,5}(\.[0-9]+)?", text) and float(text)):
        raise UsageError(f"{TIMEOUT_VARIABLE}: {text!r} is not a number of seconds", code="setting-malformed")
    return float(text) if text else None


@contextmanager
def _variables_changed(changes: dict[str, str | None]) -> Iterator[None]:
    def apply(values: dict[str, str | None]) -> None:
        for name, value in values.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})

    before = {name: os.environ.get(name) for name in changes}
    apply(changes)
    try:
        yield
    finally:
        apply(before)


class RemoteSession:
    """A context manager. It connects only when `jobs` is called, so commands that do not build never connect."""

    def __init__(self, settings: Settings, cache: Cache, progress: Progress) -> None:
        self._settings, self._cache, self._progress = settings, cache, progress
        self._outer = os.environ.get(REMOTE_VARIABLE, "")  # set if this command is inside `extsmith run`
        self._outer = self._outer if os.path.isdir(self._outer) else ""
        self.addresses = {} if self._outer else addresses_in(settings)
        self._seconds = _timeout() if self.addresses else None
        self._stack, self._ended, self._warning_lock = ExitStack(), threading.Event(), threading.Lock()
        self._servers: dict[str, Server] = {}
        self._folder, self._has_connected = "", False
        self.link: Link | None = None
        self.failures: dict[str, str] = {}
        self.workers = self.cores = 0

    def __enter__(self) -> RemoteSession:
        if self.addresses:
            short = "/tmp" if len(os.fsencode(tempfile.gettempdir())) > _MAX_FOLDER_LENGTH else None
            folder = tempfile.TemporaryDirectory(prefix="extsmith-", dir=short, ignore_cleanup_errors=True)
            self._folder = self._stack.enter_context(folder)
            # Hide them from build scripts, which may print their variables.
            hidden: dict[str, str | None] = dict.fromkeys(_SECRET_VARIABLES)
            self._stack.enter_context(_variables_changed(hidden | {REMOTE_VARIABLE: self._folder}))
        return self

    def __exit__(self, *_: object) -> None:
        with self._stack:
            self._ended.set()
            self._print_summary()

    @property
    def settings(self) -> Settings:
        """The settings without the credentials in their URLs."""
        shown = {service: address.shown for service, address in self.addresses.items()}
        return replace(self._settings, shared_cache=shown.get(CACHE), workers=shown.get(WORKERS))

    def jobs(self, local_jobs: int) -> int:
        """The job limit, given this machine's own."""
        if self.addresses and not self._has_connected:
            self._has_connected = True
            self.connect(min(local_jobs, self._settings.jobs or local_jobs))
        link = read_link(self._outer) if self._outer else self.link
        has_workers = link and not link.trouble(WORKERS) and link.slots_folder("away").is_dir()
        remote_cores = Slots(link.slots_folder("away")).limit if link and has_workers else 0
        return self._settings.jobs or jobs_with(remote_cores, local_jobs)

    def _wanted(self) -> list[str]:
        settings = self._settings
        if settings.offline:
            self._progress.note(
                f"offline, so not using the {' and the '.join(map(NAMES.__getitem__, self.addresses))}"
            )
        if settings.offline or settings.dry_run or settings.audit:
            return []
        return [service for service in self.addresses if service == WORKERS or not settings.no_object_cache]

    def connect(self, local_jobs: int) -> None:
        reachable = [service for service in self._wanted() if self._succeeds(service, self._check_connection)]
        if not reachable:
            return
        try:
            sccache = find_sccache(self._settings, self._cache, self._progress)
        except ServerUnreachableError as error:
            self.failures |= dict.fromkeys(reachable, str(error))
            self._progress.warn(f"building on this machine alone, as {error}")
            return
        read_only = CACHE in self.addresses and self.addresses[CACHE].read_only
        seconds = (self._seconds or _CACHE_SECONDS, self._seconds or _WORKER_SECONDS)
        link = Link(self._folder, sccache, str(write_programs(self._cache)), *seconds, read_only)
        Path(self._folder, "client.toml").touch()
        for service in reachable:
            if not self._succeeds(service, partial(self._start, link)):
                link.give_up(service, self.failures[service])
        if CACHE in self._servers:
            if any("write check failed" in line for line in self._servers[CACHE].output):
                link = link._replace(read_only=True)
            mode = ", read-only" if link.read_only else ""
            self._progress.note(f"using the shared cache {self.addresses[CACHE].shown}{mode}")
        if self.cores:
            Slots(link.slots_folder("here")).create(local_jobs)
            Slots(link.slots_folder("away")).create(self.cores)
        self.link = link
        write_json(Path(self._folder, LINK_FILE), link._asdict())
        threading.Thread(target=self._watch, daemon=True).start()

    def _succeeds(self, service: str, step: Callable[[str], None]) -> bool:
        try:
            step(service)
        except ServerUnreachableError as error:
            self._warn(service, str(error))
        return service not in self.failures

    def _check_connection(self, service: str) -> None:
        address, variable = self.addresses[service], _URL_VARIABLES[service]
        if address.withheld:
            self._progress.warn(withheld_warning(service, address))
        if any(
            secret and secret in word and "://" in word for secret in address.secrets for word in sys.argv
        ):
            self._progress.note(
                f"other users can see a command line; put a URL with credentials in {variable}"
            )
        check_connection(address, self._seconds or _CACHE_SECONDS)

    def _start(self, link: Link, service: str) -> None:
        address = self.addresses[service]
        if service == WORKERS:
            dist = {**address.tables["dist"], "cache_dir": str(self._toolchain_folder())}
            address = replace(address, tables={**address.tables, "dist": dist})
        server = Server(link, service, address, partial(self._on_server_output, link, service))
        self._stack.callback(server.stop)
        server.wait_until_ready()
        self._servers[service] = server
        if service == CACHE:
            return
        status = server.ask("--dist-status").get("SchedulerStatus")
        if not status:
            raise ServerUnreachableError("no sccache-dist scheduler answers there")
        self.workers, self.cores = status[1]["num_servers"], status[1]["num_cpus"]
        if not self.cores:
            raise ServerUnreachableError("the scheduler has no workers")
        self._progress.note(f"using {self.cluster} at {address.shown}")

    @property
    def cluster(self) -> str:
        return f"{self.workers} worker{'s' * (self.workers != 1)} with {self.cores} core{'s' * (self.cores != 1)}"

    def _toolchain_folder(self) -> Path:
        """Where sccache keeps the compilers that it packs for the workers. Two servers cannot share one."""

        def numbered(number: int) -> Path:
            folder = self._cache.use("objects", f"workers-{number}")
            folder.mkdir(exist_ok=True)
            return folder

        folder, descriptor = lock_first_free(numbered, lambda folder: folder / "lock")
        self._stack.callback(os.close, descriptor)
        return folder

    def _on_server_output(self, link: Link, service: str, line: str) -> None:
        if "Cache read error" in line:
            link.give_up(service, reason_in(line.partition("Cache read error: ")[2] or line))
        elif "falling back to local" in line:
            why = reason_in(line.partition("to local: ")[2])
            template = "a compile could not be done by the workers at {}: {}. Such files are compiled here"
            self._warn(service, why, template)
            link.mark("fallbacks")
            # The scheduler skips a dead worker. If most compiles fail, none is left.
            if link.counted("fallbacks") * 2 > link.counted("answers") + 2 * self.cores:
                link.give_up(service, why)

    def _watch(self) -> None:
        while not self._ended.wait(0.1):
            self._report_failures()

    def _report_failures(self) -> None:
        for service in self._servers:
            if self.link and (why := self.link.trouble(service)):
                self._warn(service, reason_in(why))

    def _warn(self, service: str, why: str, template: str = "") -> None:
        address = self.addresses[service]
        with self._warning_lock:
            if service not in self.failures:
                self.failures[service] = address.masked(why).rstrip(".")
                template = template or f"continuing without the {NAMES[service]} at {{}}: {{}}"
                self._progress.warn(template.format(address.shown, self.failures[service]))

    def counts(self) -> dict[str, Any]:
        """For the JSON. `steps` and `errors` are sccache's own counters."""
        link, counts = self.link, dict[str, Any]()
        self._report_failures()
        if link and CACHE in self._servers:
            if not link.read_only and self._servers[CACHE].counters().get("cache_write_errors"):
                self._warn(CACHE, "objects could not be written to it")
            counts["shared_cache"] = {"hits": link.counted("hits"), "misses": link.counted("misses")}
        if link and self.cores:
            counters = self._servers[WORKERS].counters()
            if link.counted("late") or (link.counted("overtaken") and not link.counted("answers")):
                self._warn(WORKERS, "", "the workers at {} were slow{}, so some files were compiled here")
            counts["workers"] = {
                "workers": self.workers,
                "cores": self.cores,
                "steps": counters.get("dist_compiles", {}),
                "errors": counters.get("dist_errors", 0),
            }
        return counts

    def _print_summary(self) -> None:
        counts = self.counts()
        if (cached := counts.get("shared_cache")) and (asked := cached["hits"] + cached["misses"]):
            self._progress.note(f"the shared cache had {cached['hits']} of {asked} objects")
        if steps := counts.get("workers", {}).get("steps"):
            by_worker = ", ".join(f"{number} on {worker}" for worker, number in sorted(steps.items()))
            self._progress.note(f"the workers ran {sum(steps.values())} compile steps: {by_worker}")
