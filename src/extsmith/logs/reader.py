"""Reads a log into symptoms and facts."""

from __future__ import annotations

from collections.abc import Iterable
from pathlib import Path
from typing import IO

from extsmith.logs import unpack
from extsmith.logs.cleanup import CleanLog, clean_up
from extsmith.logs.diagnostics import find_diagnostics
from extsmith.logs.excerpts import select_excerpts
from extsmith.logs.facts import find_build, find_environment, find_traits
from extsmith.logs.outcome import (
    error_evidence,
    find_timeline,
    harmless_notices,
    is_wrapper,
    last_message,
    real_errors,
)
from extsmith.logs.symptoms import find_symptoms
from extsmith.model.errors import UsageError
from extsmith.model.parsed_log import ParsedLog


def read_text(text: str) -> ParsedLog:
    return _read(_clean_log(unpack.from_notebook(unpack.text_blocks(text))))


def read_file(path: Path, *, allow_empty: bool = True) -> ParsedLog:
    """Raises UsageError for a file that is missing, binary or too large."""
    try:
        if path.stat().st_size > unpack.MAX_LOG_BYTES:
            raise unpack.too_large()
        with path.open("rb") as stream:
            return read_stream(stream, allow_empty=allow_empty)
    except OSError as error:
        hint = "name a log file, or - to read standard input"
        raise UsageError(f"cannot read {path}: {error.strerror or error}", hint) from error


def read_stream(stream: IO[bytes], *, allow_empty: bool = True) -> ParsedLog:
    log = _clean_log(unpack.blocks(stream))
    if not log.lines and not allow_empty:
        raise UsageError("the log is empty", "capture both streams: pip install -v ... > build.log 2>&1")
    return _read(log)


def _clean_log(blocks: Iterable[bytes]) -> CleanLog:
    return clean_up(select_excerpts(blocks))


def _read(log: CleanLog) -> ParsedLog:
    if not log.lines:
        return ParsedLog()
    traits = find_traits(log)
    diagnostics = find_diagnostics(log)
    timeline = find_timeline(log)
    symptoms = find_symptoms(log, diagnostics, traits)
    errors = real_errors(log, diagnostics, timeline)
    failed = bool(errors) or any(not timeline.survived(offset) for offset in timeline.failed)
    resumed = bool(timeline.succeeded) and any(offset > timeline.succeeded[-1] for offset in timeline.started)
    return ParsedLog(
        symptoms=tuple(symptom for symptom in symptoms if not timeline.survived(symptom.span[0])),
        survived=tuple(symptom for symptom in symptoms if timeline.survived(symptom.span[0])),
        environment=find_environment(log, traits),
        build=find_build(log, traits, next((error.start for error in errors if error.file), None)),
        outcome="failed" if failed else "succeeded" if timeline.succeeded and not resumed else "unknown",
        first_error=error_evidence(log, errors[0]) if errors else None,
        only_wrappers=bool(errors) and is_wrapper(log, errors[0]),
        last_message=last_message(log, errors, timeline),
        harmless=harmless_notices(log),
        text=log.flat,
    )
