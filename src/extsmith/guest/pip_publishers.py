"""Asks publishers of wheels what they have, with pip's proxies and certificates but none of its credentials.

A build can do without a publisher, so all are asked at once, with no retry, and a host that fails is not asked again.
"""

import re
import threading
import time
from typing import Any, Callable, Dict, List, Optional, Tuple
from urllib.parse import urlsplit

_ANSWER_SECONDS = 5  # until a response starts
_PAGE_SECONDS = 20  # until a page has arrived, and for a pause in a download
_MAX_PAGE_BYTES = 16 << 20
_ABSENT = (403, 404, 410)  # S3 answers 403 for a file that it lacks
_WHEEL_URL = re.compile(r"https?://[^\s\"'<>()\[\]|]{1,1000}?\.whl(?:#sha256=[0-9a-f]{64})?(?![\w./-])")

Answer = Tuple[List[Any], Optional[str]]  # pip's links to wheels, and what went wrong


def _host(url: str) -> str:
    return urlsplit(url).netloc.rpartition("@")[2]


def _credentials_in_url(request: Any) -> Any:
    """In place of pip's own authentication, which would use the indexes' passwords, netrc and the keyring."""
    from pip._vendor.requests.auth import HTTPBasicAuth
    from pip._vendor.requests.utils import get_auth_from_url

    user, password = get_auth_from_url(request.url)
    return HTTPBasicAuth(user, password)(request) if user else request


class Publishers:
    def __init__(self, new_session: Callable[[], Any]) -> None:
        self._new_session = new_session
        self._session: Any = None
        self._answers: Dict[str, Answer] = {}
        self._down: Dict[str, str] = {}  # why, by host

    def _start(self) -> None:
        if self._session:
            return
        session = self._session = self._new_session()
        session.auth, session.cert = _credentials_in_url, None
        for adapter in (session.get_adapter(scheme) for scheme in ("http://", "https://")):
            adapter.max_retries.status_forcelist = ()  # or a 503 is reported as "too many retries"

        def on_redirect(request: Any, response: Any) -> None:  # requests would turn to netrc here
            if session.should_strip_auth(response.request.url, request.url):
                request.headers.pop("Authorization", None)

        session.rebuild_auth = on_redirect

    def get(self, url: str, **options: Any) -> Any:
        from pip._vendor.requests import Session

        self._start()
        if _host(url) in self._down:
            raise OSError(self._down[_host(url)])
        try:
            # Not through pip's own method, where pip_rules.py records the answers of indexes.
            return Session.request(
                self._session, "GET", url, timeout=(_ANSWER_SECONDS, _PAGE_SECONDS), **options
            )
        except OSError as error:
            # The innermost error has the reason, such as "Connection refused", without the URL.
            reason: BaseException = error
            while reason.__context__:
                reason = reason.__context__
            raise OSError(self._down.setdefault(_host(url), str(reason))) from None

    def _links(self, url: str, kind: str, started: threading.Event) -> List[Any]:
        from pip._internal.index.collector import IndexContent, parse_links
        from pip._internal.models.link import Link

        with self.get(url, stream=True) as response:
            started.set()
            if response.status_code in _ABSENT:
                return []
            if not response.ok:
                raise OSError("{} {}".format(response.status_code, response.reason))
            if kind == "template":
                return [Link(url)]
            body = response.raw.read(_MAX_PAGE_BYTES + 1, decode_content=True)
        if len(body) > _MAX_PAGE_BYTES:
            raise OSError("its page is over {} MB".format(_MAX_PAGE_BYTES >> 20))
        if kind == "page":
            return [Link(found) for found in _WHEEL_URL.findall(body.decode(errors="replace"))]
        content_type = response.headers.get("Content-Type", "text/html")
        return list(parse_links(IndexContent(body, content_type, None, response.url, False)))

    def _is_secure(self, link: Any) -> bool:
        return link.scheme in ("http", "https") and bool(self._session.is_secure_origin(link))

    def _ask_one(self, url: str, kind: str, started: threading.Event) -> None:
        try:
            self._answers.setdefault(url, (self._links(url, kind, started), None))
        except Exception as error:
            self._answers.setdefault(url, ([], str(error)))
        started.set()

    def ask(self, addresses: Dict[str, str]) -> Dict[str, Answer]:
        """`addresses` has the kind of publisher for each URL."""
        from pip._internal.models.link import Link

        self._start()
        start, running = time.monotonic(), []
        for url, kind in addresses.items():
            if not self._is_secure(Link(url)):
                self._answers[url] = [], "pip ignores a host without HTTPS unless it is a trusted-host"
            if url not in self._answers:
                # A daemon thread, since a socket's timeout covers neither DNS nor a page that trickles in.
                started = threading.Event()
                thread = threading.Thread(target=self._ask_one, args=(url, kind, started), daemon=True)
                thread.start()
                running.append((url, thread, started))
        for url, thread, started in running:
            seconds = _ANSWER_SECONDS
            if started.wait(start + seconds - time.monotonic()):
                seconds = _PAGE_SECONDS
                thread.join(start + seconds - time.monotonic())
            if url not in self._answers:
                self._answers[url] = (
                    [],
                    self._down.setdefault(_host(url), "no answer in {} s".format(seconds)),
                )
        answers = {}
        for url in addresses:
            links, problem = self._answers[url]
            wheels = [link for link in links if link.is_wheel and not link.is_yanked]
            answers[url] = list(filter(self._is_secure, wheels)), problem
        return answers
