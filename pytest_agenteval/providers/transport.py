"""Sends HTTP requests, on clients that all trials share."""

import base64
import contextlib
import ipaddress
import logging
import os
import ssl
import time
import urllib.request
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cached_property
from http.cookiejar import CookieJar
from typing import Any, cast

import httpx

from pytest_agenteval.providers.events import Piece
from pytest_agenteval.records import limits
from pytest_agenteval.records.errors import EvalError, TransientError

# Compression is declined: replies are small, and one piece of a compressed body could swell far past the size limit.
HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "pytest-agenteval"}
MOST_REDIRECTS = 5
KEEP_ALIVE_SECONDS = 4  # servers often close at 5
# A connection that was already closed fails within a round trip. Any later, and the server may have done the work.
ROUND_TRIP_SECONDS = 0.25
BROKEN = (httpx.ReadError, httpx.WriteError, httpx.RemoteProtocolError)
_sending = ContextVar("agenteval_sending", default=False)


@dataclass(frozen=True)
class Response:
    status: int
    headers: httpx.Headers
    text: str
    pieces: list[Piece]

    @property
    def content_type(self) -> str:
        return str(self.headers.get("content-type", "")).lower()


def is_sending() -> bool:
    """Whether the request now being sent is one of our own."""
    return _sending.get()


