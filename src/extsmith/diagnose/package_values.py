"""The {placeholders} that name the failing package, its source and its published wheels."""

from __future__ import annotations

import re
from dataclasses import replace

from extsmith.diagnose.finding import DiagnosisContext, Finding
from extsmith.diagnose.packages import (
    Package,
    canonical,
    failing_import,
    first_mentioned,
    logged_version,
    package_named,
)
from extsmith.knowledge.files import table
from extsmith.knowledge.libraries import belongs
from extsmith.model.environment import Environment
from extsmith.model.version import dotted

_AT_IMPORT = re.compile(r"(?i)importerror|dlopen\(|dll load failed|undefined symbol: ")
_IN_A_BUILD = ("building", "compile-failed", "jit")
_TITLE_LENGTH = 150
# Under `values` in facts.toml, by the cause that they belong to.
_NAMED_BY_PIP = {
    "python-dependency-missing": ("outdated", "unlisted", "unmatched"),
    "extension-not-built": ("outdated",),
    "network-failure": ("withdrawn",),
}


def package_values(finding: Finding, context: DiagnosisContext, line: str) -> dict[str, str]:
    """`line` is the error in the log."""
    logged = context.build.values
    named = next((logged[key] for key in _NAMED_BY_PIP.get(finding.code, ()) if key in logged), None)
    at_import = finding.code in table("fixes")["codes"]["import"] or bool(_AT_IMPORT.search(line))
    at_import |= finding.code == "inconclusive" and not any(map(context.has, _IN_A_BUILD))
    imported = failing_import(context.text, line) if at_import and not named else None
    built = logged.get("failed_package") or logged.get("built_package") or logged.get("built_module")
    if not (built or imported or named or context.spec or "typed_spec" in logged):
        guess = _from_prose(context)
        if guess and at_import and context.has("importing"):
            imported = guess
        elif guess and not at_import and not context.has("jit"):
            built = guess.name
    # A module that a build script lacks is not the package being built.
    lacking = finding.code == "python-dependency-missing" and built and context.has("building")
    # A missing kernel is usually torch's own, whichever Python package called it.
    if imported and finding.code == "arch-not-built" and not imported.note and not _AT_IMPORT.search(line):
        imported = None
    if imported and imported.name in table("fixes")["packages"]["tools"]:
        imported = None
    if imported and imported.name != "torch" and not (lacking and not imported.note):
        is_built = bool(built) and package_named(built or "").name == imported.name
        values = _of(imported, context) | {"imported": imported.name}
        failed = {"its_build_failed": "yes", "spec": context.spec or logged.get("typed_spec", values["spec"])}
        return values | (failed if is_built and "failed_package" in logged else {})
    if named:
        return _of(package_named(named), context)
    if built and not context.spec:
        values = _of(package_named(built), context) | {"built": built}
        return values | {"spec": _built_from(values["package"], values["spec"], context)}
    if built and context.system != "linux":  # there, a published wheel is the best way around a failed build
        return _of(package_named(built), context) | {"built": built, "spec": context.spec or ""}
    return {"spec": context.spec or logged.get("typed_spec", ""), "in_torch": "yes" if imported else ""}


def _built_from(package: str, usual_source: str, context: DiagnosisContext) -> str:
    """What to give pip, so that it builds the same source again."""
    logged = context.build.values
    if given := logged.get("pinned_package") or logged.get("typed_spec"):
        return given
    typed = logged.get("typed_name", "")
    unpacked = logged.get("built_package", "") if context.has("from-sdist") else ""
    from_index = unpacked or (typed if package_named(typed).name == package else "")
    is_checkout = context.has("checkout-built") or context.has("in-setup-folder")
    return from_index if is_checkout else usual_source or from_index


def _from_prose(context: DiagnosisContext) -> Package | None:
    """A report often names its package only in the title, or in the command that was typed."""
    typed = package_named(context.build.values.get("typed_name", ""))
    if typed.note or typed.name in table("fixes")["packages"]["on_index"]:
        return typed
    named = first_mentioned(context.text[:_TITLE_LENGTH].lower(), context.text)
    return named if named and named.name != "torchvision" else None  # which every list of versions has


def _of(package: Package, context: DiagnosisContext) -> dict[str, str]:
    note, data = package.note, table("fixes")["packages"]
    repository = note.repository if note else None
    version = None
    if note and package.name in data["keep_version"]:
        version = logged_version(package.name, context.text) or logged_version(note.imports[0], context.text)
    # A name that the log only mentions may be another project's on the index.
    is_distribution = package.installed and not (package.egg or package.is_module_name)
    is_on_index = note or package.name in data["on_index"] or is_distribution
    known_source = table("fixes")["sources"].get(canonical(package.name), "")
    source = known_source or (package.name if is_on_index and package.name not in data["vendored"] else "")
    if repository:
        folder = f"#subdirectory={repository.subdirectory}" if repository.subdirectory else ""
        source = f"git+{repository.url}@{repository.releases[0][1]}{folder}"
    values = {
        "package": package.name,
        "release": f"{package.name}=={version}" if version else package.name,
        "spec": package.folder or source,
        "checkout": package.folder or "",
        "installed": "yes" if package.installed else "",
        "egg": "yes" if package.egg else "",
        "own_source": source,
        "known_source": known_source,
        "own_module": package.name if package.installed and package.name.isidentifier() else "",
        "reveal": package.reveal or "",
        "compiled": "yes" if note or belongs(package.name, "compiled-module") else "",
        **{kind: "yes" for kind, names in data.items() if package.name in names},
    }
    if not note:
        return values
    gpu = next((gpu.arch for gpu in context.environment.gpus if gpu.arch), None)
    if note.gpus and gpu and gpu not in note.gpus:
        values["unsupported_gpu"] = f"it needs a GPU of {note.gpus}, and this one is {gpu}"
    return {
        **values,
        "catalogued": "yes",
        "own_module": next((name for name in (*note.libraries, *note.imports) if "*" not in name), ""),
        "force_build": note.force_build_variable or "",
        "alternative": note.alternative or "",
        "needs_nvidia": "yes" if note.gpus else "",
        **_published(package.name, repository.releases[0][0] if repository else None, context),
    }


def _published(name: str, version: str | None, context: DiagnosisContext) -> dict[str, str]:
    from extsmith.knowledge.publishers import addresses, compute_of, publishers_covering  # slow to import

    machine = context.environment
    usual_processor = "aarch64" if context.system == "macos" else "x86_64"
    machine = replace(machine, system=context.system, processor=machine.processor or usual_processor)
    torch = machine.torch
    is_known = bool(torch and torch.version and compute_of(torch))
    for row in publishers_covering(name, machine):
        urls = addresses(row, name, machine, [version] if version else []) if is_known else []
        # A page that is the same for every torch would let pip take the wheel of another.
        if urls and not row.third_party and row.kind != "index" and "{torch" in row.urls[0]:
            return {"wheel_url" if row.kind == "template" else "wheel_links": urls[-1]}
        page = re.split(r"/download/|/[^/]*\{", row.urls[0])[0].replace("api.github.com/repos", "github.com")
        maker = "a third party" if row.third_party else "its makers"
        return {"wheel_page": page, "wheel_publisher": maker, "wheel_for": _wheel_for(machine)}
    return {}


def _wheel_for(machine: Environment) -> str:
    torch = machine.torch
    known = {"torch": torch and torch.version, "CUDA": torch and torch.cuda, "Python": machine.python.version}
    return ", ".join(
        f"{name} {dotted(value[:2])}" if value else f"your {name}" for name, value in known.items()
    )
