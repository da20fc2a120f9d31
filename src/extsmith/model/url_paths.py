"""Which parts of a URL's path are known to be harmless. Some private indexes put a token there.

What may be shown depends on the kind of address. In an index's own address, only the words that index servers use.
In a git repository's, any name, since git servers take no token in the path. In any other, names of a simple form.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from urllib.parse import unquote

# The path ends at a query, or at the @ before a git revision.
_URL = re.compile(r"(?i)https?://(?:[^/\s]*@)?([^/\s@]+)(/[^\s?#@'\"<>]*)")
# pip's messages about a connection have the path alone.
_PATH_ALONE = re.compile(r"(?:url|'): ()(/[^\s?#@'\"<>]*)")
_PART = re.compile(r"[^/]+")
_HOST_WITHOUT_PATH_TOKENS = re.compile(
    r"((www|codeload)\.)?github\.com|raw\.githubusercontent\.com|gitlab\.com|bitbucket\.org|gitee\.com"
    r"|huggingface\.co|[\w.-]+\.github\.io|([\w.-]+\.)?(pytorch\.org|nvidia\.com)"
    r"|data\.pyg\.org|download\.openmmlab\.com|dl\.fbaipublicfiles\.com"
)
_HARMLESS_PART = re.compile(r".*\.whl(\.metadata)?|.*-v?\d+\.\d.*\.(tar\.\w+|tgz|zip|conda)")
# Where git servers name a commit, and where indexes name a file by its hash.
_BEFORE_A_HASH = re.compile(
    r"/(archive(/[\da-f]+)?|raw|blob|tree|resolve|commits?|get|(zip|tar)ball|[\da-f]{2}/[\da-f]{2}|\+f/\w{3}"
    r"|pypi/files)/$"
)
_BEFORE_A_TOKEN = re.compile(r"(?i)/(auth|token|secret)/$")
_HASH = re.compile(r"\b[\da-f]{7,64}\b")
# A tag such as cu121; a word with an early vowel and no six consonants in a row; an acronym; or a number.
_WORD = re.compile(
    r"(cu|cuda|cp|py|pyt|pt|rocm|sm|gfx|gcc)\d{1,4}|(torch|cxx)\d{0,4}"
    r"|(?![a-f]+(?![a-z]))(?=.{0,3}[aeiouyAEIOUY])(?![a-z]*[^\W\daeiouyA-Z]{6})[A-Z]?[a-z]{2,24}(?![a-z])"
    r"|(?<![A-Za-z\d])[A-Z]{3,11}(?![a-z])|\b\d{1,14}\b"
)
_TAGS = r"(?:(?:cu|cuda|cp|py|pyt|pt|rocm|sm|gfx|gcc|torch|cxx|abi|v)\d{1,4})+"
_LOWER_CASE_WORD = re.compile(rf"[a-z]{{1,15}}|[a-z]{{1,9}}\d{{1,3}}d?|\d{{1,14}}|\dd|{_TAGS}")
_INDEX_WORD = re.compile(
    rf"{_TAGS}|\d{{1,4}}|simple|index|html|pypi|python|whl|wheel(s|house)?|links|packages?|packaging|projects|groups"
    r"|api|repo(sitory)?|artifactory|nexus|public|private|stable|nightly|releases?|latest|torch|cpu|cuda|rocm|linux"
    r"|remote|local|virtual|proxy|group|hosted|mirrors?|cache|internal|registry|artifacts|all|dev|prod|staging|pip"
    r"|pytorch|manylinux\d*|ubuntu\d*|x86|aarch64|jetson|rel|scientific|builds?|dist|files|downloads?|third|party|web"
)
_SEPARATOR = re.compile(r"[^A-Za-z\d]+")
_IN_REPOSITORY = re.compile(r"\.git(/|\W?$)|/(-|archive|releases/download)/")
_PUNCTUATION = ".,:;)]`"  # of a sentence
_MAX_SHORT_INDEX_PART = 5
_MIN_TOKEN_LENGTH = 12
_MAX_SHORT_NAME = 7
_MAX_OTHER_CHARACTERS = 4
_MAX_RARE_LETTERS = 2
_MAX_PART_LENGTH = 255

# Each is a host and a path. For an index, also every start of that path, with and without the host.
_indexes: set[str] = set()
_repositories: set[str] = set()


def register_indexes(addresses: Iterable[str]) -> None:
    """Package indexes and find-links addresses. Their files are often beside them, and share the token."""
    for url in filter(None, map(_URL.match, addresses)):
        if _HOST_WITHOUT_PATH_TOKENS.fullmatch(url[1]):
            continue
        starts = [unquote(url[2][: part.end()]) for part in _PART.finditer(url[2])]
        _indexes.update(starts, (url[1] + start for start in starts))


def register_repository(address: str) -> None:
    if url := _URL.match(address):
        _repositories.add(url[1] + url[2].rstrip("/"))


def _is_name(piece: str) -> bool:
    """A name is short, or consists mostly of words, as PyTorch3D does."""
    if len(piece) <= _MAX_SHORT_NAME:
        return True
    rare_letters = len(re.findall("[jqvwxz]", piece.lower()))
    return len(_WORD.sub("", piece)) <= _MAX_OTHER_CHARACTERS and rare_letters <= _MAX_RARE_LETTERS


def _pieces(part: str) -> list[str]:
    return list(filter(None, _SEPARATOR.split(part)))


def is_simple_name(part: str) -> bool:
    """Too short for a generated token, or made of lower-case words, which such a token practically never is."""
    pieces, is_short = _pieces(part), len(re.sub(r"(\.[a-z]{2,4})+$", "", part)) < _MIN_TOKEN_LENGTH
    return all(map(_is_name, pieces)) and (is_short or all(map(_LOWER_CASE_WORD.fullmatch, pieces)))


def is_made_of_words(part: str) -> bool:
    """As MinkowskiEngine is."""
    return bool(re.fullmatch(r"(?:[A-Z]{1,3}[a-z]{3,})+", part)) and _is_name(part)


def _is_index_word(part: str, before: str) -> bool:
    is_project_number = part.isdigit() and before.endswith(("/projects/", "/groups/"))  # as on GitLab
    return (
        is_project_number
        or len(part) <= _MAX_SHORT_INDEX_PART
        or all(map(_INDEX_WORD.fullmatch, _pieces(part)))
    )


def _is_harmless(part: str, before: str, *, in_index: bool, in_repository: bool) -> bool:
    if len(part) > _MAX_PART_LENGTH:
        return False
    if _HARMLESS_PART.fullmatch(part):
        return True
    if _BEFORE_A_TOKEN.search(before) and re.search(r"\d", part):
        return False
    if in_index:
        return _is_index_word(part, before)
    rest = _HASH.sub("", part) if _BEFORE_A_HASH.search(before) else part
    return all(map(_is_name, _pieces(rest))) if in_repository else is_simple_name(rest)


def _token_spans(url: re.Match[str]) -> Iterator[tuple[int, int]]:
    text, host, (start, end) = url.string, url[1], url.span(2)
    # The usual end of an index's address, which is all that a log from another machine tells.
    index_end = start + f"{url[2].rstrip(_PUNCTUATION)}/".rfind("/simple/")
    in_repository = bool(
        text.endswith("git+", 0, url.start())
        or _IN_REPOSITORY.search(url[2])
        or host + url[2].rstrip(_PUNCTUATION + "/") in _repositories
    )
    for part in _PART.finditer(text, start, end):
        name = part[0].rstrip(_PUNCTUATION)
        before = unquote(text[max(start, part.start() - _MAX_PART_LENGTH) : part.start()])
        is_given = host + before + unquote(name) in _indexes
        in_index = is_given or (part.start() < index_end and not in_repository)
        if (
            len(name) > 1
            and url[2].rpartition("/")[2].startswith(f"{name}-")
            and _HARMLESS_PART.fullmatch(url[2].rstrip(_PUNCTUATION))
        ):
            continue  # a project's folder, whose name the file's shows anyway
        if (host or is_given) and not _is_harmless(
            unquote(name), before, in_index=in_index, in_repository=in_repository
        ):
            yield part.start(), part.start() + len(name)


def token_spans(text: str) -> Iterator[tuple[int, int]]:
    """The positions of all other parts, for every URL in a text."""
    for url in _URL.finditer(text) if "://" in text else ():
        if not _HOST_WITHOUT_PATH_TOKENS.fullmatch(url[1]):
            yield from _token_spans(url)
    for path in _PATH_ALONE.finditer(text) if _indexes else ():
        yield from _token_spans(path)