def parse_url(text: str, setting: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise EvalError(f"{setting!r} should be a URL that starts with http:// or https://")
    return url


def make_headers(url: httpx.URL, *layers: Mapping[str, str]) -> httpx.Headers:
    """Ours, then each layer over the one before."""
    headers = dict(HEADERS)
    if url.userinfo:
        headers["authorization"] = "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    # A key pasted into a CI setting often ends in a line break.
    headers.update({name.lower(): value.strip() for layer in layers for name, value in layer.items()})
    for name, value in headers.items():
        if not (name.isascii() and name.replace("-", "").replace("_", "").isalnum() and value.isprintable()):
            raise EvalError(f"the header {name!r} holds a character that HTTP does not allow, such as a line break")
    return httpx.Headers(headers, encoding="utf-8")


def origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


class _NoCookies(CookieJar):
    """A client serves one trial after another, and nothing may pass between them."""

    def extract_cookies(self, response: Any, request: Any) -> None:
        pass


class Clients:
    """A client for each request in flight, kept for the next request to the same origin.

    One shared client would scan all its connections for every request, which at a high concurrency takes longer than
    all the rest.
    """

    def __init__(self) -> None:
        self._idle: dict[str, list[httpx.AsyncClient]] = defaultdict(list)
        logging.getLogger("httpx").addFilter(self._is_not_ours)

    async def send(
        self, method: str, url: httpx.URL, headers: httpx.Headers, body: bytes, cookies: httpx.Cookies | None = None
    ) -> Response:
        """`cookies` are sent beside any in `headers`, and gain those that the server sets."""
        idle = self._idle[origin(url)]
        client = idle.pop() if idle else self._new_client(url)
        # A password in the URL is in the headers already, where the user's own may have replaced it.
        url = url.copy_with(userinfo=b"") if url.userinfo else url
        # The hooks find these on each request of a redirect too.
        extensions = {"own_cookies": headers.get("cookie", ""), "cookies": cookies}
        token = _sending.set(True)
        try:
            return await _send(client, httpx.Request(method, url, headers=headers, content=body, extensions=extensions))
        except httpx.TooManyRedirects:
            raise EvalError(f"{origin(url)} redirected more than {MOST_REDIRECTS} times", suspect=True) from None
        except httpx.RequestError as error:
            message = f"no reply from {origin(url)}: {type(error).__name__}: {error}".removesuffix(": ")
            raise TransientError(message, suspect=isinstance(error, httpx.ConnectError)) from None
        finally:
            _sending.reset(token)
            idle.append(client)

    async def close(self) -> None:
        logging.getLogger("httpx").removeFilter(self._is_not_ours)
        for idle in self._idle.values():
            while idle:
                await idle.pop().aclose()

    def _is_not_ours(self, record: logging.LogRecord) -> bool:
        """httpx logs each URL, and one of ours may hold a key."""
        return not _sending.get()

    def _new_client(self, url: httpx.URL) -> httpx.AsyncClient:
        return self.plain_client(
            url,
            follow_redirects=True,
            max_redirects=MOST_REDIRECTS,
            event_hooks={"request": [_send_cookies], "response": [_keep_cookies, _refuse_unsafe_redirect]},
        )

    def plain_client(self, url: httpx.URL, **options: Any) -> httpx.AsyncClient:
        """One with the proxy and certificates for that origin, which the caller must close."""
        # httpx's own reading of the environment fails on settings that are meant for other hosts, such as SOCKS.
        proxies = (
            {}
            if is_loopback(url.host) or urllib.request.proxy_bypass(url.netloc.decode())
            else urllib.request.getproxies()
        )
        proxy = proxies.get(url.scheme) or proxies.get("all")
        return httpx.AsyncClient(
            # Loading the certificates takes 30 ms. Plain HTTP gets settings that trust nobody, and never uses them.
            verify=self._certificates if url.scheme == "https" else ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
            trust_env=False,
            proxy=proxy and (proxy if "://" in proxy else f"http://{proxy}"),
            timeout=None,  # the engine has its own
            limits=httpx.Limits(keepalive_expiry=KEEP_ALIVE_SECONDS, max_connections=None),
            cookies=_NoCookies(),
            **options,
        )

    @cached_property
    def _certificates(self) -> ssl.SSLContext:
        """Those that the environment names, or else the system's, where a company puts its own, and certifi's."""
        if os.environ.get("SSL_CERT_FILE") or os.environ.get("SSL_CERT_DIR"):
            return httpx.create_ssl_context()
        import certifi
        import truststore

        context = truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.load_verify_locations(certifi.where())
        return context


async def _send(client: httpx.AsyncClient, request: httpx.Request) -> Response:
    """A server may close an idle connection just as we use it. It has not seen the request, which is sent again."""
    began, events = time.monotonic(), set[str]()

    async def trace(event: str, details: Any) -> None:
        events.add(event)

    def was_reused() -> bool:
        return "http11.send_request_headers.started" in events and "connection.connect_tcp.started" not in events

    request.extensions["trace"] = trace
    try:
        response = await client.send(request, stream=True)
    except BROKEN:
        if not was_reused() or time.monotonic() - began > ROUND_TRIP_SECONDS:
            raise
    else:
        # Some servers say goodbye with a 408.
        says_goodbye = response.status_code == 408 and response.headers.get("connection", "").lower() == "close"
        if not (says_goodbye and was_reused()):
            return await _read(response, began)
        await response.aclose()
    return await _read(await client.send(request, stream=True), began)


async def _read(response: httpx.Response, began: float) -> Response:
    pieces, size = [], 0
    async with (
        contextlib.aclosing(response),
        contextlib.aclosing(cast(AsyncGenerator[str], response.aiter_text())) as texts,
    ):
        try:
            async for piece in texts:
                pieces.append(Piece(piece, time.monotonic() - began))
                if (size := size + len(piece)) > limits.REPLY_BYTES:
                    raise EvalError(f"the reply is larger than {limits.REPLY_BYTES // limits.MEGABYTE} MB, the limit")
        except BROKEN as error:
            raise TransientError(f"the reply was cut before its end: {type(error).__name__}: {error}") from None
    text = "".join(piece.text for piece in pieces).removeprefix("\ufeff")
    return Response(response.status_code, response.headers, text, pieces)


async def _send_cookies(request: httpx.Request) -> None:
    own, jar = request.extensions["own_cookies"], request.extensions["cookies"]
    if own or jar:
        request.headers.pop("cookie", None)
        httpx.Cookies(jar).set_cookie_header(request)
        pairs = filter(None, map(str.strip, f"{own};{request.headers.get('cookie', '')}".split(";")))
        request.headers["cookie"] = "; ".join({pair.partition("=")[0]: pair for pair in pairs}.values())


async def _keep_cookies(response: httpx.Response) -> None:
    if (jar := response.request.extensions["cookies"]) is not None and "set-cookie" in response.headers:
        jar.extract_cookies(response)


async def _refuse_unsafe_redirect(response: httpx.Response) -> None:
    """Other statuses would drop the body, and another origin must not get our credentials."""
    if response.has_redirect_location:
        url, status, location = response.url, response.status_code, response.headers["location"]
        if status not in (307, 308) or origin(url.join(location)) != origin(url):
            message = f"HTTP {status}: redirected to {location}; use that URL (from {origin(url)}{url.path})"
            raise EvalError(message, suspect=True)


def is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
