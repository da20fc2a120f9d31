"""The build options in force, in the form that records hold."""

from __future__ import annotations

import fnmatch
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any, NamedTuple

from extsmith.knowledge.files import table
from extsmith.knowledge.secrets import harmless_or_none, is_harmless, without_secrets
from extsmith.model.spec import ConfigSettings
from extsmith.pipeline.digests import digests_of, is_among
from extsmith.system.settings import Settings

_NATIVE = "=native"


def matches(variable: str, kind: str, data_file: str = "variables") -> bool:
    """Whether a list of patterns in a data file includes the variable."""
    return any(fnmatch.fnmatchcase(variable, pattern) for pattern in table(data_file)[kind])


def is_option(variable: str, read: Iterable[str]) -> bool:
    """`read` are the variables that the project's build reads."""
    if matches(variable, "flags", "wheelhouses"):
        return True
    return (
        variable in read
        and not matches(variable, "not_options", "wheelhouses")
        and not matches(variable, "incidental")
    )


def options_in_force(
    settings: Settings,
    config_settings: ConfigSettings,
    read: Iterable[str],
    supplied: Iterable[tuple[str, str]] = (),
) -> dict[str, Any]:
    """With every value, so not to be stored as they are."""
    read, in_force = set(read), {**settings.environ, **dict(supplied)}
    # Empty flags are no flags, but a script can tell an empty variable from one that is not set.
    given = [(name, value) for name, value in sorted(in_force.items()) if value or name in read]
    return {
        "config_settings": [[key, value] for key, value in config_settings],
        "variables": {name: value for name, value in given if is_option(name, read)},
        "no_mend": settings.no_mend,
    }


class Option(NamedTuple):
    label: str  # as the user writes it: "CXXFLAGS" or "-C mode"
    value: str | None  # None where a record does not have it

    def __str__(self) -> str:
        shown = harmless_or_none(self.name, self.value)
        return self.label if shown is None or self == _NO_MEND else f"{self.label}={shown}"

    @property
    def name(self) -> str:
        return self.label.removeprefix("-C ")


_NO_MEND = Option("--no-mend", "")


def listed(options: Mapping[str, Any]) -> list[Option]:
    found = [Option(f"-C {key}", value) for key, value in options.get("config_settings", ())]
    found += [Option(name, value) for name, value in options.get("variables", {}).items()]
    return found + [_NO_MEND] * bool(options.get("no_mend"))


def for_a_wheel(options: Mapping[str, Any]) -> dict[str, Any]:
    """Harmless values, and digests of the others. Which options are tuned to this processor is kept too."""
    given = [(each, each.value or "") for each in listed(options)]
    hidden = [(each, value) for each, value in given if not is_harmless(each.name, value)]
    more = {
        "digests": digests_of((each.name, value) for each, value in hidden),
        "native": [each.label for each, value in hidden if _NATIVE in value],
    }
    return without_secrets(options) | {key: value for key, value in more.items() if value}


def tuned_to_a_processor(recorded: Mapping[str, Any]) -> list[str]:
    hidden = recorded.get("native") if isinstance(recorded.get("native"), list) else None
    return [
        str(each)
        for each in listed(recorded)
        if _NATIVE in (each.value or "") or each.label in (hidden or ())
    ]


def lacking(recorded: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    """The options that were given and that the record does not show to be the same."""
    own, digests = listed(recorded), recorded.get("digests", ())

    def is_recorded(option: Option) -> bool:
        is_hidden = Option(option.label, None) in own
        return option in own or bool(is_hidden and is_among(option.name, option.value or "", digests))

    return [str(each) for each in listed(given) if not is_recorded(each)]


def further(recorded: Mapping[str, Any], given: Mapping[str, Any]) -> list[str]:
    """The recorded options that were not given, where all that were given are recorded."""
    left = listed(recorded)
    for option in listed(given):
        with suppress(ValueError):
            left.remove(option if option in left else Option(option.label, None))
    return list(map(str, left))
