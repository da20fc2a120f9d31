"""Links programs with objects that name the private copy, since the build may run them.

paths.py compiles a library's objects with the user's paths in their macros. A generator that linked such an object
would write into the user's folder.
"""

from __future__ import annotations

import hashlib
import json
import os
import shutil
import subprocess
import tempfile
from contextlib import suppress
from pathlib import Path

from extsmith.compile.commands import links
from extsmith.compile.events import state_folder
from extsmith.compile.path_map import MAP_VARIABLE
from extsmith.cxx.arguments import has_option, last_value, option_values, parse_arguments, without_options

_FOLDER = "original-commands"  # in the state folder


def _record_of(file: Path, state: Path) -> Path:
    """By content, since the object may be moved into an archive."""
    return state / _FOLDER / hashlib.sha256(file.read_bytes()).hexdigest()


def record_original_command(program: list[str], arguments: list[str], state: Path) -> None:
    """`arguments` are those of a finished compile, before its macros were changed."""
    if (output := last_value(arguments, "-o")) and os.path.isfile(output):
        (state / _FOLDER).mkdir(exist_ok=True)
        command = [*program, *without_options(arguments, "-o", "-MD", "-MMD", "-MP", "-MF", "-MT", "-MQ")]
        _record_of(Path(output), state).write_text(json.dumps([os.getcwd(), command]))


def _original_object(file: Path, state: Path) -> Path | None:
    record = _record_of(file, state)
    if not record.exists():
        return None
    if not (compiled := record.with_suffix(".o")).exists():
        cwd, command = json.loads(record.read_text())
        partial = f"{record}-{os.getpid()}.o"
        subprocess.run([*command, "-o", partial], cwd=cwd, check=True, capture_output=True)
        os.replace(partial, compiled)
    return compiled


def _original_archive(file: Path, state: Path) -> Path | None:
    folder = Path(tempfile.mkdtemp(dir=state))
    with tempfile.TemporaryDirectory(dir=state) as members:
        subprocess.run(["ar", "x", file.absolute()], cwd=members, check=True, capture_output=True)
        changed = [
            shutil.copyfile(original, member)
            for member in list(Path(members).iterdir())
            if (original := _original_object(member, state))
        ]
        if not changed:
            return None
        archive = shutil.copyfile(file, folder / file.name)
        subprocess.run(["ar", "rs", archive, *changed], check=True, capture_output=True)
    return archive


def _linked_file(option: str, words: list[str], folders: list[str]) -> Path | None:
    """The object or library that one argument of a link names."""
    if option == "-l":
        name = "".join(words).removeprefix("-l")
        files = (Path(folder, f"lib{name}{suffix}") for folder in folders for suffix in (".so", ".a"))
        return next(filter(os.path.isfile, files), None)
    return Path(words[0]) if len(words) == 1 and os.path.isfile(words[0]) else None


def with_original_objects(arguments: list[str]) -> list[str]:
    """If the command links a program, replaces the recorded objects among its inputs."""
    state = state_folder()
    is_program = links(arguments) and not has_option(arguments, "-shared", "-r")
    if not (is_program and MAP_VARIABLE in os.environ and state and (state / _FOLDER).exists()):
        return arguments
    result: list[str] = []
    folders, top = option_values(arguments, "-L"), json.loads(os.environ[MAP_VARIABLE])[2]
    for option, _, words in parse_arguments(arguments):
        file, original = _linked_file(option, list(words), folders), None
        if file and file.suffix in (".o", ".a") and file.resolve().is_relative_to(top):
            with suppress(OSError, subprocess.CalledProcessError):  # the build may have removed the source
                original = (_original_object if file.suffix == ".o" else _original_archive)(file, state)
        result += [str(original)] if original else words
    return result
