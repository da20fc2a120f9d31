"""Explains a failed build, and tries again where another toolchain may help, as `install` does."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from extsmith.guest.jit.entries import CachedLibrary, key_of
from extsmith.jit.advice import for_the_author
from extsmith.jit.choice import ToolChoice, choice_of
from extsmith.jit.needs import needs_of
from extsmith.jit.order import Order
from extsmith.jit.steps import StepError
from extsmith.mend.target import MendTarget
from extsmith.model.errors import BlockedError
from extsmith.model.explanation import ExplainedError
from extsmith.pipeline.watch import explained
from extsmith.pipeline.wheel.retry import MAX_TRIES, Approach, next_approach


def mend(
    order: Order, failed: StepError, attempt: Callable[[ToolChoice, int], CachedLibrary]
) -> CachedLibrary:
    """Raises an ExplainedError whose `__cause__` is the last StepError."""
    with replace(order, settings=replace(order.settings, quiet=True)).job() as job:
        approach = Approach(needs=needs_of(order.request, job), jobs=job.jobs)
        wrappers = job.selector.select(approach.needs)
        job.progress.quiet = order.settings.quiet  # what was said so far, the first choice has said
        for tries in range(1, MAX_TRIES + 1):
            log = job.new_log(order.request.name)
            log.write_text(str(failed), errors="backslashreplace")
            failure = explained(job, log, wrappers.toolchain)
            following = next_approach(approach, failure.causes[0]) if tries < MAX_TRIES else None
            if not following:
                break
            before, (approach, change) = (wrappers, approach.jobs), following
            try:
                wrappers = job.selector.select(approach.needs, approach.standard)
            except BlockedError:
                break
            if (wrappers, approach.jobs) == before:
                break
            job.progress.note(f"{failure.causes[0].summary}; trying again with {change}")
            choice = choice_of(order, wrappers)
            try:
                key = key_of([choice.toolchain, approach.standard])
                return attempt(replace(choice, toolchain=key), approach.jobs)
            except StepError as error:
                failed = error
        raise _reworded(failure, order, MendTarget.of(job.machine, wrappers.toolchain)) from failed


def explain_load_error(order: Order, text: str) -> ExplainedError:
    with order.job() as job, tempfile.NamedTemporaryFile("w", errors="backslashreplace") as log:
        print(text, file=log, flush=True)
        return _reworded(ExplainedError(explained(job, Path(log.name)).explanation), order, MendTarget())


def _reworded(failure: ExplainedError, order: Order, target: MendTarget) -> ExplainedError:
    causes = tuple(for_the_author(cause, order.request, target) for cause in failure.causes)
    return ExplainedError(replace(failure.explanation, causes=causes), log=failure.log)
