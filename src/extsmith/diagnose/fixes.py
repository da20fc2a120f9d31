"""Words the fixes of a finding for the log's platform, and says which part `install` can carry out."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator, Mapping

from extsmith.diagnose.blanks import blanks
from extsmith.diagnose.finding import DiagnosisContext, Finding
from extsmith.knowledge.causes import FixTemplate, advice
from extsmith.knowledge.signatures import Signature
from extsmith.model.cause import Fix, Remedy

BLANK = re.compile(r"\{([a-z_]+)\}")
_WORD = re.compile(r"\w[\w.+-]*", re.ASCII)
_OUR_OWN = ("arch_list",)  # put together by the judge from digits, and quoted in its template
_INERT_IN_QUOTES = re.compile(r"[\w./][\w .+:;/\\@#=<>,\[\]~-]*", re.ASCII)  # for cmd and PowerShell alike
_EXPORT = re.compile(r"export (\w+)=(.*)")
_MOST = 4


def fill(template: str, values: Mapping[str, str]) -> str | None:
    if all(name in values for name in BLANK.findall(template)):
        return BLANK.sub(lambda found: values[found[1]], template)
    return None


def _command(template: str, values: Mapping[str, str], system: str) -> str | None:
    """A value from the log enters a command only as a plain word, or quoted as a whole argument."""
    safe = {name: value for name, value in values.items() if _WORD.fullmatch(value) or name in _OUR_OWN}
    for name in BLANK.findall(template):
        value = values.get(name, "")
        if name in safe or not value or f" {{{name}}} " not in f"{template} ":
            continue
        if system != "windows" and value.isprintable():
            safe[name] = shlex.quote(value)
        elif _INERT_IN_QUOTES.fullmatch(value):
            safe[name] = value if value == "." else f'"{value}"'
    command = fill(template, safe)
    if not command or system != "windows":
        return command
    variable = _EXPORT.fullmatch(command)
    return (
        'set "{}={}"'.format(variable[1], variable[2].strip("'\"")) if variable else command.replace("'", '"')
    )


def _applicable(
    options: list[FixTemplate], values: Mapping[str, str], case: DiagnosisContext
) -> Iterator[Fix]:
    groups = set()
    for option in options:
        if option.toolchain and not (case.spec or case.has("packaged")):
            option = option._replace(run=['eval "$(extsmith env)"  # then run your command again'])
        summary = fill(option.say, values)
        commands = [_command(command, values, case.system) for command in option.run]
        # `install` has just run, or cannot run on this platform.
        useless = option.automatic and (case.built_here or case.system != "linux")
        useless |= (option.after_failure and case.from_source) or option.unless in values
        if (
            summary
            and all(commands)
            and case.system in option.on
            and option.group not in groups
            and not useless
        ):
            groups.add(option.group or summary)
            yield Fix(summary, tuple(filter(None, commands)), option.kind)


def fixes_for(finding: Finding, row: Signature | None, case: DiagnosisContext) -> tuple[Fix, ...]:
    values = blanks(finding, case)
    own = [FixTemplate(say=row.fix, run=row.run)] if row and row.fix else []
    specific = list(_applicable(own, values, case))
    usual = [option for option in advice(finding.code) if not (specific and option.general)]
    return (*specific, *_applicable(usual, values, case))[:_MOST]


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
