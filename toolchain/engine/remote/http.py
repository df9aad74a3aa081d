"""Bazel's HTTP cache protocol: GET, HEAD and PUT. Only a build that has to talk to a server imports this module.

It follows no redirect, which could take the credentials, or the files, to another host.
"""

import contextlib
import http.client
import ssl
import urllib.request
from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

import urllib3

from toolchain.engine.files import CHUNK_BYTES
from toolchain.engine.remote.transport import Chunks, UnavailableError, WriteRefusedError
from toolchain.spec.remote import Remote

# bazel-remote takes and gives a record as JSON only under exactly this type.
_RECORD_HEADERS = {"Accept": "application/json", "Content-Type": "application/json"}
_MOST_CONNECTIONS = 64
_LONGEST_ERROR_PAGE = 1 << 16
# bazel-remote answers 507 while uploads under way have reserved its space.
_TRY_AGAIN = (429, 507)
# A server may also close an idle connection just as we use it, so a request that breaks is sent again.
_RETRIES = urllib3.Retry(
    total=2,
    redirect=False,
    status_forcelist=_TRY_AGAIN,
    raise_on_status=False,
    backoff_factor=0.05,
    respect_retry_after_header=False,
)


class Server:
    def __init__(self, remote: Remote) -> None:
        self._url = remote.location
        self._headers = {"Authorization": remote.authorization} if remote.authorization else {}
        with _as_unavailable():
            self._connections = _connections(remote)

    def get(self, path: str) -> Chunks | None:
        response = self._request("GET", path)
        if response.status != 200:
            _discard(response)
        return _body(response) if _is_found(response.status) else None

    def size(self, path: str) -> int | None:
        response = self._request("HEAD", path)
        _discard(response)
        length = response.headers.get("Content-Length", "")
        return int(length) if _is_found(response.status) and length.isdecimal() else None

    def put(self, path: str, chunks: Callable[[], Iterator[bytes]], size: int) -> None:
        response = self._request("PUT", path, _Repeatable(chunks), {"Content-Length": str(size)})
        _discard(response)
        if (status := response.status) in (502, 503, 504):
            raise UnavailableError(_answered(status))
        if not 200 <= status < 300:
            raise WriteRefusedError(_answered(status), for_good=status not in (400, 413, *_TRY_AGAIN))

    def _request(
        self, method: str, path: str, body: "_Repeatable | None" = None, headers: dict[str, str] | None = None
    ) -> urllib3.BaseHTTPResponse:
        headers = self._headers | (_RECORD_HEADERS if path.startswith("ac/") else {}) | (headers or {})
        options = {"redirect": False, "preload_content": False, "decode_content": False}
        with _as_unavailable():
            return self._connections.urlopen(method, f"{self._url}/{path}", body=body, headers=headers, **options)


class _Repeatable:
    """A request's body that starts again from its beginning when the request is retried."""

    def __init__(self, chunks: Callable[[], Iterator[bytes]]) -> None:
        self._chunks = chunks

    def __iter__(self) -> Iterator[bytes]:
        return self._chunks()


def _connections(remote: Remote) -> urllib3.PoolManager:
    url, proxies = urllib3.util.parse_url(remote.location), urllib.request.getproxies()
    # The time-out only ends a transfer that was abandoned; the circuit breaker decides how long a build waits.
    options: dict[str, Any] = {"timeout": 2 * remote.timeout, "retries": _RETRIES, "maxsize": _MOST_CONNECTIONS}
    if url.scheme == "https":
        options["ssl_context"] = _tls(remote)
    # Credentials go unencrypted only to this machine, and a proxy may be another.
    is_direct = url.scheme == "http" and remote.authorization
    if is_direct or str(url.scheme) not in proxies or urllib.request.proxy_bypass(str(url.netloc)):
        return urllib3.PoolManager(**options)
    given = proxies[str(url.scheme)]
    proxy = urllib3.util.parse_url(given if "://" in given else f"http://{given}")
    login = urllib3.make_headers(proxy_basic_auth=unquote(proxy.auth)) if proxy.auth else None
    return urllib3.ProxyManager(proxy.url, proxy_headers=login, **options)


def _tls(remote: Remote) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=remote.ca_file)
        if remote.client_certificate:
            context.load_cert_chain(remote.client_certificate, password=lambda: b"")  # Never a prompt.
    except OSError as error:
        named = " or ".join(filter(None, (remote.ca_file, remote.client_certificate)))
        raise UnavailableError(f"{named} cannot be used: {error.strerror}") from None
    return context


def _body(response: urllib3.BaseHTTPResponse) -> Chunks:
    # A response that was read to its end has given its connection back already, so closing it costs nothing.
    with _as_unavailable(), contextlib.closing(response):
        yield from response.stream(CHUNK_BYTES, decode_content=False)


def _discard(response: urllib3.BaseHTTPResponse) -> None:
    """Reading a short page to its end frees the connection for the next request. A long one is not worth that."""
    with contextlib.suppress(urllib3.exceptions.HTTPError), contextlib.closing(response):
        response.read(_LONGEST_ERROR_PAGE)


def _is_found(status: int) -> bool:
    if status not in (200, 404):
        raise UnavailableError(_answered(status))
    return status == 200


def _answered(status: int) -> str:
    """The status is put in our own words, since the server's could repeat the credentials that we sent."""
    hint = "; see LOWERIT_REMOTE_TOKEN, or LOWERIT_REMOTE_USER and _PASSWORD" if status == 401 else ""
    return f"it answered {status} {http.client.responses.get(status, '')}{hint}"


@contextlib.contextmanager
def _as_unavailable() -> Iterator[None]:
    """urllib3's own messages hold URLs, and a proxy's may hold its password, so only the system's reason is shown."""
    try:
        yield
    except (urllib3.exceptions.HTTPError, OSError) as error:
        causes: list[BaseException] = [error]
        while cause := causes[-1].__cause__ or causes[-1].__context__:
            causes.append(cause)
        reasons = (getattr(cause, "verify_message", None) or getattr(cause, "strerror", None) for cause in causes)
        reason = next(filter(None, reasons), f"the connection broke ({type(causes[-1]).__name__})")
        of_proxy = (urllib3.exceptions.ProxyError, urllib3.exceptions.LocationValueError)
        prefix = "its proxy: " if any(isinstance(cause, of_proxy) for cause in causes) else ""
        raise UnavailableError(prefix + reason) from None
