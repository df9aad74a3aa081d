"""Bazel's HTTP cache protocol: GET, HEAD and PUT.

On http.client, since a fetch is mostly small requests, and urllib3 doubles the cost of each. It follows no redirect,
which could take the credentials, or the files, to another host.
"""

import contextlib
import functools
import http.client
import ssl
from collections.abc import Callable, Iterator
from typing import NamedTuple
from urllib.parse import urlsplit

from toolchain.engine.files import CHUNK_BYTES
from toolchain.engine.remote.transport import Chunks, UnavailableError, WriteRefusedError
from toolchain.spec.remote import Remote

# bazel-remote takes and gives a record as JSON only under exactly this type.
_RECORD_HEADERS = {"Accept": "application/json", "Content-Type": "application/json"}
_LONGEST_ERROR_PAGE = 1 << 16


class _Exchange(NamedTuple):
    connection: http.client.HTTPConnection
    response: http.client.HTTPResponse


class Server:
    def __init__(self, remote: Remote) -> None:
        url = urlsplit(remote.location)
        # The time-out only ends a transfer that was abandoned; patience.py decides how long a build waits.
        self._connect: Callable[[], http.client.HTTPConnection] = (
            functools.partial(http.client.HTTPSConnection, url.netloc, timeout=2 * remote.timeout, context=_tls(remote))
            if url.scheme == "https"
            else functools.partial(http.client.HTTPConnection, url.netloc, timeout=2 * remote.timeout)
        )
        self._idle: list[http.client.HTTPConnection] = []
        self._prefix = url.path
        self._headers = {"Authorization": remote.authorization} if remote.authorization else {}

    def get(self, path: str) -> Chunks | None:
        exchange = self._request("GET", path)
        if exchange.response.status == 200:
            return self._body(exchange)
        _require_absent(self._without_body(exchange))
        return None

    def size(self, path: str) -> int | None:
        response = self._without_body(self._request("HEAD", path))
        if response.status != 200:
            _require_absent(response)
        length = response.headers.get("Content-Length", "")
        return int(length) if response.status == 200 and length.isdecimal() else None

    def put(self, path: str, chunks: Callable[[], Iterator[bytes]], size: int) -> None:
        status = self._without_body(self._request("PUT", path, chunks, size)).status
        if status in (502, 503, 504):
            raise UnavailableError(_answered(status))
        if not 200 <= status < 300:
            raise WriteRefusedError(_answered(status), for_good=status not in (400, 413))

    def _request(
        self, method: str, path: str, chunks: Callable[[], Iterator[bytes]] | None = None, size: int = 0
    ) -> _Exchange:
        headers = self._headers | (_RECORD_HEADERS if path.startswith("ac/") else {})
        headers |= {"Content-Length": str(size)} if chunks else {}

        def send(connection: http.client.HTTPConnection) -> _Exchange:
            # A server that refuses a large file answers, and hangs up, before all of it is sent.
            with contextlib.suppress(BrokenPipeError, ConnectionResetError, ssl.SSLEOFError):
                connection.request(method, f"{self._prefix}/{path}", chunks() if chunks else None, headers)
            if connection.sock is None:
                raise ConnectionResetError
            return _Exchange(connection, connection.getresponse())

        with _as_unavailable():
            # A server may have closed a connection while it lay idle.
            with contextlib.suppress(IndexError, ConnectionError, ssl.SSLError):
                return send(self._idle.pop())
            return send(self._connect())

    def _body(self, exchange: _Exchange) -> Chunks:
        try:
            with _as_unavailable():
                while chunk := exchange.response.read(CHUNK_BYTES):
                    yield chunk
                if exchange.response.length:  # Reading in parts does not notice that they ended early.
                    raise http.client.IncompleteRead(b"")
        finally:
            self._release(exchange)

    def _without_body(self, exchange: _Exchange) -> http.client.HTTPResponse:
        with contextlib.suppress(http.client.HTTPException, OSError):
            exchange.response.read(_LONGEST_ERROR_PAGE)
        self._release(exchange)
        return exchange.response

    def _release(self, exchange: _Exchange) -> None:
        """A connection with bytes left unread cannot be used again."""
        if exchange.response.isclosed() and not exchange.response.will_close:
            self._idle.append(exchange.connection)
        else:
            exchange.response.close()
            exchange.connection.close()


def _tls(remote: Remote) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=remote.ca_file)
        if remote.client_certificate:
            context.load_cert_chain(remote.client_certificate, password=lambda: b"")  # Never a prompt.
    except OSError as error:
        named = " or ".join(filter(None, (remote.ca_file, remote.client_certificate)))
        raise UnavailableError(f"{named} cannot be used: {error.strerror}") from None
    return context


def _require_absent(response: http.client.HTTPResponse) -> None:
    if response.status != 404:
        raise UnavailableError(_answered(response.status))


def _answered(status: int) -> str:
    """In our own words: the server's could repeat what we sent it."""
    hint = "; see LOWERIT_REMOTE_TOKEN, or LOWERIT_REMOTE_USER and _PASSWORD" if status == 401 else ""
    return f"it answered {status} {http.client.responses.get(status, '')}{hint}"


@contextlib.contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except (http.client.HTTPException, OSError, ValueError) as error:
        reason = getattr(error, "verify_message", None) or getattr(error, "strerror", None)
        raise UnavailableError(reason or f"the connection broke ({type(error).__name__})") from None
