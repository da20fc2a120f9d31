"""Builds a finding's fixes for the log's platform, and the remedy that `install` can apply automatically."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterable, Iterator, Mapping

from extsmith.diagnose.finding import DiagnosisContext, Finding
from extsmith.diagnose.placeholders import placeholder_values
from extsmith.knowledge.causes import FixTemplate, advice
from extsmith.knowledge.signatures import Signature
from extsmith.model.cause import Fix, Remedy

PLACEHOLDER = re.compile(r"\{([a-z_]+)\}")
_WORD = re.compile(r"\w[\w.+-]*", re.ASCII)
_TRUSTED = ("arch_list",)  # built by extsmith from digits, and quoted in its template
_SAFE_IN_QUOTES = re.compile(r"[\w./][\w .+:;/\\@#=<>,\[\]~-]*", re.ASCII)  # for cmd and PowerShell alike
_EXPORT = re.compile(r"export (\w+)=(.*)")
_MAX_FIXES = 4


def fill(template: str, values: Mapping[str, str]) -> str | None:
    if all(name in values for name in PLACEHOLDER.findall(template)):
        return PLACEHOLDER.sub(lambda found: values[found[1]], template)
    return None


def _command(template: str, values: Mapping[str, str], system: str) -> str | None:
    """A value from the log enters a command only as a plain word, or quoted as a whole argument."""
    safe = {name: value for name, value in values.items() if _WORD.fullmatch(value) or name in _TRUSTED}
    for name in PLACEHOLDER.findall(template):
        value = values.get(name, "")
        if name in safe or not value or f" {{{name}}} " not in f"{template} ":
            continue
        if system != "windows" and value.isprintable():
            safe[name] = shlex.quote(value)
        elif _SAFE_IN_QUOTES.fullmatch(value):
            safe[name] = value if value == "." else f'"{value}"'
    command = fill(template, safe)
    if not command or system != "windows":
        return command
    variable = _EXPORT.fullmatch(command)
    return (
        'set "{}={}"'.format(variable[1], variable[2].strip("'\"")) if variable else command.replace("'", '"')
    )


def _applicable(
    templates: list[FixTemplate], values: Mapping[str, str], context: DiagnosisContext
) -> Iterator[Fix]:
    groups = set()
    for template in templates:
        if template.toolchain and not (context.spec or context.has("packaged")):
            template = template._replace(run=['eval "$(extsmith env)"  # then run your command again'])
        if "force_build" in values and any(
            "--no-cache-dir" in run and "{spec}" in run for run in template.run
        ):
            # Without the variable, its setup.py would download the same wheel again.
            template = template._replace(run=["export {force_build}=TRUE", *template.run])
        summary = fill(template.summary, values)
        commands = [_command(command, values, context.system) for command in template.run]
        # `install` has just run, or cannot run on this platform.
        useless = template.automatic and (context.built_here or context.system != "linux")
        useless |= (template.after_failure and context.from_source) or template.unless in values
        if (
            summary
            and all(commands)
            and context.system in template.on
            and template.group not in groups
            and not useless
        ):
            groups.add(template.group or summary)
            yield Fix(summary, tuple(filter(None, commands)), template.kind)


def _force_build_variable(texts: Iterable[str]) -> str | None:
    """For a project that the texts name, if its setup.py downloads a wheel unless it is told to build."""
    from extsmith.knowledge.notes import included_notes  # slow to import

    words = set(re.findall(r"\w+", " ".join(texts).lower().replace("-", "_")))
    named = (note for note in included_notes().projects if words.intersection(note.imports + note.libraries))
    return next(filter(None, (note.force_build_variable for note in named)), None)


def fixes_for(
    finding: Finding, signature: Signature | None, context: DiagnosisContext, lines: Iterable[str] = ()
) -> tuple[Fix, ...]:
    """`lines` are those of the log that show the finding."""
    values = placeholder_values(finding, context)
    if variable := _force_build_variable([context.spec or "", *lines]):
        values["force_build"] = variable
    own = [FixTemplate(summary=signature.fix, run=signature.run)] if signature and signature.fix else []
    specific = list(_applicable(own, values, context))
    usual = [template for template in advice(finding.code) if not (specific and template.general)]
    return (*specific, *_applicable(usual, values, context))[:_MAX_FIXES]


def _is_provisioned(finding: Finding) -> bool:
    named = finding.values.get("library") and finding.values.get("conda")
    return finding.code == "system-library-missing" and bool(named)


def remedy_for(finding: Finding) -> Remedy | None:
    tools = ("gcc", "cuda", "cmake")
    tool, standard = finding.values.get("tool"), finding.values.get("standard", "")
    remedy = Remedy(
        at_least=tuple(pair for pair in finding.at_least.items() if pair[0] in tools),
        at_most=tuple(pair for pair in finding.at_most.items() if pair[0] in tools),
        standard=int(standard) if finding.code == "cxx-standard-too-low" and standard.isdecimal() else None,
        build_tools=frozenset(
            {tool} & {"make", "cmake"} if tool and finding.code == "build-tool-missing" else ()
        ),
        build_requirements=tuple(finding.requires),
        variables=tuple(finding.variables.items()),
        libraries=(finding.values["library"],) if _is_provisioned(finding) else (),
        files=(finding.values["absent"],) if finding.values.get("absent") else (),
        fewer_jobs=finding.code == "out-of-memory",
    )
    return None if remedy == Remedy() else remedy
