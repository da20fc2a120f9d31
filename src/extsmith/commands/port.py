"""The `port` command. It runs none of the project's code."""

from __future__ import annotations

import os
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from extsmith.diagnose.source import is_needed
from extsmith.fetch import folders
from extsmith.fetch.git import says
from extsmith.mend.result import Mending
from extsmith.mend.target import MendTarget, arch_numbers
from extsmith.model.environment import Environment
from extsmith.model.errors import UsageError
from extsmith.model.mends import Port, Unmended
from extsmith.model.spec import ConfigSettings, Spec
from extsmith.pipeline.analysis.build_config import build_config_for, refuse_unknown_archs
from extsmith.pipeline.analysis.fit.environment import fitting_environment
from extsmith.pipeline.analysis.source_analysis import SourceAnalysis
from extsmith.system.settings import Settings

_TOO_NEW = ("torch-too-new", "cuda-too-new")


def _unmended(analysis: SourceAnalysis) -> Iterator[Unmended]:
    """The uses of removed headers and names that no rule knows."""
    known = {place.name for place in analysis.mending.remaining}
    for problem in analysis.problems:
        cause = problem.cause
        if (
            cause.code not in _TOO_NEW
            or problem.mends
            or problem.severity == "handled"
            or problem.subject in known
        ):
            continue
        for place in cause.evidence:
            if place.file:
                yield Unmended(
                    file=place.file,
                    line=place.line or 1,
                    name=problem.subject,
                    code=cause.code,
                    summary=cause.summary,
                    blocking=problem.severity == "blocking",
                    at_most=cause.remedy.at_most if cause.remedy else (),
                )


def _base(top: Path, project: Path, mending: Mending) -> Path:
    """The folder that the patch's paths start from. In a checkout git takes them from its top, wherever it runs."""
    checkout = Path(found).resolve() if (found := says(top, "rev-parse", "--show-toplevel")) else None
    if checkout and top.is_relative_to(checkout):
        return checkout
    return project if all((top / name).is_relative_to(project) for name in mending.files) else top


def analysis_for_port(
    folder: str,
    machine: Environment,
    settings: Settings,
    *,
    deprecated: bool = False,
    config_settings: ConfigSettings = (),
) -> SourceAnalysis:
    project = Path(folder).resolve()
    target = replace(MendTarget.of(machine), deprecated=deprecated)
    target = replace(target, archs=arch_numbers(settings.arch or ()) or target.archs)
    return SourceAnalysis(
        spec=Spec(text=folder, kind="folder", location=str(project)),
        name=None,
        top=folders.top_of(project),
        project=project,
        machine=machine,
        config=build_config_for(machine, settings, config_settings, os.environ),
        may_mend=True,
        with_dependencies=False,
        port_target=target,
    )


def port(folder: str, machine: Environment, settings: Settings, *, write: bool, deprecated: bool) -> Port:
    if not os.path.isdir(folder):
        what = "is not a folder" if os.path.exists(folder) else "does not exist"
        raise UsageError(f"{folder} {what}", "Name the folder that holds the project's source")
    refuse_unknown_archs(machine, settings)
    analysis = analysis_for_port(folder, machine, settings, deprecated=deprecated)
    top, project = analysis.top, analysis.project
    mending = analysis.mending
    remaining = sorted(
        {*mending.remaining, *_unmended(analysis)}, key=lambda place: (place.file, place.line, place.name)
    )
    bounds = [bound for place in remaining for bound in place.at_most]
    needs_older_tools = bounds or any(place.blocking for place in remaining)
    fitting = (
        fitting_environment(bounds, analysis.torch_range(), machine, folder) if needs_older_tools else None
    )
    if write:
        mending.apply(top)
    base = _base(top, project, mending)
    return Port(
        environment=machine,
        cuda=MendTarget.of(machine).cuda,
        base=base,
        patch=mending.patch_from(top, base),
        files=len(mending.files),
        changes=mending.changes,
        unneeded=frozenset(
            mend
            for mend in mending.changes
            if mend.file in mending.originals and is_needed(mend, analysis.source_scan) is False
        ),
        remaining=tuple(remaining),
        fitting=fitting,
        written=write,
    )
