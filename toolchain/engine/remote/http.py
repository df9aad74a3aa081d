"""Bazel's HTTP cache protocol: GET, HEAD and PUT."""

import contextlib
import http
import ssl
from collections.abc import Callable, Iterator

import urllib3
from urllib3.exceptions import HTTPError, ProtocolError

from toolchain.engine.files import CHUNK_BYTES
from toolchain.engine.remote.transport import Chunks, UnavailableError, WriteRefusedError
from toolchain.spec.remote import Remote

_CONNECTIONS = 32
# bazel-remote takes and gives a record as JSON only under exactly this type.
_RECORD_HEADERS = {"Accept": "application/json", "Content-Type": "application/json"}
_LONGEST_ERROR_PAGE = 1 << 16


class Server:
    def __init__(self, remote: Remote) -> None:
        url = urllib3.util.parse_url(remote.location)
        tls = {"ssl_context": _tls(remote)} if url.scheme == "https" else {}
        self._pool = urllib3.connection_from_url(remote.location, maxsize=_CONNECTIONS, **tls)
        self._prefix = (url.path or "").rstrip("/")
        self._headers = {"Authorization": remote.authorization} if remote.authorization else {}
        # Only so that an abandoned transfer ends in time; patience.py decides how long a build waits.
        self._timeout = 2 * remote.timeout

    def get(self, path: str) -> Chunks | None:
        response = self._request("GET", path)
        return _body(response) if _is_present(response) else None

    def size(self, path: str) -> int | None:
        response = self._request("HEAD", path)
        if not _is_present(response):
            return None
        _discard(response)
        length = response.headers.get("Content-Length", "")
        return int(length) if length.isdecimal() else None

    def put(self, path: str, chunks: Callable[[], Iterator[bytes]], size: int) -> None:
        response = self._request("PUT", path, chunks, size)
        _discard(response)
        if response.status in (502, 503, 504):
            raise UnavailableError(_status(response))
        if not 200 <= response.status < 300:
            raise WriteRefusedError(_status(response), for_good=response.status not in (400, 413))

    def _request(
        self, method: str, path: str, chunks: Callable[[], Iterator[bytes]] | None = None, size: int = 0
    ) -> urllib3.BaseHTTPResponse:
        headers = self._headers | (_RECORD_HEADERS if path.startswith("ac/") else {})
        headers |= {"Content-Length": str(size)} if chunks else {}

        def send() -> urllib3.BaseHTTPResponse:
            # A redirect is never followed: it could take the credentials, or the files, to another host.
            return self._pool.urlopen(
                method,
                f"{self._prefix}/{path}",
                body=chunks() if chunks else None,
                headers=headers,
                retries=False,
                redirect=False,
                timeout=self._timeout,
                preload_content=False,
                decode_content=False,
            )

        with _as_unavailable():
            try:
                return send()
            except ProtocolError:  # A server may close an idle connection just as we use it.
                return send()


def _tls(remote: Remote) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=remote.ca_file)
        if remote.client_certificate:
            context.load_cert_chain(remote.client_certificate, password=lambda: b"")  # Never a prompt.
    except OSError as error:
        named = " or ".join(filter(None, (remote.ca_file, remote.client_certificate)))
        raise UnavailableError(f"{named} cannot be used: {error.strerror}") from None
    return context


def _is_present(response: urllib3.BaseHTTPResponse) -> bool:
    if response.status == 200:
        return True
    _discard(response)
    if response.status != 404:
        raise UnavailableError(_status(response))
    return False


def _body(response: urllib3.BaseHTTPResponse) -> Chunks:
    try:
        with _as_unavailable():
            while chunk := response.read(CHUNK_BYTES, decode_content=False):
                yield chunk
    finally:
        _release(response)


def _discard(response: urllib3.BaseHTTPResponse) -> None:
    with contextlib.suppress(HTTPError, OSError):
        response.read(_LONGEST_ERROR_PAGE, decode_content=False)
    _release(response)


def _release(response: urllib3.BaseHTTPResponse) -> None:
    """A connection with bytes left unread cannot be used again."""
    if not response.closed:
        response.close()
    response.release_conn()


def _status(response: urllib3.BaseHTTPResponse) -> str:
    """In our own words: the server's could repeat what we sent it."""
    phrase = next((status.phrase for status in http.HTTPStatus if status == response.status), "")
    hint = "; see LOWERIT_REMOTE_TOKEN, or LOWERIT_REMOTE_USER and _PASSWORD" if response.status == 401 else ""
    return f"it answered {response.status} {phrase}{hint}"


@contextlib.contextmanager
def _as_unavailable() -> Iterator[None]:
    try:
        yield
    except (HTTPError, OSError) as error:
        cause: BaseException = error
        while inner := cause.__cause__ or next((one for one in cause.args if isinstance(one, Exception)), None):
            cause = inner
        reason = getattr(cause, "verify_message", None) or getattr(cause, "strerror", None)
        raise UnavailableError(reason or f"the connection broke ({type(cause).__name__})") from None
