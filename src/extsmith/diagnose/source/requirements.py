"""What a project itself requires: in its requirements, by stopping its setup.py, or with #error."""

from __future__ import annotations

import re
from collections.abc import Iterator

from packaging.requirements import InvalidRequirement, Requirement
from packaging.specifiers import InvalidSpecifier, SpecifierSet

from extsmith.diagnose.finding import Finding
from extsmith.diagnose.source.context import CheckContext
from extsmith.knowledge import versions
from extsmith.model.cause import Fix
from extsmith.model.check_result import Problem
from extsmith.model.source_scan import Mention, Obstacle, Recipe
from extsmith.model.version import dotted

_CODES: dict[Obstacle, str] = {
    "newer torch": "torch-too-old",
    "older torch": "torch-too-new",
    "gpu": "torch-without-gpu-support",
    "system": "platform-unsupported",
}
_TOPICS = {
    r"cuda|nvcc": "cuda-torch-mismatch",
    r"torch": "torch-too-old",
    r"python": "python-version-unsupported",
    r"variable": "setting-malformed",
}


def torch_pins(recipe: Recipe) -> Iterator[tuple[Requirement, Mention]]:
    for mention in recipe.requirements:
        try:
            requirement = Requirement(mention.name)
        except InvalidRequirement:
            continue
        if requirement.name.lower() == "torch" and not requirement.marker:
            yield requirement, mention


def _requirements(context: CheckContext) -> Iterator[Problem]:
    torch = context.config.torch
    wheels = versions.torch_wheels(torch.version or ())
    spellings = [torch.full_version] if torch.full_version else [dotted(torch.version or ())]
    spellings += [dotted(wheels.version)] if wheels and len(torch.version or ()) < 3 else []
    for requirement, mention in torch_pins(context.source_scan.recipe):
        if any(requirement.specifier.contains(spelling, prereleases=True) for spelling in spellings):
            continue
        allowed = [
            known.version
            for known in versions.all_torch_wheels()
            if dotted(known.version) in requirement.specifier
        ]
        later = [release for release in allowed if release > (torch.version or ())]
        summary = f"the project asks for {requirement}; this is {torch}"
        if allowed and not later:
            finding = Finding("torch-too-new", summary, at_most={"torch": allowed[-1][:2]})
        else:
            finding = (
                Finding("torch-too-old", summary, at_least={"torch": later[0][:2]})
                if later
                else Finding("requirement-conflict", summary)
            )
        is_release = re.fullmatch(r"[\d.]+(\+.*)?", spellings[0] or "") is not None
        yield context.problem(
            "torch", finding, [mention.place], sure=mention.sure and context.with_dependencies and is_release
        )


def _python(context: CheckContext) -> Iterator[Problem]:
    mention, python = context.source_scan.recipe.python_requires, context.config.python
    try:
        if not mention or not python or dotted(python) in SpecifierSet(mention.name):
            return
    except InvalidSpecifier:
        return
    finding = Finding(
        "python-version-unsupported", f"the project asks for Python {mention.name}; this is {dotted(python)}"
    )
    yield context.problem("python", finding, [mention.place], sure=mention.sure)


def _by_topic(text: str) -> str:
    return next(
        (code for pattern, code in _TOPICS.items() if re.search(pattern, text, re.IGNORECASE)), "source-error"
    )


def problems(context: CheckContext) -> Iterator[Problem]:
    recipe, config = context.source_scan.recipe, context.config
    obstacle = context.source_scan.obstacle
    yield from _requirements(context)
    yield from _python(context)
    gpu = next((extension for extension in recipe.gpu_extensions if extension.sure), None)
    if gpu and not config.cuda and not config.rocm:
        why = (
            f"{config.torch} has no CUDA"
            if config.torch.variant != "cuda"
            else "the build is to be without it"
        )
        summary = f"{gpu.name} is always built for CUDA, and {why}"
        finding = Finding("torch-without-gpu-support", summary, values={"gpu_extension": gpu.name})
        yield context.problem("gpu", finding, [gpu.place], sure=True)
    elif refusal := recipe.refusal:
        finding = Finding(
            _CODES[obstacle] if obstacle else _by_topic(refusal.name),
            f"{refusal.place.file} stops: {refusal.name}",
        )
        yield context.problem("refusal", finding, [refusal.place], sure=bool(obstacle))
    for option in recipe.unknown_options:
        known = f"It looks for {', '.join(sorted(recipe.options))}" if recipe.options else "It looks for none"
        finding = Finding("setting-malformed", f"this revision's setup.py has no switch {option}")
        yield context.problem(option, finding, [], sure=True, fixes=[Fix(f"leave it out. {known}")])
    for error in context.source_scan.errors:
        finding = Finding(
            _by_topic(error.name).replace("cuda-torch-mismatch", "cuda-too-old"),
            f"the source stops with #error: {error.name}",
        )
        yield context.problem(f"#error {error.name}", finding, [error.place], sure=is_about_torch(error))


def is_about_torch(error: Mention) -> bool:
    """Any other #error may depend on a tool that `install` has yet to choose."""
    return "torch" in error.name.lower()
