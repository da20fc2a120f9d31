"""From an order to a library: choose, wait for any other builder, look again, build."""

from __future__ import annotations

import errno
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path

from extsmith.compile.slots import jobs_for
from extsmith.guest.jit.entries import CachedLibrary, find, library_entry, stores
from extsmith.jit.choice import ToolChoice, choose
from extsmith.jit.library import LibraryMaker
from extsmith.jit.order import Order
from extsmith.jit.steps import StepError, open_workshop
from extsmith.model.errors import ExtsmithError
from extsmith.probe.resources import usable_cores, usable_memory
from extsmith.system.cache import Cache

_READ_ONLY = (errno.EROFS, errno.EACCES, errno.EPERM)
_UNUSED_DAYS = 30


def provide(order: Order) -> CachedLibrary:
    *read_only, _ = (Cache(Path(folder)) for folder in stores(order.request))
    for store in (each for each in read_only if each.entries("jit")):
        with suppress(ExtsmithError, OSError):
            settings = replace(order.settings, cache_dir=store.folder, quiet=True)
            if found := _without_writing(replace(order, settings=settings, store=store)):
                return found
    try:
        return _provide(order)
    except OSError as error:
        if error.errno in _READ_ONLY and (found := _without_writing(order)):
            return found
        raise


def _provide(order: Order) -> CachedLibrary:
    request, store = order.request, order.store
    for file in map(Path, request.files):
        if file.is_relative_to(store.root / "jit"):  # hipify's copy
            store.use("jit", file.relative_to(store.root / "jit").parts[0])
    choice = choose(order)
    entry = store.use("jit", library_entry(request, choice.toolchain))
    # A folder has one main.cpp, whatever is built there.
    lock = entry.with_name("directory") if request.directory else entry
    waiting = f"waiting for another process that is building {request.name} in {request.directory or entry}"
    with store.writing(lock, lambda: order.progress.stage(waiting)):
        if found := find(str(store.folder), entry.name):
            return found
        product = _build(order, choice, entry)
        if store is not order.cache:  # out of the reach of `extsmith cache prune`
            with suppress(OSError):
                store.prune(["jit"], _UNUSED_DAYS)
        return product


def _build(order: Order, choice: ToolChoice, entry: Path) -> CachedLibrary:
    def attempt(choice: ToolChoice, jobs: int) -> CachedLibrary:
        with open_workshop(order, choice, jobs) as workshop:
            return LibraryMaker(order, choice, workshop).make(entry)

    with _job_limit(order) as jobs:
        try:
            return attempt(choice, jobs)
        except StepError as failure:
            from extsmith.jit.failure import retry

            return retry(order, failure, attempt)


@contextmanager
def _job_limit(order: Order) -> Iterator[int]:
    """Connects to the team's cache and workers meanwhile, if there are any."""
    settings, here = order.settings, jobs_for(usable_cores(), usable_memory())
    if not settings.shared_cache and not settings.workers:
        yield settings.jobs or here
        return
    from extsmith.pipeline.remote.session import RemoteSession

    with RemoteSession(settings, order.cache, order.progress) as team:
        yield team.jobs(here)


def _without_writing(order: Order) -> CachedLibrary | None:
    """For a read-only cache that was filled in another situation, such as before the last boot."""
    from extsmith.jit.needs import needs_of, toolchain_key

    with order.job() as job:
        toolchain = job.selector.preview(needs_of(order.request, job))
    return find(str(order.store.folder), library_entry(order.request, toolchain_key(order, toolchain)))
