"""Answers extsmith's questions with pip's own code: its settings, requirements files, releases and downloads.

Its argument is the folder that pip is imported from. Each line of input is a method of Queries with its arguments,
and each line of output is the result or an error, all as JSON.
"""

import contextlib
import functools
import importlib.util
import io
import json
import optparse
import os
import re
import sys
from typing import Any, Dict, Iterator, List, Optional, Tuple

sys.path.insert(0, os.path.dirname(os.path.realpath(__file__)))
pip_rules = importlib.import_module("pip_rules")
pip_publishers = importlib.import_module("pip_publishers")

MAX_FILE_BYTES = 16 << 20
_DOWNLOAD_ATTEMPTS = 3  # for a body that breaks off; pip retries everything else


class QueryError(Exception):
    """Its arguments are a kind, which fetch/pip_process.py knows, and a message."""


def _hashed_url(link: Any) -> str:
    if link.hash_name and link.hash:
        return "{}#{}={}".format(link.url_without_fragment, link.hash_name, link.hash)
    return str(link.url)


def _file(candidate: Any) -> Dict[str, Any]:
    link = candidate.link
    return {
        "version": str(candidate.version),
        "name": link.filename,
        "url": _hashed_url(link),
        "metadata": link.metadata_link() and _hashed_url(link.metadata_link()),
    }


def _names(control: Any, *options: str) -> List[List[str]]:
    """Options that put a pair of pip's sets, such as no-binary and only-binary, in their present state."""
    pairs = [[option, name] for option in options for name in getattr(control, option.replace("-", "_"), ())]
    pairs.sort(key=lambda pair: (pair[1] != ":all:", pair))
    return [[option, ":none:"] for option in options if pairs] + pairs


