"""The variables by which `extsmith run` and `activate()` hand the JIT down to child processes."""

import json
import os
import sys
from typing import Any, Dict, List, Mapping, Sequence

VARIABLE = "EXTSMITH_JIT"
_HERE = os.path.dirname(os.path.abspath(__file__))
_STARTUP = os.path.join(_HERE, "startup")
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(_HERE)))
# The client's own copy of extsmith, without putting its neighbours in front of the standard library.
_START = (
    "import sys; sys.path.insert(0, sys.argv[1]); import extsmith; del sys.path[0]; "
    "sys.path += sys.argv[1:]; from extsmith.jit.builder import main; main()"
)


def _handed() -> Dict[str, Any]:
    """Where there is nothing, extsmith is installed in this very Python."""
    handed: Dict[str, Any] = json.loads(os.environ.get(VARIABLE) or "{}")
    return handed or {
        "python": sys.executable,
        "import_path": [_PACKAGE_PARENT, *(entry for entry in sys.path if os.path.isabs(entry))],
        "replaced": {},
        "added_to_path": [],
    }


def hand_down(of_wrappers: Mapping[str, str], added_to_path: Sequence[str]) -> Dict[str, str]:
    """The variables to set. `of_kit` are others that are being set, which the JIT is to see through."""
    handed, own = _handed(), users_variables()
    handed["replaced"].update(
        (name, [of_wrappers[name], own.get(name)]) for name in of_wrappers if name != "PATH"
    )
    handed["added_to_path"].extend(added_to_path)
    others = [each for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each != _STARTUP]
    return {
        VARIABLE: json.dumps(handed),
        "PYTHONPATH": os.pathsep.join([_STARTUP, *others] if any(others) else [_STARTUP]),
    }


def users_variables() -> Dict[str, str]:
    """This process's variables, less what `extsmith run` set and the program has not changed since.

    The toolchain of `run` was chosen for any build at all. Each load chooses its own.
    """
    handed, variables = _handed(), dict(os.environ)
    for name, (given, before) in handed["replaced"].items():
        if variables.get(name) == given:
            del variables[name]
            variables.update({} if before is None else {name: before})
    path = [entry for entry in os.get_exec_path() if entry not in handed["added_to_path"]]
    return dict(variables, PATH=os.pathsep.join(path))


def builder_command() -> List[str]:
    handed = _handed()
    return [handed["python"], "-I", "-c", _START, *handed["import_path"]]
