"""Makes pip search as uv does: index by index, with pinned packages, overrides and a cutoff date.

As a program, it runs pip that way. The variable below holds pip's location and the rules as JSON, so that they also
reach the pip that fills an isolated build environment. It uses pip's internals, of the releases that
fetch/pip_process.py names.
"""

import calendar
import copy
import functools
import importlib.machinery
import importlib.util
import json
import os
import sys
import time
from typing import Any, Dict, List, Optional, Sequence

VARIABLE = "EXTSMITH_PIP_RULES"
_NOT_THERE, _REFUSED = [404], [401, 403]
_REVERSED = functools.cmp_to_key(lambda first, second: (first < second) - (first > second))  # type: ignore[operator]

rules: Dict[str, Any] = {}  # the fields of Rules, in fetch/search.py
# Every request so far: its URL, its status (0 if there was no answer), and the reason.
answers: List[List[Any]] = []
_upload_times: Dict[str, Optional[str]] = {}
_ranks: Dict[str, int] = {}


def import_pip(folder: str) -> None:
    """Only pip is taken from the folder, which may be another Python's site-packages."""
    own = os.path.dirname(os.path.realpath(__file__))
    sys.path[:] = [entry for entry in sys.path if os.path.realpath(entry) != own]
    spec = importlib.machinery.PathFinder.find_spec("pip", [folder])
    assert spec and spec.loader
    if hasattr(spec.loader, "exec_module"):
        sys.modules["pip"] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules["pip"])
    else:  # from a wheel, before Python 3.10
        spec.loader.load_module("pip")


def with_locations(finder: Any, indexes: Sequence[str], links: Sequence[str]) -> Any:
    """A copy of pip's finder that looks only there."""
    other = copy.copy(finder)
    other._all_candidates, other._best_candidates = {}, {}
    other._link_collector = copy.copy(finder._link_collector)
    other.search_scope = type(finder.search_scope)(list(links), list(indexes), not indexes)
    return other


def _record_answers() -> None:
    from pip._internal.network.session import PipSession

    request, is_secure = PipSession.request, PipSession.is_secure_origin

    def recorded(session: Any, method: str, url: str, *arguments: Any, **options: Any) -> Any:
        try:
            response = request(session, method, url, *arguments, **options)
        except Exception as error:
            answers.append([url, 0, str(getattr(error, "context", None) or error)])
            raise
        answers.append([url, response.status_code, "{} {}".format(response.status_code, response.reason)])
        return response

    def allowed(session: Any, link: Any) -> bool:
        if rules.get("strategy") or is_secure(session, link):  # uv takes plain HTTP
            return True
        answers.append([link.url, 403, "pip ignores an index without HTTPS unless it is a trusted-host"])
        return False

    PipSession.request, PipSession.is_secure_origin = recorded, allowed


def _record_upload_times() -> None:
    """Before 26.0, pip drops them."""
    from pip._internal.models.link import Link

    def recording(parse: Any, key: str) -> Any:
        def parsed(fields: Dict[str, Any], *arguments: Any, **options: Any) -> Any:
            link = parse(fields, *arguments, **options)
            if link:
                _upload_times[link.url] = fields.get(key)
            return link

        return staticmethod(parsed)

    Link.from_json = recording(Link.from_json, "upload-time")
    Link.from_element = recording(Link.from_element, "data-upload-time")


def _uploaded_before(candidates: List[Any], cutoff: Optional[float]) -> List[Any]:
    """A remote file with no upload time is left out."""

    def is_early(link: Any) -> bool:
        try:
            stated = time.strptime((_upload_times.get(link.url) or "")[:19], "%Y-%m-%dT%H:%M:%S")
        except ValueError:
            return False
        return calendar.timegm(stated) < (cutoff or 0)

    return [
        candidate
        for candidate in candidates
        if cutoff is None or candidate.link.is_file or is_early(candidate.link)
    ]


