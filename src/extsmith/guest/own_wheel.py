"""Makes a setup.py build, where its bdist_wheel command would download a wheel of the project itself.

Such a wheel is chosen by its name alone, and is not the source that was asked for. Any other download is left alone.
"""

import contextlib
import functools
import importlib.util
import json
import os
import re
import sys
from typing import Any, Callable, Dict, Iterator, List, Optional, Set

_WHEEL_URL = re.compile(r"https?://[^\s\"']+/([^\s\"'/-]+)-[^\s\"'/]+\.whl(?:\?[^\s\"']*)?(?![\w./-])")
# The ways to download: a module, and the path of a function in it. The last two may run curl, wget or pip.
_DOWNLOADERS = (
    ("urllib.request", "OpenerDirector.open"),
    ("requests", "Session.request"),
    ("subprocess", "Popen.__init__"),
    ("os", "system"),
)
_BUILD_COMMANDS = {"build", "install"}  # which the standard bdist_wheel runs


def _canonical(name: str) -> str:
    return re.sub(r"[-_.]+", "-", name).lower()


def _texts(value: Any) -> Iterator[str]:
    if isinstance(value, (list, tuple)):
        for item in value:
            yield from _texts(item)
    elif isinstance(getattr(value, "full_url", value), str):
        yield getattr(value, "full_url", value)


def _checking(original: Callable[..., Any], check: Callable[[str], None]) -> Callable[..., Any]:
    @functools.wraps(original)
    def checked(*arguments: Any, **options: Any) -> Any:
        for text in _texts([*arguments, *options.values()]):
            check(text)
        return original(*arguments, **options)

    return checked


@contextlib.contextmanager
def _watching_downloads(check: Callable[[str], None]) -> Iterator[None]:
    with contextlib.ExitStack() as stack:
        for module, path in _DOWNLOADERS:
            if importlib.util.find_spec(module):
                *owners, name = path.split(".")
                owner = functools.reduce(getattr, owners, importlib.import_module(module))
                stack.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, _checking(getattr(owner, name), check))
        yield


def _offer(url: str, request: Optional[Dict[str, Any]], file: str) -> None:
    """Ends the build if extsmith has asked for this address, to inspect the wheel. See wheelhouse/own_wheel.py."""
    if request and url not in request["known"]:
        with open(file, "w", encoding="utf-8") as stream:
            json.dump(dict(request, url=url), stream)
        os._exit(1)  # the script might catch an exception


def _standard_run(command: Any) -> Any:
    """The `run` of setuptools' or wheel's own bdist_wheel. None if the project has not replaced it."""
    runs = [(kind.__module__, vars(kind)["run"]) for kind in type(command).__mro__ if "run" in vars(kind)]
    standard = next((run for module, run in runs if module.endswith((".bdist_wheel", "._bdist_wheel"))), None)
    return None if standard is runs[0][1] else standard


def install(module: Any, settings: Dict[str, Any]) -> None:
    """`module` is setuptools.dist."""
    run_command = module.Distribution.run_command
    running: List[str] = []  # the commands, innermost last
    started: Set[str] = set()  # since the last refused download

    def run_bdist_wheel(distribution: Any, command: Any, standard_run: Any) -> None:
        from email.message import Message
        from urllib.error import HTTPError

        refused = []
        # With nothing to compile, the download may be the only way that the project has.
        # Such projects override has_ext_modules() to get a platform tag.
        can_build = bool(distribution.ext_modules)

        def check(text: str) -> None:
            found = _WHEEL_URL.search(text) if running[-1] == "bdist_wheel" else None
            is_own = found and _canonical(found.group(1)) == _canonical(distribution.get_name())
            if found and is_own and (can_build or settings["offline"]):
                if can_build:
                    _offer(found.group(0), settings["request"], settings["file"])
                refused.append(found.group(0))
                started.clear()
                print("extsmith: building from source, not downloading the project's wheel", file=sys.stderr)
                # As for a wheel that does not exist, which most such scripts answer by building.
                raise HTTPError(found.group(0), 404, "extsmith does not download this wheel", Message(), None)

        try:
            with _watching_downloads(check):
                run_command(distribution, "bdist_wheel")
        except (Exception, SystemExit):
            if not (refused and can_build) or started & _BUILD_COMMANDS:
                raise
        if refused and can_build and "install" not in started:  # the script has no fallback of its own
            standard_run(command)

    def watched(distribution: Any, name: str) -> None:
        started.add(name)
        running.append(name)
        try:
            command = distribution.get_command_obj(name) if name == "bdist_wheel" else None
            standard_run = command and _standard_run(command)
            if standard_run:
                run_bdist_wheel(distribution, command, standard_run)
            else:
                run_command(distribution, name)
        finally:
            running.pop()

    module.Distribution.run_command = watched
