"""Switches that a setup.py reads from its command line, such as --cuda_ext."""

from __future__ import annotations

import shlex

from extsmith.model.spec import ConfigSettings

# pip's old options, and the config setting that setuptools takes for each.
OLD_OPTIONS = {
    "--global-option": "--global-option",
    "--build-option": "--build-option",
    "--install-option": "--build-option",
}
_SETTING_OPTIONS = ("-C", "--config-settings", "--config-setting")


def as_config_settings(arguments: list[str]) -> list[str]:
    """Spells pip's ways to pass a switch so that argparse, which takes a leading dash for an option, reads them."""
    spelt: list[str] = []
    words = iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if word == "--":
            return [*spelt, word, *words]
        if name in OLD_OPTIONS and (given := value if equals else next(words, None)) is not None:
            spelt.append(f"--config-settings={OLD_OPTIONS[name]}={given}")
        elif word in _SETTING_OPTIONS and (given := next(words, None)) is not None:
            spelt.append(f"--config-settings={given}")
        else:
            spelt.append(word)
    return spelt


def words_of(value: str) -> list[str]:
    try:
        return shlex.split(value)
    except ValueError:  # a lone quote is part of its word
        return value.split()


def switches_in(settings: ConfigSettings) -> tuple[str, ...]:
    return tuple(word for key, value in settings if key in OLD_OPTIONS for word in words_of(value))
