"""What a build asks of its lock. This one stands for none, and changes nothing."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from extsmith.model.spec import ConfigSettings, Spec
    from extsmith.pipeline.job import Job
    from extsmith.pipeline.packages import PreparedPackage
    from extsmith.pipeline.wheel.backend import Attempt
    from extsmith.probe.packages import Installed


class Supplied(NamedTuple):
    """The options that a build got from the lock, which its records have to name as the user's."""

    config_settings: ConfigSettings = ()
    variables: tuple[tuple[str, str], ...] = ()


class Lock:
    @property
    def is_repeating(self) -> bool:
        return False

    def for_command(self, job: Job) -> Job:
        return job

    def pin(self, spec: Spec) -> Spec:
        """Before a source is obtained."""
        return spec

    def for_package(self, job: Job, item: PreparedPackage) -> Job:
        """Once it is obtained, and before it is mended."""
        return job

    def settle(self, attempt: Attempt) -> Attempt:
        """Just before each try at building it."""
        return attempt

    def patched_files(self, attempt: Attempt) -> list[str]:
        """Those that `settle` will patch."""
        return []

    def supplied_to(self, spec: Spec) -> Supplied:
        return Supplied()

    def built_with(self, attempt: Attempt, requirements: Iterable[str], installed: Installed) -> None:
        """Once its build requirements are installed."""

    def finish(self) -> None:
        """When the command has succeeded."""
