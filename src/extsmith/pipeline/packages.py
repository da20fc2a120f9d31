"""The types that a package has on its way through the pipeline."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from extsmith.fetch.sources import Source, WheelFile
from extsmith.knowledge.libraries import SystemLibrary
from extsmith.model.spec import ConfigSettings, Spec
from extsmith.project.notes import AppliedNote
from extsmith.project.reader import Project

if TYPE_CHECKING:
    from extsmith.pipeline.analysis.source_analysis import SourceAnalysis


@dataclass(frozen=True, kw_only=True)
class WheelPackage:
    """A wheel that the user named, or a published one that fits. It needs no build."""

    name: str
    source: WheelFile
    folder: Path  # to work in


@dataclass(frozen=True, kw_only=True)
class SourcePackage:
    """A source tree that has been fetched and read."""

    name: str
    source: Source
    folder: Path  # to work in
    project: Project  # what its build scripts say. Its folder is `source.project`
    config_settings: ConfigSettings
    restored_files: tuple[str, ...] = ()  # missing from the source, and looked for elsewhere


@dataclass(frozen=True, kw_only=True)
class PreparedPackage(SourcePackage):
    """A source that has been completed and analysed, and is ready to build."""

    analysis: SourceAnalysis
    noted: AppliedNote  # the project notes that apply to this source
    mentioned_standard: int | None  # a C++ standard in the build scripts, used only after a failed try
    libraries: tuple[SystemLibrary, ...]  # needed by the build and missing from the machine


class ReplanError(Exception):
    """A release or a prebuilt wheel in the plan has been ruled out. The next plan chooses another."""


@dataclass(frozen=True)
class InstallPlan:
    packages: list[SourcePackage | WheelPackage]  # dependencies first
    for_pip: list[Spec]
    requires_hashes: bool
