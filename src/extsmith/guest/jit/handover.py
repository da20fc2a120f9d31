"""The variables that `extsmith run` and `activate()` set so that child processes use the JIT."""

import json
import os
import shutil
import sys
from typing import Any, Dict, List, Mapping, Optional, Sequence

VARIABLE = "EXTSMITH_JIT"
_HERE = os.path.dirname(os.path.abspath(__file__))
_STARTUP = os.path.join(_HERE, "startup")
_PACKAGE_PARENT = os.path.dirname(os.path.dirname(os.path.dirname(_HERE)))
# Imports the client's own copy of extsmith. The packages next to it must not hide the standard library.
_START = (
    "import sys; sys.path.insert(0, sys.argv[1]); import extsmith; del sys.path[0]; "
    "sys.path += sys.argv[1:]; from extsmith.jit.builder import main; main()"
)
# Where torch looks for each toolkit by itself: a second variable, above a compiler on PATH, and a fixed folder.
_TOOLKIT_SEARCH = {
    "CUDA_HOME": ("CUDA_PATH", "nvcc", "/usr/local/cuda"),
    "ROCM_HOME": ("ROCM_PATH", "hipcc", "/opt/rocm"),
}


def is_active() -> bool:
    """Whether this process runs under `extsmith run` or `activate()`."""
    return VARIABLE in os.environ


def _inherited() -> Dict[str, Any]:
    """If the variable is not set, extsmith is installed in this Python."""
    state: Dict[str, Any] = json.loads(os.environ.get(VARIABLE) or "{}")
    return state or {
        "python": sys.executable,
        "import_path": [_PACKAGE_PARENT, *(entry for entry in sys.path if os.path.isabs(entry))],
        "replaced": {},
        "added_to_path": [],
    }


def hand_down(
    wrapper_variables: Mapping[str, str],
    added_to_path: Sequence[str],
    replaced_on_path: Optional[Mapping[str, str]] = None,
) -> Dict[str, str]:
    """Returns the variables to set. The arguments are the caller's own changes, which each load undoes."""
    state, own = _inherited(), users_variables()
    for name in wrapper_variables.keys() - {"PATH"}:
        state["replaced"][name] = [wrapper_variables[name], own.get(name)]
    state["added_to_path"].extend(added_to_path)
    state.setdefault("replaced_on_path", {}).update(replaced_on_path or {})
    others = [entry for entry in os.environ.get("PYTHONPATH", "").split(os.pathsep) if entry != _STARTUP]
    return {
        VARIABLE: json.dumps(state, sort_keys=True),
        "PYTHONPATH": os.pathsep.join([_STARTUP, *others] if any(others) else [_STARTUP]),
    }


def users_variables() -> Dict[str, str]:
    """This process's variables, without what `extsmith run` set, unless the program has changed it since.

    `run` chooses a general-purpose toolchain, but each load chooses the one that it needs.
    """
    state, variables = _inherited(), dict(os.environ)
    for name, (given, before) in state["replaced"].items():
        if variables.get(name) == given:
            del variables[name]
            variables.update({} if before is None else {name: before})
    path = [entry for entry in os.get_exec_path() if entry not in state["added_to_path"]]
    path = [state.get("replaced_on_path", {}).get(entry, entry) for entry in path]
    return dict(variables, PATH=os.pathsep.join(path), **_assigned_toolkits())


def _assigned_toolkits() -> Dict[str, str]:
    """A program can choose its toolkit by assigning to `cpp_extension.CUDA_HOME` or `ROCM_HOME`."""
    loader, assigned = sys.modules.get("torch.utils.cpp_extension"), {}
    for name, (other_name, compiler, usual_folder) in _TOOLKIT_SEARCH.items():
        home = getattr(loader, name, None)
        if home:
            found = shutil.which(compiler) or ""
            above = [os.path.dirname(os.path.dirname(path)) for path in (found, os.path.realpath(found))]
            if str(home) not in (os.environ.get(name), os.environ.get(other_name), usual_folder, *above):
                assigned[name] = str(home)
    return assigned


def builder_command() -> List[str]:
    state = _inherited()
    return [state["python"], "-I", "-c", _START, *state["import_path"]]
