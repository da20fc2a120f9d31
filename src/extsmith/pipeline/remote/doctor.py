"""`doctor`'s check of the shared cache and the workers: a real entry is stored, and a real file compiled."""

from __future__ import annotations

import time
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path

from extsmith.compile.remote.link import CACHE, PACKING_ALLOWANCE, WORKERS, Link
from extsmith.compile.remote.store import SharedStore
from extsmith.model.environment import Environment
from extsmith.model.toolchain import Toolchain
from extsmith.pipeline.remote.server import reason_in
from extsmith.pipeline.remote.session import NAMES, RemoteSession, withheld_warning
from extsmith.report.progress import Progress
from extsmith.system.cache import Cache
from extsmith.system.processes import ask
from extsmith.system.settings import Settings


@dataclass(frozen=True)
class Connection:
    name: str
    address: str  # with no credentials
    ok: bool
    detail: str


def _try_cache(link: Link) -> tuple[bool, str]:
    key, content, start = "doctor", b"extsmith", time.monotonic()
    store = SharedStore(link)
    store.put(key, content)
    found = store.get(key) == content
    if why := link.trouble(CACHE):
        return False, why
    if not found and not link.read_only:
        return False, "an entry that was written could not be read back"
    took = f"{(time.monotonic() - start) * 1000:.0f} ms"
    return True, f"read-only, answered in {took}" if link.read_only else f"written and read back in {took}"


def _try_workers(remote: RemoteSession, link: Link, compiler: Path | None) -> tuple[bool, str]:
    if not compiler:
        return True, f"{remote.cluster}; no compile was tried, as there is no compiler here yet"
    Path(link.folder, "trial.cpp").write_text("int answer() { return 42; }\n")
    answer = ask(
        [link.sccache, compiler, "-c", "trial.cpp", "-o", "trial.o"],
        variables=link.client_variables(WORKERS) | {"SCCACHE_NO_CACHE": "1"},
        cwd=Path(link.folder),
        timeout=link.worker_seconds * PACKING_ALLOWANCE,
    )
    if answer.ok and remote.counts()["workers"]["steps"]:
        return True, f"{remote.cluster}; one of them compiled a file"
    why = remote.failures.get(WORKERS) or reason_in(answer.errors or "it was compiled here")
    return False, f"{remote.cluster}, but a trial compile failed: {remote.addresses[WORKERS].masked(why)}"


def check_remote(
    settings: Settings, machine: Environment, toolchain: Toolchain | None
) -> tuple[Connection, ...]:
    if not settings.shared_cache and not settings.workers:
        return ()
    settings = replace(settings, no_object_cache=False, audit=False)
    compilers = [found.path for found in machine.compilers if not found.problem]
    compiler = toolchain.compiler.path if toolchain else next(iter(compilers), None)
    rows = []
    with (
        closing(Cache(settings.cache_dir)) as cache,
        RemoteSession(settings, cache, Progress(silent=True)) as remote,
    ):
        remote.connect(local_jobs=1)
        for service, address in remote.addresses.items():
            if service in remote.failures:
                ok, detail = False, remote.failures[service]
            elif not remote.link:
                ok, detail = True, f"not tried, because of --{'offline' if settings.offline else 'dry-run'}"
            else:
                ok, detail = (
                    _try_cache(remote.link)
                    if service == CACHE
                    else _try_workers(remote, remote.link, compiler)
                )
            if address.withheld:
                detail += f". {withheld_warning(service, address)}"
            rows.append(Connection(NAMES[service], address.shown, ok, detail))
    return tuple(rows)