def _in_index_order(finder: Any, name: str, search: Any) -> List[Any]:
    indexes = [index for index in rules["indexes"] if name in index["pinned"]]
    is_pinned = bool(indexes) or name in rules["pinned"]
    if not is_pinned:
        indexes = [index for index in rules["indexes"] if not index["explicit"]]
    found: List[Any] = []
    for rank, index in enumerate(indexes + ([] if is_pinned else [None])):
        start = len(answers)
        if index is None:  # pip's own indexes come last
            listed = search(with_locations(finder, finder.index_urls, []), name)
        elif index["flat"]:
            listed = search(with_locations(finder, [], [index["url"]]), name)
        else:
            listed = search(with_locations(finder, [index["url"]], []), name)
        statuses = [status for _, status, _ in answers[start:]]
        ignored = _NOT_THERE + (index["ignored_statuses"] if index else _REFUSED)
        errors = {status for status in statuses if status not in ignored and not 200 <= status < 400}
        if index and errors - set(_REFUSED):
            return []  # an index that is down may have the name, so no other index is used
        has_name = bool(listed) or (200 in statuses and not (index and index["flat"]))
        cutoff = index["cutoff"] if index and index["has_own_cutoff"] else rules["cutoff"]
        versions = {candidate.version for candidate in found}
        for candidate in _uploaded_before(listed, rules["cutoffs"].get(name, cutoff)):
            if candidate.version not in versions:
                found.append(candidate)
                _ranks[candidate.link.url] = rank
        if rules["strategy"] == "first-index" and (has_name or errors):
            break
    linked = [] if is_pinned else search(with_locations(finder, [], finder.find_links), name)
    return found + linked


def install() -> None:
    from pip._internal.index.package_finder import CandidateEvaluator, PackageFinder
    from pip._vendor.packaging.utils import canonicalize_name

    search, sort_key = PackageFinder.find_all_candidates, CandidateEvaluator._sort_key

    def find_all_candidates(finder: Any, project_name: str) -> List[Any]:
        name = canonicalize_name(project_name)
        if not rules["strategy"]:
            return _uploaded_before(search(finder, project_name), rules["cutoff"])
        known = vars(finder).setdefault("_in_index_order", {})  # pip's resolver asks many times
        if name not in known:
            known[name] = _in_index_order(finder, name, search)
        return [
            candidate
            for candidate in known[name]
            if not (rules["only_final"] and candidate.version.is_prerelease)
        ]

    def ranked(evaluator: Any, candidate: Any) -> Any:
        rank = _ranks.get(candidate.link.url, 0) if rules["strategy"] == "unsafe-first-match" else 0
        key = sort_key(evaluator, candidate)
        if rules["lowest"]:
            key = tuple(_REVERSED(part) if part is candidate.version else part for part in key)
        return (-rank, key)

    PackageFinder.find_all_candidates, CandidateEvaluator._sort_key = find_all_candidates, ranked
    _record_answers()
    _record_upload_times()


def _rewrite_dependencies() -> None:
    from pip._internal.resolution.resolvelib.factory import Factory
    from pip._vendor.packaging.requirements import Requirement
    from pip._vendor.packaging.utils import canonicalize_name

    def rewritten(line: str) -> str:
        wanted = Requirement(line)
        name = canonicalize_name(wanted.name)
        override = rules["overrides"].get(name, line)
        if override is None:
            return "{}; python_version < '0'".format(name)
        new = Requirement(override)
        new.marker, new.url = wanted.marker, None if name in rules["without_url"] else new.url
        return str(new)

    # pip 23.3 renamed it.
    method = next(
        name
        for name in ("make_requirements_from_spec", "make_requirement_from_spec")
        if hasattr(Factory, name)
    )
    make = getattr(Factory, method)
    setattr(
        Factory,
        method,
        lambda factory, line, *more, **options: make(factory, rewritten(line), *more, **options),
    )


def main() -> None:
    given = json.loads(os.environ[VARIABLE])
    import_pip(given["pip"])
    rules.update(given["rules"])
    import pip._internal.build_env  # noqa: F401
    from pip._internal.cli.main import main as run_pip

    install()
    if rules["overrides"] or rules["without_url"]:
        _rewrite_dependencies()
    program = os.path.abspath(__file__)
    for name, module in list(sys.modules.items()):
        if name.startswith("pip._internal.build_env") and hasattr(module, "get_runnable_pip"):
            vars(module)["get_runnable_pip"] = lambda: program
    sys.exit(run_pip(sys.argv[1:]))


if __name__ == "__main__":
    main()
