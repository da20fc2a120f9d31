"""The one place where an error becomes text."""

from __future__ import annotations

import errno
import os
from dataclasses import replace
from pathlib import Path

from extsmith.model.cause import Cause, Evidence, Fix
from extsmith.model.errors import ExtsmithError
from extsmith.model.explanation import ExplainedError, Explanation
from extsmith.report.console import show_json, show_problem
from extsmith.report.documents import explanation_document
from extsmith.report.explanation import render, render_causes
from extsmith.system.disk_space import MOVING, moving_command
from extsmith.system.settings import cache_dir

_NO_LOCKS = (errno.ENOLCK, errno.ENOSYS, errno.EOPNOTSUPP)  # Lustre and NFS can be mounted without them
_OS_ERROR_CODES = {
    errno.ENOSPC: "disk-full",
    errno.EDQUOT: "disk-full",
    errno.EACCES: "permission-denied",
    errno.EPERM: "permission-denied",
    errno.EROFS: "permission-denied",
    errno.ENOMEM: "out-of-memory",
}


def _cache() -> Path | None:
    try:
        return cache_dir()
    except OSError:
        return None


def _move_cache(summary: str) -> Fix:
    return Fix(summary, (moving_command(_cache() or Path("/")),))


def _from_os_error(error: OSError) -> ExtsmithError:
    code, cache = _OS_ERROR_CODES.get(error.errno or 0, "path-problem"), _cache()
    summary = f"{error.strerror}: {error.filename}" if error.filename else str(error)
    file = Path(os.fsdecode(error.filename)) if isinstance(error.filename, str | bytes | Path) else None
    if file and cache and (file.is_relative_to(cache) or cache.is_relative_to(file)):
        why = "its disk is mounted without file locks" if error.errno in _NO_LOCKS else error.strerror
        fix = _move_cache("Move it to a disk that you can write to and that has a few GB free")
        cause = Cause(code, f"the cache in {cache} cannot be used: {why}", fixes=(fix,))
        return ExtsmithError(replace(cause, evidence=(Evidence(summary),)))
    fixes = () if code == "out-of-memory" else (_move_cache("If that is extsmith's cache, move it"),)
    return ExtsmithError(Cause(code, summary, fixes=fixes))


def _with_cache_fix(cause: Cause) -> Cause:
    """Builds run in the cache, so the full disk is usually the cache's."""
    if cause.code != "disk-full":
        return cause
    others = (fix for fix in cause.fixes if not any(command.startswith(MOVING) for command in fix.commands))
    return replace(
        cause, fixes=(_move_cache(f"If the full disk holds the cache, {_cache()}, move it"), *others)
    )


def show_failure(error: ExtsmithError | OSError, *, as_json: bool, **more_keys: object) -> int:
    """Returns the exit status."""
    failure = _from_os_error(error) if isinstance(error, OSError) else error
    causes = tuple(map(_with_cache_fix, failure.causes))
    explained = replace(failure.explanation, causes=causes) if isinstance(failure, ExplainedError) else None
    if as_json:
        document = explanation_document(explained or Explanation(causes))
        show_json({**document, "log": failure.log, **more_keys})
    else:
        text = render(explained) if explained else render_causes(causes)
        show_problem(f"{text}\n\n  full log  {failure.log}" if failure.log else text)
    return failure.exit_status
