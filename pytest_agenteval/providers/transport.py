"""Sends HTTP requests, on connections that all trials share."""

import base64
import ipaddress
import ssl
import urllib.request
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import httpx

from pytest_agenteval.model import limits
from pytest_agenteval.model.errors import EvalError, TransientError

# The run's own timeouts apply. Compression is declined, so that the size limit bounds memory.
HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "pytest-agenteval"}
MOST_REDIRECTS = 5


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


class Connections:
    """Idle connections, by origin.

    Each is a transport of its own. One shared httpx client scans its whole pool for every request, which
    takes more time than all the rest at a high concurrency. It would also carry cookies from trial to trial.
    """

    def __init__(self) -> None:
        self._idle: dict[str, list[httpx.AsyncHTTPTransport]] = defaultdict(list)

    async def send(self, method: str, url: httpx.URL, headers: httpx.Headers, body: bytes) -> Response:
        for _ in range(MOST_REDIRECTS):
            response = await self._send(httpx.Request(method, url, headers=headers, content=body))
            if response.status not in (307, 308):
                break
            # Credentials are never sent on to another origin.
            target = url.join(response.headers.get("location", ""))
            if origin(target) != origin(url):
                break
            url = target
        return response

    async def close(self) -> None:
        for transports in self._idle.values():
            while transports:
                await transports.pop().aclose()

    async def _send(self, request: httpx.Request) -> Response:
        idle = self._idle[origin(request.url)]
        transport = idle.pop() if idle else self._open(request.url)
        try:
            return await _read(await transport.handle_async_request(request))
        except httpx.RequestError as error:
            message = f"no reply from {origin(request.url)}: {type(error).__name__}: {error}".removesuffix(": ")
            raise TransientError(message, suspect=isinstance(error, httpx.ConnectError)) from None
        finally:
            idle.append(transport)

    def _open(self, url: httpx.URL) -> httpx.AsyncHTTPTransport:
        proxy = _proxy_for(url)
        # Loading the certificates takes 30 ms, so it is done once, and only if they are needed.
        verify = self._certificates if url.scheme == "https" or proxy else self._no_certificates
        return httpx.AsyncHTTPTransport(verify=verify, proxy=proxy)

    @cached_property
    def _certificates(self) -> ssl.SSLContext:
        return httpx.create_ssl_context()

    @cached_property
    def _no_certificates(self) -> ssl.SSLContext:
        return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


async def _read(response: httpx.Response) -> Response:
    body = bytearray()
    try:
        async for chunk in response.aiter_bytes():
            body += chunk
            if len(body) > limits.REPLY_BYTES:
                raise EvalError(f"the reply is larger than {limits.REPLY_BYTES // limits.MEGABYTE} MB, the limit")
    finally:
        await response.aclose()
    text = body.decode(response.encoding or "utf-8", "replace").removeprefix("\ufeff")
    return Response(response.status_code, response.headers, text)


def _proxy_for(url: httpx.URL) -> str | None:
    if _is_loopback(url.host) or urllib.request.proxy_bypass(url.netloc.decode()):
        return None
    proxies = urllib.request.getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    return proxy if proxy is None or "://" in proxy else f"http://{proxy}"


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
