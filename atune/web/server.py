"""The live page's server: on loopback, behind a token, and only for reading.

The token travels in the address and never in a cookie, which a browser would also hand to any
other user's server on another port of this host.
"""

import gzip
import hmac
import os
import re
import secrets
import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property, partial
from http import HTTPStatus
from typing import Any
from urllib.parse import parse_qsl

import orjson
import waitress

from atune.model.errors import NotFound, UsageError
from atune.model.printable import printable
from atune.web.finding import Listing, check_journal
from atune.web.live import LivePage
from atune.web.page import page

LOOPBACK = "127.0.0.1"
# With any port, since a tunnel's near end may have another. A foreign name that resolves to
# loopback is how a hostile web page would reach us.
_OUR_HOSTS = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_HEADERS = [
    ("Cache-Control", "no-store"),
    ("Referrer-Policy", "no-referrer"),
    ("X-Content-Type-Options", "nosniff"),
    ("Content-Security-Policy", "frame-ancestors 'none'"),
    ("Cross-Origin-Resource-Policy", "same-origin"),
    ("Allow", "GET"),
]

Query = Mapping[str, str]


class _Refused(Exception):
    def __init__(self, status: HTTPStatus, why: str) -> None:
        self.status, self.why = status, why


class Site:
    """A WSGI application. A request names a journal by a key of ours, and never by a path."""

    def __init__(self, path: str) -> None:
        self.token = secrets.token_urlsafe(24)
        path = os.path.abspath(os.path.expanduser(path))
        self._listing = Listing(path) if os.path.isdir(path) else None
        self._pages: dict[str, LivePage] = {}
        self._lock = threading.Lock()
        if not self._listing:
            if os.path.exists(path) and not os.path.isfile(path):
                raise UsageError(f"{path} is not a file or a folder, so it cannot be followed")
            name = printable(os.path.basename(path))
            self._pages[name] = LivePage(path, name)
            check_journal(path)
        self._routes: dict[str, Callable[[Query], Any]] = {
            "/update": self._update,
            "/trial": partial(self._about_trial, LivePage.story),
            "/logs": partial(self._about_trial, LivePage.logs),
        }

    def __call__(self, request: dict[str, Any], respond: Callable[..., Any]) -> Iterable[bytes]:
        status, headers = HTTPStatus.OK, list(_HEADERS)
        try:
            kind, body = self._answer(request)
        except _Refused as refusal:
            status, kind, body = refusal.status, "text/plain", refusal.why.encode()
        except NotFound as error:
            status, kind, body = HTTPStatus.NOT_FOUND, "text/plain", printable(str(error)).encode()
        if kind == "text/html" and "gzip" in request.get("HTTP_ACCEPT_ENCODING", ""):
            body = self._packed_page
            headers.append(("Content-Encoding", "gzip"))
        headers += [("Content-Type", f"{kind}; charset=utf-8"), ("Content-Length", str(len(body)))]
        respond(f"{status.value} {status.phrase}", headers)
        return [] if request["REQUEST_METHOD"] == "HEAD" else [body]

    def _answer(self, request: dict[str, Any]) -> tuple[str, bytes]:
        query = dict(parse_qsl(request.get("QUERY_STRING", "")))
        if not _OUR_HOSTS.fullmatch(request.get("HTTP_HOST", "")):
            raise _Refused(HTTPStatus.FORBIDDEN, f"Open this page at {LOOPBACK} or localhost.")
        if not hmac.compare_digest(query.get("token", "").encode(), self.token.encode()):
            raise _Refused(HTTPStatus.FORBIDDEN, "Use the whole address that atune serve printed.")
        if request["REQUEST_METHOD"] != "GET":
            raise _Refused(HTTPStatus.METHOD_NOT_ALLOWED, "This server only reads.")
        if (route := request["PATH_INFO"]) == "/":
            return "text/html", self._page
        if route not in self._routes:
            raise NotFound("there is no such page")
        return "application/json", orjson.dumps(self._routes[route](query))

    @cached_property
    def _page(self) -> bytes:
        return page(None)

    @cached_property
    def _packed_page(self) -> bytes:
        return gzip.compress(self._page, 1)

    def _chosen(self, query: Query) -> tuple[list[str], str | None, LivePage | None]:
        """The names of the journals, and the one that is asked for or else the first."""
        with self._lock:
            found = {}
            if self._listing:
                self._listing.refresh()
                found = self._listing.journals
            names = list(found or ([] if self._listing else self._pages))
            name = query.get("journal", names[0] if names else None)
            if name is not None and name in found and name not in self._pages:
                self._pages[name] = LivePage(found[name], name)
            return names, name, self._pages.get(name or "")

    def _update(self, query: Query) -> Any:
        names, name, live = self._chosen(query)
        has = {part: _integer(query, f"has_{part}") for part in ("study", "slow")}
        absent = "The folder holds no journal yet." if name is None else "There is no such journal."
        news = live.update(_integer(query, "study"), has) if live else {"notices": [absent]}
        return {"journals": names if self._listing else None, "name": name, "titles": []} | news

    def _about_trial(self, tell: Callable[[LivePage, int, int], Any], query: Query) -> Any:
        if not (live := self._chosen(query)[2]):
            raise NotFound("there is no such journal")
        return tell(live, _integer(query, "study"), _integer(query, "number"))


def _integer(query: Query, name: str) -> int:
    if not re.fullmatch("[0-9]{1,18}", text := query.get(name, "0")):
        raise _Refused(HTTPStatus.BAD_REQUEST, f"{name} must be a whole number.")
    return int(text)


def listen(site: Site, port: int) -> Any:
    """A server that is bound, and answers once it is `run`. Port 0 is any that is free."""
    try:
        # It would spool a long answer to a temporary file, and wait for a long request's body.
        limits = {"outbuf_overflow": 2**31, "max_request_body_size": 4096}
        return waitress.create_server(site, host=LOOPBACK, port=port, threads=8, **limits)
    except OSError as error:
        raise UsageError(f"cannot listen on port {port}: {error.strerror}") from None
