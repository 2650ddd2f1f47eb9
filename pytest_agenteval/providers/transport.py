"""Sends HTTP requests, on connections that all trials share."""

import base64
import contextlib
import ipaddress
import ssl
import urllib.request
from collections import defaultdict
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import httpcore
import httpx

from pytest_agenteval.model import limits
from pytest_agenteval.model.errors import EvalError, TransientError
from pytest_agenteval.providers.sockets import Sockets

# Compression is declined: replies are small, and one piece of a compressed body could swell far past the size limit.
HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "pytest-agenteval"}
MOST_REDIRECTS = 5
KEEP_ALIVE_SECONDS = 4  # servers often close at 5
NO_REPLY = (httpcore.NetworkError, httpcore.RemoteProtocolError, httpcore.ProxyError, httpx.DecodingError)

Headers = list[tuple[bytes, bytes]]


@dataclass(frozen=True)
class Response:
    status: int
    headers: httpx.Headers
    text: str


def parse_url(text: str, setting: str) -> httpx.URL:
    try:
        url = httpx.URL(text.strip())
    except (httpx.InvalidURL, UnicodeError):
        url = httpx.URL()
    if url.scheme not in ("http", "https") or not url.host:
        raise EvalError(f"{setting!r} should be a URL that starts with http:// or https://")
    return url


def make_headers(url: httpx.URL, *layers: Mapping[str, str]) -> Headers:
    """Ours, then each layer over the one before."""
    headers = {"host": url.netloc.decode(), **HEADERS}
    if url.userinfo:
        headers["authorization"] = "Basic " + base64.b64encode(f"{url.username}:{url.password}".encode()).decode()
    # A key pasted into a CI setting often ends in a line break.
    headers.update({name.lower(): value.strip() for layer in layers for name, value in layer.items()})
    for name, value in headers.items():
        if not (name.isascii() and name.replace("-", "").replace("_", "").isalnum() and value.isprintable()):
            raise EvalError(f"the header {name!r} holds a character that HTTP does not allow, such as a line break")
    return [(name.encode(), value.encode()) for name, value in headers.items()]


def origin(url: httpx.URL) -> str:
    return f"{url.scheme}://{url.netloc.decode()}"


class Connections:
    """Idle connections, by origin.

    They come from the layer under httpx's client. One shared client scans all its connections for every request,
    which at a high concurrency takes longer than all the rest. It would also carry cookies from trial to trial,
    and log URLs.
    """

    def __init__(self) -> None:
        self._idle: dict[tuple[str, bytes], list[httpcore.AsyncConnectionInterface]] = defaultdict(list)

    async def send(self, method: str, url: httpx.URL, headers: Headers, body: bytes) -> Response:
        for _ in range(MOST_REDIRECTS):
            response = await self._send(method, url, headers, body)
            if response.status not in (307, 308):
                break
            # Credentials are never sent on to another origin.
            target = url.join(response.headers.get("location", ""))
            if origin(target) != origin(url):
                break
            url = target
        return response

    async def close(self) -> None:
        for idle in self._idle.values():
            while idle:
                await idle.pop().aclose()

    async def _send(self, method: str, url: httpx.URL, headers: Headers, body: bytes) -> Response:
        target = httpcore.URL(scheme=url.raw_scheme, host=url.raw_host, port=url.port, target=url.raw_path)
        request = httpcore.Request(
            method, target, headers=[*headers, (b"content-length", b"%d" % len(body))], content=body
        )
        idle = self._idle[url.scheme, url.netloc]
        while idle and idle[-1].has_expired():
            await idle.pop().aclose()
        connection = idle.pop() if idle else self._open(url, target.origin)
        try:
            return await _read(await connection.handle_async_request(request))
        except NO_REPLY as error:
            message = f"no reply from {origin(url)}: {type(error).__name__}: {error}".removesuffix(": ")
            raise TransientError(message, suspect=isinstance(error, httpcore.ConnectError)) from None
        finally:
            if connection.is_available():
                idle.append(connection)
            else:
                await connection.aclose()

    def _open(self, url: httpx.URL, remote: httpcore.Origin) -> httpcore.AsyncConnectionInterface:
        # Loading the certificates takes 30 ms, so it is done once, and only if they are needed.
        certificates = self._certificates if url.scheme == "https" else None
        # The pool serves only to choose the kind of connection that the proxy needs.
        return httpcore.AsyncConnectionPool(
            certificates, _proxy_for(url), keepalive_expiry=KEEP_ALIVE_SECONDS, network_backend=Sockets()
        ).create_connection(remote)

    @cached_property
    def _certificates(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()


async def _read(raw: httpcore.Response) -> Response:
    async with contextlib.aclosing(raw), contextlib.aclosing(cast(AsyncGenerator[bytes], raw.aiter_stream())) as stream:
        response, pieces, size = httpx.Response(raw.status, headers=raw.headers, content=stream), [], 0
        async with contextlib.aclosing(cast(AsyncGenerator[str], response.aiter_text())) as texts:
            async for piece in texts:
                pieces.append(piece)
                if (size := size + len(piece)) > limits.REPLY_BYTES:
                    raise EvalError(f"the reply is larger than {limits.REPLY_BYTES // limits.MEGABYTE} MB, the limit")
    return Response(raw.status, response.headers, "".join(pieces).removeprefix("\ufeff"))


def _proxy_for(url: httpx.URL) -> httpcore.Proxy | None:
    proxies = urllib.request.getproxies()
    address = proxies.get(url.scheme) or proxies.get("all")
    if not address or _is_loopback(url.host) or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxy = httpx.Proxy(address if "://" in address else f"http://{address}")
    return httpcore.Proxy(str(proxy.url), proxy.raw_auth)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
