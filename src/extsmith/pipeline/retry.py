"""The retry policy of `install`, `fetch` and the JIT: whether to try a failed build again, and with what."""

from __future__ import annotations

from dataclasses import dataclass, replace

from extsmith.model.cause import Cause, Fix, Remedy
from extsmith.model.errors import BlockedError, ExtsmithError
from extsmith.model.explanation import ExplainedError
from extsmith.model.needs import Needs
from extsmith.model.version import dotted
from extsmith.pipeline.job import Job
from extsmith.pipeline.layer import Layer
from extsmith.pipeline.wheel.requirements import BuildRequirements, provide_as_declared, provide_missing
from extsmith.toolchain.wrappers import Wrappers

_MAX_TRIES = 4


@dataclass(frozen=True, kw_only=True)
class TryOptions:
    """Everything that may differ from one try to the next."""

    needs: Needs
    jobs: int
    standard: int | None = None  # the C++ standard for every file
    build_requirements: tuple[str, ...] = ()
    variables: tuple[tuple[str, str], ...] = ()
    as_declared: bool = False  # whether declared build requirements replace installed versions

    def with_remedy(self, remedy: Remedy) -> TryOptions:
        needs = self.needs
        standard = max(filter(None, (self.standard, remedy.standard)), default=None)
        return replace(
            self,
            needs=replace(
                needs,
                at_least=tuple(dict.fromkeys(needs.at_least + remedy.at_least)),
                at_most=tuple(dict.fromkeys(needs.at_most + remedy.at_most)),
                standard=max(filter(None, (needs.standard, standard)), default=None),
                build_tools=needs.build_tools | remedy.build_tools,
            ),
            jobs=max(1, self.jobs // 2) if remedy.fewer_jobs else self.jobs,
            standard=standard,
            build_requirements=tuple(dict.fromkeys(self.build_requirements + remedy.build_requirements)),
            variables=tuple((dict(self.variables) | dict(remedy.variables)).items()),
        )


class ToolsChangedError(Exception):
    """The tools that a build began with have failed their test, and others have passed it."""


class RetryPolicy:
    """`options` and `wrappers` are those of the current try. `wrappers` is None if nothing is compiled."""

    def __init__(self, job: Job, needs: Needs, jobs: int, *, defers_test: bool = False) -> None:
        """With `defers_test`, call `test_tools` before anything is compiled."""
        self._job = job
        self._tries = 1
        self.options = TryOptions(needs=needs, jobs=jobs)
        self._is_untested = defers_test and bool(needs.compiles)
        self.wrappers = (
            job.selector.select_untested(needs) if self._is_untested else self._select_tools(self.options)
        )

    def test_tools(self) -> None:
        if self._is_untested and self._select_tools(self.options) != self.wrappers:
            raise ToolsChangedError
        self._is_untested = False

    def try_again(self, cause: Cause, fallback: Remedy | None = None, needs: Needs | None = None) -> bool:
        """Moves on to the next try, if there is one that differs from the last.

        `fallback` is used if the cause's own remedy changes nothing. `needs` adds what static analysis suggests.
        """
        progress, failed = self._job.progress, self.options
        remedies = filter(None, (cause.remedy, fallback))
        remedy = next((remedy for remedy in remedies if failed.with_remedy(remedy) != failed), None)
        options = replace(failed, needs=needs or failed.needs).with_remedy(remedy or Remedy())
        if options == failed or self._tries == _MAX_TRIES:
            return False
        change = _describe(remedy) if remedy else "the tools that the source needs"
        try:
            wrappers = self._select_tools(options)
        except BlockedError as error:
            if remedy:
                progress.warn(f"{cause.summary}; cannot try again with {change}: {error}")
            return False
        if (
            wrappers == self.wrappers
            and replace(options, needs=failed.needs, standard=failed.standard) == failed
        ):
            return False  # the new version limits led to the same tools
        progress.note(f"{cause.summary}; trying again with {change}")
        self.options, self.wrappers, self._tries = options, wrappers, self._tries + 1
        return True

    def try_declared_requirements(self, layer: Layer, requirements: BuildRequirements) -> bool:
        """Moves on to a try with the declared versions, if the failed one used others and these can be fetched."""
        if self.options.as_declared:
            return False
        try:
            if not (unmet := ", ".join(map(str, provide_missing(layer, requirements)))):
                return False
            provide_as_declared(layer, requirements)
        except ExtsmithError as error:
            self._job.progress.warn(f"cannot try again with the declared build requirements: {error}")
            return False
        self._job.progress.note(f"the build fails with the installed packages; trying again with {unmet}")
        self.options = replace(self.options, as_declared=True)
        return True

    def without_failed_advice(self, failure: ExplainedError) -> ExplainedError:
        """A build requirement that was tried and did not help is no longer advised."""
        cause = failure.causes[0]
        wanted = cause.remedy.build_requirements if cause.remedy else ()
        if not wanted or not set(wanted) <= set(self.options.build_requirements):
            return failure
        fix = Fix(f"{', '.join(wanted)} was tried, and did not help. See the lines above, and the log")
        causes = (replace(cause, confidence="low", fixes=(fix,)), *failure.causes[1:])
        return ExplainedError(replace(failure.explanation, causes=causes), log=failure.log)

    def _select_tools(self, options: TryOptions) -> Wrappers | None:
        return self._job.selector.select(options.needs, options.standard) if options.needs.compiles else None


def _describe(remedy: Remedy) -> str:
    changes = [f"{tool} {dotted(version)} or later" for tool, version in remedy.at_least]
    changes += [f"{tool} {dotted(version)} or earlier" for tool, version in remedy.at_most]
    changes += [f"C++{remedy.standard}"] if remedy.standard else []
    changes += [*sorted(remedy.build_tools), *remedy.build_requirements]
    changes += [f"{name}={value}" for name, value in remedy.variables]
    changes += ["fewer jobs"] if remedy.fewer_jobs else []
    return ", ".join(changes)
