"""`explain --here`: adds this machine's facts, and looks at the installed package whose import failed."""

from __future__ import annotations

import re
from dataclasses import replace

from extsmith.binary.facts import InspectedPackage
from extsmith.commands.inspect import inspect
from extsmith.diagnose.binary import BinaryVerdict
from extsmith.diagnose.logs import diagnose
from extsmith.diagnose.logs.context import could_be_from
from extsmith.diagnose.packages import Package, failing_import, hidden_error
from extsmith.logs.reader import read_text
from extsmith.model.cause import Fix
from extsmith.model.environment import Environment
from extsmith.model.errors import UsageError
from extsmith.model.explanation import Explanation
from extsmith.model.parsed_log import ParsedLog
from extsmith.probe.target_machine import this_machine
from extsmith.system.files import read_json
from extsmith.system.processes import ask
from extsmith.system.settings import Settings, load_settings

_IMPORT_SECONDS = 120
_MAY_HIDE_AN_ERROR = ("extension-not-built", "torch-abi-mismatch", "inconclusive")
_INSPECT_KNOWS_MORE = ("extension-not-built", "shared-library-not-found", "bad-input", "inconclusive")
_FROM_ITS_SOURCE = Fix("install it from its project's folder or git URL, or take another of its wheels")


def explain_here(reading: ParsedLog, python: str | None) -> Explanation:
    """Only code from the catalogue is run, never text from the log."""
    settings = load_settings({"python": python})
    here = this_machine(settings)
    if not could_be_from(reading.environment, here) or not here.python.executable:
        return diagnose(reading, here)
    explanation = _with_installed_package(reading, here, settings)
    is_vague = any(cause.code in _MAY_HIDE_AN_ERROR for cause in explanation.causes[:1])
    hidden = hidden_error(reading.text) if is_vague else None
    if not hidden:
        return explanation
    code = hidden[1].reveal
    answer = ask([str(here.python.executable), "-c", code], timeout=_IMPORT_SECONDS)
    if answer.status:
        revealed = _with_installed_package(read_text(answer.errors), here, settings)
        if revealed.causes and revealed.causes[0].code != "inconclusive":
            return replace(revealed, notes=(f"the lines are from running `{code}` here", *revealed.notes))
    result = "works" if answer.ok else f"fails with: {answer.complaint}"
    return replace(explanation, notes=(f"here, `{code}` {result}", *explanation.notes))


def _with_installed_package(reading: ParsedLog, here: Environment, settings: Settings) -> Explanation:
    explanation = diagnose(reading, here)
    if not explanation.causes or "packaged" in reading.build.traits:
        return explanation
    first = explanation.causes[0]
    line = first.evidence[0].text if first.evidence else ""
    package = failing_import(reading.text, line)
    verdict = _inspected(package, settings) if package else None
    if not package or not verdict:
        return explanation
    facts = _install_facts(verdict.inspected)
    if verdict.loads or first.code not in _INSPECT_KNOWS_MORE:
        # The release may decide between projects that share a module, as with mmcv and mmcv-full.
        text = f"{reading.text} {package.name}=={verdict.inspected.version}"
        package = failing_import(text, line) or package
        values = {**reading.build.values, **facts, "here_package": package.name}
        again = diagnose(replace(reading, text=text, build=replace(reading.build, values=values)), here)
        return replace(again, build=reading.build)
    cause = verdict.causes[0]
    fixes = cause.fixes
    if facts.get("here_source") == "" and not package.is_known:
        by_name = f"{verdict.inspected.name}=="
        fixes = tuple(_FROM_ITS_SOURCE if by_name in " ".join(fix.commands) else fix for fix in fixes)
    cause = replace(cause, evidence=(*first.evidence[:1], *cause.evidence), fixes=fixes)
    note = f"the cause is from running `extsmith inspect {verdict.inspected.name}` here"
    return replace(explanation, causes=(cause,), notes=(note,))


def _inspected(package: Package, settings: Settings) -> BinaryVerdict | None:
    """None unless the copy that failed may be the one that is installed here."""
    if package.folder or package.name == "torch" or "tools" in package.kinds:
        return None
    names = dict.fromkeys((package.name, *(package.note.imports[:1] if package.note else ())))
    for name in (name for name in names if re.fullmatch(r"\w[\w.-]*", name)):
        try:
            verdict = inspect([name], settings).verdicts[0]
        except UsageError:  # not installed
            continue
        if verdict.inspected.kind == "installed":
            return verdict
    return None


def _install_facts(inspected: InspectedPackage) -> dict[str, str]:
    """For the placeholders in fixes. `here_source` is left out for an index, and is empty for a wheel file."""
    facts = {
        "here_distribution": inspected.name,
        "here_editable": "yes" if "-e" in inspected.origin else "",
    }
    if (read_json(inspected.path / "direct_url.json") or {}).get("url"):
        facts["here_source"] = "" if inspected.is_from_wheel_file else inspected.origin[-1]
    return facts
