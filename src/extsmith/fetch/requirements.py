"""Turns the entries that pip has read from requirements and constraints files into Specs."""

from __future__ import annotations

import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

from packaging.markers import Marker
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from extsmith.fetch.specs import parse_spec, split_marker
from extsmith.fetch.switches import OLD_OPTIONS
from extsmith.model.environment import Python
from extsmith.model.errors import UsageError
from extsmith.model.spec import ConfigSettings, Spec

# A name at the start, else in a URL's fragment, else that of a wheel.
_NAMES = (r"^(\w[\w.-]*)(?:$|[\s\[(<>=!~;@])", r"[#&]egg=([\w.-]+)", r"([\w.]+)-[^/]*\.whl")


def config_setting(text: str) -> tuple[str, str]:
    key, equals, value = text.partition("=")
    if not key or not equals:
        raise UsageError(f"the config setting {text!r} is not of the form KEY=VALUE")
    return key, value


@dataclass(frozen=True)
class RequirementLine:
    """A line of a file. It is parsed only if it is needed, since pip ignores the others."""

    text: str
    place: str = ""  # "FILE, line N: "
    editable: bool = False
    hashes: tuple[str, ...] = ()
    settings: ConfigSettings = ()
    given_as: str | None = None  # the constraints file that pip was given, which has or includes it

    @classmethod
    def from_pip(cls, read: dict[str, Any]) -> RequirementLine:
        settings = [(key, value) for key, value in read["settings"]]
        settings += [(OLD_OPTIONS[option], value) for option, value in read["more"]]
        hashes, given_as = tuple(read["hashes"]), read.get("given_as")
        return cls(read["text"], read["place"], read["editable"], hashes, tuple(settings), given_as)

    @property
    def name(self) -> str:
        found = (re.search(pattern, self.text) for pattern in _NAMES)
        return canonicalize_name(next((match[1] for match in found if match), ""))

    @property
    def is_url(self) -> bool:
        return "/" in self.text

    def spec(self, python: Python) -> Spec | None:
        """None if its marker rules it out."""
        try:
            marker = split_marker(self.text)[1]
            if marker and not Marker(marker).evaluate(dict(python.markers)):
                return None
            spec = parse_spec(self.text, editable=self.editable)
        except UsageError as error:
            cause = error.causes[0]
            raise UsageError(
                self.place + cause.summary, cause.fixes[0].summary if cause.fixes else None
            ) from None
        return replace(spec, hashes=spec.hashes + self.hashes, config_settings=self.settings, listed=True)


def merged(specs: Iterable[Spec]) -> Spec:
    """Combines the entries for one package. A folder or URL satisfies an entry that has only the name."""
    result, *others = specs
    for spec in others:
        extras = tuple(sorted({*result.extras, *spec.extras}))
        hashes = (
            tuple(hash_ for hash_ in result.hashes if hash_ in spec.hashes) or result.hashes or spec.hashes
        )
        if result.hashes and spec.hashes and not set(hashes) & set(spec.hashes):
            raise UsageError(f"the hashes given for {result} in two places have none in common")
        settings, listed = result.config_settings or spec.config_settings, result.listed and spec.listed
        if result.kind == spec.kind == "index":
            both = Requirement(result.location)
            both.specifier &= Requirement(spec.location).specifier
            result = replace(result, location=str(both))
        elif result.kind == "index":
            result = replace(spec, name=result.name)
        elif spec.kind != "index" and _origin(result) != _origin(spec):
            raise UsageError(f"{result} and {spec} are both {result.name}", "Keep one")
        result = replace(result, extras=extras, hashes=hashes, config_settings=settings, listed=listed)
    return result


def _origin(spec: Spec) -> tuple[str, str | None, str | None]:
    return spec.location, spec.revision, spec.subdirectory