class Queries:
    def __init__(self) -> None:
        self._listings: Dict[str, Tuple[List[Any], List[Any]]] = {}

    def start(self, arguments: List[str], prefix: Optional[str]) -> Dict[str, str]:
        """Returns what pip's files and variables set for `pip install`."""
        from pip._internal.cli import cmdoptions
        from pip._internal.commands import create_command

        pip_rules.install()
        command, output, own_prefix = create_command("install"), io.StringIO(), sys.prefix
        sys.prefix = prefix or own_prefix  # where the environment's own pip.conf is
        try:
            with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
                self.options, _ = command.parse_args([*arguments, "--no-input", "--no-cache-dir"])
            sys.prefix = own_prefix
            if hasattr(cmdoptions, "check_release_control_exclusive"):  # which also applies --pre
                cmdoptions.check_release_control_exclusive(self.options)
            keyring = getattr(self.options, "keyring_provider", "disabled")
            if keyring == "auto":  # which pip turns off when it may not prompt
                keyring = "import" if importlib.util.find_spec("keyring") else "subprocess"
            self.options.keyring_provider = keyring
            self.session = command._build_session(self.options)
        except SystemExit:
            text = re.sub(r"(?s).*<archive url/path> \.\.\.", "", output.getvalue())  # pip's usage
            # The rest of a parser's message quotes the line, which may hold a password.
            raise QueryError("settings", re.sub(r"(?s)(line:? +\d+).*", r"\1", text)) from None
        except Exception as error:
            raise QueryError("settings", str(error)) from None
        python, ignored = cmdoptions.make_target_python(self.options), self.options.ignore_requires_python
        self.finder = command._build_package_finder(self.options, self.session, python, ignored)
        self.publishers = pip_publishers.Publishers(lambda: command._build_session(self.options, retries=0))
        configured = dict(command.parser._get_ordered_configuration_items())
        # Config settings add up over pip's files and variables, where other settings override each other.
        config_settings = json.dumps(self.options.config_settings or {})
        return {**configured, "keyring-provider": keyring, "config-settings": config_settings}

    def _state(self) -> Dict[str, Any]:
        finder, options = self.finder, self.options
        releases = getattr(finder, "release_control", None)
        switches = {
            "pre": ":all:" in releases.all_releases if releases else False,
            "prefer-binary": finder.prefer_binary,
            "require-hashes": options.require_hashes,
            "no-require-hashes": getattr(options, "no_require_hashes", False),
        }
        switches["pre"] = switches["pre"] or getattr(finder, "allow_all_prereleases", False)
        selection = _names(finder.format_control, "no-binary", "only-binary")
        selection += _names(releases, "all-releases", "only-final")
        return {
            "indexes": list(finder.index_urls),
            "links": list(finder.find_links),
            "no_index": finder.search_scope.no_index,
            "switches": [name for name, is_on in switches.items() if is_on],
            "options": selection + [["trusted-host", host] for host in finder.trusted_hosts],
        }

    def read(self, files: List[str], offline: bool, more_options: List[str]) -> Dict[str, Any]:
        """Reads the constraints and then the requirements files, as `pip install` does. Call it once."""
        before, reader = self._state(), _FileReader(self, offline, more_options)
        entries = [
            dict(entry, given_as=file)
            for file in self.options.constraints
            for entry in reader.entries(file, True)
        ]
        entries += [entry for file in files for entry in reader.entries(file, False)]
        from pip._internal.models.index import PyPI

        hosts = [PyPI.netloc, PyPI.file_storage_domain]
        return {"before": before, "after": self._state(), "entries": entries, "pypi_hosts": hosts}

    def find(self, name: str, specifier: str, hashes: List[str], search: Dict[str, Any]) -> Dict[str, Any]:
        """The files that pip would consider, best first; every version that it saw; and the failed requests."""
        from pip._internal.exceptions import PipError
        from pip._internal.utils.hashes import Hashes
        from pip._vendor.packaging.specifiers import SpecifierSet

        pip_rules.rules.update(search["rules"])
        finder = pip_rules.with_locations(self.finder, search["indexes"], search["links"])
        uv_indexes = [index["url"] for index in search["rules"]["indexes"]]
        self.session.auth.index_urls = uv_indexes + search["indexes"]
        allowed: Dict[str, List[str]] = {}
        for algorithm, _, digest in (hash_.partition(":") for hash_ in hashes):
            allowed.setdefault(algorithm, []).append(digest)
        key, start = json.dumps([name, search]), len(pip_rules.answers)
        if key not in self._listings:
            try:
                self._listings[key] = finder.find_all_candidates(name), pip_rules.answers[start:]
            except (PipError, ValueError, OSError) as error:
                raise QueryError("network", str(error)) from None
        (everything, answers), wanted = self._listings[key], SpecifierSet(specifier)
        evaluator = finder.make_candidate_evaluator(name, wanted, Hashes(allowed))
        fitting = evaluator.get_applicable_candidates(everything)[::-1]
        # PEP 592: a yanked file is used only for an exact pin that nothing else meets.
        is_pinned = any(clause.operator in ("==", "===") and "*" not in clause.version for clause in wanted)
        unyanked = [candidate for candidate in fitting if not candidate.link.is_yanked]
        files = list(map(_file, unyanked or (fitting if is_pinned else [])))
        versions = sorted(
            {candidate.version for candidate in everything if not candidate.link.is_yanked}, reverse=True
        )
        return {
            "files": files,
            "versions": list(map(str, versions)),
            "is_listed": any(status == 200 and url not in search["links"] for url, status, _ in answers),
            "failures": [
                answer for answer in answers if answer[1] not in (404, 410) and not 200 <= answer[1] < 400
            ],
        }

    def published(self, name: str, specifier: str, addresses: Dict[str, str]) -> Dict[str, Any]:
        """For each URL, the wheels there that this Python can install, best first; and why it gave no answer.

        `addresses` has the kind of publisher for each URL.
        """
        from pip._vendor.packaging.specifiers import SpecifierSet

        evaluator = self.finder.make_candidate_evaluator(name, SpecifierSet(specifier))
        answers = {}
        for url, (links, problem) in self.publishers.ask(addresses).items():
            candidates = self.finder.evaluate_links(self.finder.make_link_evaluator(name), links)
            files = list(map(_file, evaluator.get_applicable_candidates(candidates)[::-1]))
            answers[url] = {"files": files, "problem": problem}
        return answers

    def download(self, url: str, file: str, from_publisher: bool) -> None:
        from pip._vendor.urllib3.exceptions import HTTPError

        get = self.publishers.get if from_publisher else self.session.get
        for _ in range(_DOWNLOAD_ATTEMPTS):
            try:
                response = get(url, headers={"Accept-Encoding": "identity"}, stream=True)
            except Exception as error:
                raise QueryError("network", str(getattr(error, "context", None) or error)) from None
            with response:
                if not response.ok:
                    kind = "absent" if response.status_code in (404, 410) else "network"
                    raise QueryError(kind, "{} {}".format(response.status_code, response.reason))
                response.raw.enforce_content_length = True
                try:
                    with open(file, "wb") as output:
                        output.writelines(response.raw.stream(1 << 18, decode_content=False))
                    return
                except HTTPError as error:
                    problem = str(error)
        raise QueryError("network", problem)


