"""The parts of an address that may hold a credential: user info, path, query and fragment."""

from __future__ import annotations

import re
from collections.abc import Iterator

from extsmith.model.url_paths import token_spans

MASK = "***"

_HOST = r"(?:(?:[A-Za-z\d-]{1,63}\.){1,9}[A-Za-z]{2,63}|\d{1,3}(?:\.\d{1,3}){3}|localhost)"
_START = r"(?<![^\s'\"=(])(?:[a-z+]{0,4}https?:?/{1,2})?"  # of an address whose scheme is missing or mistyped
_WORD = r"(?:(?!://)\S){1,400}"
# Group 1 is the credential.
_CREDENTIALS = (
    r"://([^/\s]+)@",
    # A password that was pasted as it is may hold a slash or a space.
    rf"://(?!{_HOST}:\d+/)([\w.%+-]{{0,100}}:(?!/)(?:{_WORD}|(?!\d+\b|\s)(?:(?!://)[^@\n]){{1,100}}))@{_HOST}(?=/|:\d)",
    rf"{_START}([^\s'\"=(/]{{1,400}})@{_HOST}(?=/|:\d)",
    rf"{_START}([\w.%+-]{{1,100}}:(?!:|//){_WORD})@{_HOST}",
    r"://[\w.%+-]{0,100}:(?![\d*{$])([^\s/'\"]{4,})(?![^\s'\"])",  # cut short before its @
    r"(?:://[^/\s]+(?:/[^/\s]+){0,3}?/t/|/t/(?=[\w-]{19}))([\w.~%+=-]{6,})",
)
# pip's messages about a connection have the path and query alone.
_PARAMETERS = re.compile(
    r"(?:://[^\s?#'\"<>]{0,2000}|/[^\s/?#'\"<>]*(?=\?[\w.-]+=))([?#][^\s'\"<>]*[^\s'\"<>.,:;)\]`])"
)
_PARAMETER = re.compile(r"(?<=[?#&])(?:([\w.\[\]-]{1,40})=(?=[^=]|$))?([^?#&]*)")
# Parameters that only say which file is meant: pip's own, and those of GitLab, Bitbucket and the like.
_HARMLESS_PARAMETER = re.compile(
    r"(egg|subdirectory|ref|ref_type|sha|at|path|format|version|filename|job)=[\w./%+,\[\]-]*"
    r"|(md5|sha\d+)=[\da-fA-F]*"
    r"|(prefix|region|mode|expire|db|credentials)=[a-z\d/-]{0,20}"  # of a shared cache
    r"|[\w.-]+=(\d{0,2}|true|false)"
    r"|raw|inline|download"
)
_PLACEHOLDER = re.compile(r"\*+|(USER|PASSWORD|KEY|SECRET|TOKEN|HOST|PORT|[:\[\]])+")


def _is_ssh_user(text: str, found: re.Match[str]) -> bool:
    """An SSH user name is not secret, and the address needs it."""
    return found[1] == "git" or (text.endswith("ssh", 0, found.start()) and ":" not in found[1])


def _spans(text: str) -> Iterator[tuple[int, int]]:
    for pattern in _CREDENTIALS if "@" in text or "://" in text or "/t/" in text else ():
        for found in re.finditer(pattern, text):
            if not _is_ssh_user(text, found):
                yield found.span(1)
    yield from token_spans(text)
    for found in _PARAMETERS.finditer(text) if "?" in text or "#" in text else ():
        for parameter in _PARAMETER.finditer(text, *found.span(1)):
            if parameter[2] and not _HARMLESS_PARAMETER.fullmatch(parameter[0]):
                yield parameter.span(2)


def credential_spans(text: str) -> list[tuple[int, int]]:
    """The positions of the credentials of every address in a text."""
    return sorted(span for span in set(_spans(text)) if not _PLACEHOLDER.fullmatch(text, *span))


def with_masked_credentials(text: str) -> str:
    parts, end = [], 0
    for start, stop in credential_spans(text):
        parts += [text[end:start], MASK] if start >= end else []
        end = max(end, stop)
    return "".join(parts) + text[end:]


def public_address(text: str) -> str:
    """User info is left out, since netrc or git may supply it. Any other credential leaves a mask behind."""
    return with_masked_credentials(text).replace(f"://{MASK}@", "://")
