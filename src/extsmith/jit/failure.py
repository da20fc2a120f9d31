"""Explains a failed build, and tries again where another toolchain may help, as `install` does."""

from __future__ import annotations

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from extsmith.guest.jit.entries import CachedLibrary, key_of
from extsmith.jit.advice import adapt_for_author
from extsmith.jit.choice import ToolChoice, choice_of
from extsmith.jit.context import JitContext
from extsmith.jit.needs import needs_of
from extsmith.jit.steps import StepError
from extsmith.mend.target import MendTarget
from extsmith.model.explanation import ExplainedError
from extsmith.pipeline.build_log import append_masked, diagnose_log
from extsmith.pipeline.retry import RetryPolicy


def retry(
    context: JitContext, failed: StepError, attempt: Callable[[ToolChoice, int], CachedLibrary]
) -> CachedLibrary:
    """Raises an ExplainedError whose `__cause__` is the last StepError."""
    with replace(context, settings=replace(context.settings, quiet=True)).job() as job:
        policy = RetryPolicy(job, needs_of(context.request, job), job.jobs)
        job.progress.quiet = context.settings.quiet  # the first try has already reported its choice of tools
        while True:
            toolchain = policy.wrappers.toolchain if policy.wrappers else None
            log = job.new_log(context.request.name)
            append_masked(log, str(failed).encode(errors="backslashreplace"), job.progress)
            failure = diagnose_log(job, log, toolchain)
            cause = failure.causes[0]
            # There is no build script here that could use a requirement or a variable.
            remedy = cause.remedy and replace(cause.remedy, build_requirements=(), variables=())
            if not policy.try_again(replace(cause, remedy=remedy)) or not policy.wrappers:
                target = MendTarget.of(job.machine, toolchain) if toolchain else MendTarget()
                raise _reworded(failure, context, target) from failed
            choice = choice_of(context, policy.wrappers)
            key = key_of([choice.toolchain, policy.options.standard])
            try:
                return attempt(replace(choice, toolchain=key), policy.options.jobs)
            except StepError as error:
                failed = error


def explain_load_error(context: JitContext, text: str) -> ExplainedError:
    with context.job() as job, tempfile.NamedTemporaryFile("w", errors="backslashreplace") as log:
        print(text, file=log, flush=True)
        return _reworded(ExplainedError(diagnose_log(job, Path(log.name)).explanation), context, MendTarget())


def _reworded(failure: ExplainedError, context: JitContext, target: MendTarget) -> ExplainedError:
    causes = tuple(adapt_for_author(cause, context.request, target) for cause in failure.causes)
    return ExplainedError(replace(failure.explanation, causes=causes), log=failure.log)
