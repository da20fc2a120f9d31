"""Passes a diagnosed failure to the `extsmith run` above the installer, so that it is not diagnosed again."""

from __future__ import annotations

import pickle
from pathlib import Path

from extsmith.compile.events import state_folder
from extsmith.model.errors import ExtsmithError
from extsmith.model.explanation import ExplainedError, Explanation

_FILE = "installer-failure"


def failure_file() -> Path | None:
    """None outside `extsmith run`."""
    state = state_folder()
    return state and state / _FILE


def save_failure(file: Path, error: ExtsmithError) -> None:
    explanation = error.explanation if isinstance(error, ExplainedError) else Explanation(error.causes)
    file.write_bytes(pickle.dumps((explanation, error.log)))


def saved_failure(state: Path) -> ExplainedError | None:
    if not (state / _FILE).exists():
        return None
    explanation, log = pickle.loads((state / _FILE).read_bytes())
    return ExplainedError(explanation, log=log)
