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
    """Rewrites pip's options as --config-settings=VALUE, since argparse rejects a separate value that starts with a dash."""
    rewritten: list[str] = []
    words = iter(arguments)
    for word in words:
        name, equals, value = word.partition("=")
        if word == "--":
            return [*rewritten, word, *words]
        if name in OLD_OPTIONS and (given := value if equals else next(words, None)) is not None:
            rewritten.append(f"--config-settings={OLD_OPTIONS[name]}={given}")
        elif word in _SETTING_OPTIONS and (given := next(words, None)) is not None:
            rewritten.append(f"--config-settings={given}")
        else:
            rewritten.append(word)
    return rewritten


def words_of(value: str) -> list[str]:
    try:
        return shlex.split(value)
    except ValueError:  # a lone quote is part of its word
        return value.split()


def switches_in(settings: ConfigSettings) -> tuple[str, ...]:
    return tuple(word for key, value in settings if key in OLD_OPTIONS for word in words_of(value))