class _FileReader:
    """pip's parser, with a limit on size, and with errors that name a line without quoting it."""

    def __init__(self, queries: Queries, offline: bool, more_options: List[str]) -> None:
        from pip._internal.cli import cmdoptions
        from pip._internal.req import req_file

        self._queries, self._offline, self._parser = queries, offline, req_file
        self._open_files: List[str] = []
        self._place = ""
        self._get_content, self._preprocess = req_file.get_file_content, req_file.preprocess
        req_file.get_file_content, req_file.preprocess = self._content, self._lines
        # Old requirements files have options that new pips have dropped, and the other way round.
        known = req_file.build_parser()
        for name in more_options:
            if not known.has_option(name):
                option = functools.partial(optparse.Option, name, dest=_dest(name), action="append")
                req_file.SUPPORTED_OPTIONS_REQ.append(option)
        if not known.has_option("--config-settings"):
            req_file.SUPPORTED_OPTIONS_REQ.append(cmdoptions.config_settings)
        self._more_options = more_options

    def _content(self, location: str, session: Any, **options: Any) -> Tuple[str, str]:
        from pip._internal.exceptions import PipError

        self._file = location if "://" in location else os.path.realpath(location)
        self._shown = location
        if self._file in self._open_files:
            raise QueryError("file", "{}{} includes itself".format(self._place, location))
        is_remote = bool(re.match(r"https?:", location, re.IGNORECASE))
        if is_remote and self._offline:
            raise QueryError("offline", location)
        if os.path.isfile(location) or self._file.startswith("/dev/"):  # a pipe can be read only once
            with contextlib.suppress(OSError), open(location, "rb") as stream:
                if stream.seekable() and len(stream.read(MAX_FILE_BYTES + 1)) > MAX_FILE_BYTES:
                    limit = "{} is over {} MB, too large for a requirements file"
                    raise QueryError("file", limit.format(location, MAX_FILE_BYTES >> 20))
        try:
            return location, self._get_content(location, session, **options)[1]
        except UnicodeDecodeError as error:  # other encodings differ from UTF-8 only in comments
            return location, error.object.decode(errors="replace")
        except (PipError, OSError, ValueError, LookupError) as error:
            _, status, reason = pip_rules.answers[-1] if is_remote else (None, 404, None)
            reason = reason or getattr(error.__context__, "strerror", None) or error
            kind = "file" if status in (404, 410) else "network"
            raise QueryError(kind, "{}cannot read {}: {}".format(self._place, location, reason)) from None

    def _lines(self, content: str) -> Iterator[Tuple[int, str]]:
        shown = self._shown
        self._open_files.append(self._file)
        for number, line in self._preprocess(content):
            self._place = "{}, line {}: ".format(shown, number)
            yield number, line
        self._open_files.pop()

    def entries(self, file: str, are_constraints: bool) -> Iterator[Dict[str, Any]]:
        from pip._internal.exceptions import PipError

        queries, parser, self._place = self._queries, self._parser, ""
        lines = parser.RequirementsFileParser(queries.session, parser.get_line_parser(queries.finder))
        try:
            with contextlib.redirect_stderr(io.StringIO()):  # optparse prints its usage
                for line in lines.parse(file, are_constraints):
                    entry = parser.handle_line(line, queries.options, queries.finder, queries.session)
                    if entry:
                        yield self._described(entry, line.opts)
        except (PipError, ValueError) as error:
            reason = str(error).strip().splitlines()[-1].rpartition("error: ")[2]
            reason = re.sub(r"Could not split options.*", "a quotation is not closed", reason)
            raise QueryError("file", self._place + reason) from None

    def _described(self, entry: Any, options: Any) -> Dict[str, Any]:
        settings = getattr(options, "config_settings", None) or {}
        hashes = options.hashes or {}
        return {
            "place": self._place,
            "text": entry.requirement,
            "editable": entry.is_editable,
            "constraint": entry.constraint,
            "hashes": ["{}:{}".format(name, digest) for name in hashes for digest in hashes[name]],
            "settings": [
                [key, value]
                for key, values in settings.items()
                for value in (values if isinstance(values, list) else [values])
            ],
            "more": [[name, v] for name in self._more_options for v in getattr(options, _dest(name)) or ()],
        }


def _dest(option: str) -> str:
    """As pip names it: --global-option has global_options."""
    return option[2:].replace("-", "_") + "s"


def main() -> None:
    pip_rules.import_pip(sys.argv[1])
    queries = Queries()
    for line in sys.stdin.buffer:
        method, arguments = json.loads(line.decode())
        try:
            reply = {"result": getattr(queries, method)(**arguments)}
        except QueryError as error:
            reply = {"error": error.args}
        except OSError as error:
            reply = {"os_error": [error.errno, error.strerror, error.filename]}
        except Exception as error:
            reply = {"error": ["pip", "{}: {}".format(type(error).__name__, error)]}
        # On a line of its own, whatever a .pth file printed.
        print("\nextsmith-reply " + json.dumps(reply), flush=True)
    os._exit(0)  # nothing needs cleaning up, and Python takes a tenth of a second over it


if __name__ == "__main__":
    main()
