"""Where the shared cache is, from lowerit.toml and the environment. No message here repeats a credential."""

import base64
import ipaddress
import os
import re
from pathlib import Path
from urllib.parse import unquote, urlsplit

from toolchain.config.settings import FILE_NAME, RemoteSettings
from toolchain.spec.errors import UsageError
from toolchain.spec.remote import Remote
from toolchain.spec.sizes import parse_size

_SWITCH = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}


def find_remote(settings: RemoteSettings, root: Path) -> Remote | None:
    variable = os.environ.get
    from_variable = "LOWERIT_REMOTE_CACHE" in os.environ
    if not (location := variable("LOWERIT_REMOTE_CACHE", settings.url or "").strip()):
        return None
    switch = variable("LOWERIT_REMOTE_READ_ONLY", "").strip().lower()
    if switch and switch not in _SWITCH:
        raise UsageError("LOWERIT_REMOTE_READ_ONLY can be 1 or 0")

    def path(text: str | None) -> str | None:
        return os.path.normpath(root / os.path.expanduser(text)) if text else None

    login = (variable("LOWERIT_REMOTE_USER", ""), variable("LOWERIT_REMOTE_PASSWORD", ""))
    if location.startswith("file:///"):
        location = unquote(location.removeprefix("file://"))
    if re.match(r"[\w+.-]+:/", location):
        location, in_url = _without_login(location, "LOWERIT_REMOTE_CACHE" if from_variable else FILE_NAME)
        if any(in_url) and not from_variable:
            raise UsageError(
                f"{FILE_NAME}: keep credentials out of it; set LOWERIT_REMOTE_USER and LOWERIT_REMOTE_PASSWORD"
            )
        login = in_url if any(in_url) else login
    else:
        location = str(path(location))
    authorization = _authorization(variable("LOWERIT_REMOTE_TOKEN", "").strip(), *login)
    if authorization and location.startswith("http://") and not _is_this_machine(urlsplit(location).hostname or ""):
        raise UsageError(f"the shared cache {location} would get your credentials unencrypted; use https, or set none")
    return Remote(
        location,
        _SWITCH.get(switch, settings.read_only),
        settings.timeout,
        parse_size(settings.max_file_size),
        path(variable("LOWERIT_REMOTE_CA_FILE") or settings.ca_file),
        path(variable("LOWERIT_REMOTE_CLIENT_CERTIFICATE")),
        authorization,
        settings.recheck_after,
        settings.share_samples,
    )


def _is_this_machine(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


def _without_login(url: str, source: str) -> tuple[str, tuple[str, str]]:
    try:
        parts = urlsplit(url)
        place = parts.netloc.rpartition("@")[2] + parts.path.rstrip("/")
        is_valid = parts.hostname and parts.port != 0 and not (parts.query or parts.fragment or "@" in parts.path)
    except ValueError:
        is_valid = False
    if not is_valid or parts.scheme not in ("http", "https") or not re.fullmatch(r"[!-~]+", place):
        raise UsageError(f"{source}: the shared cache must be a folder, or a URL such as https://HOST:PORT/PATH")
    return f"{parts.scheme}://{place}", (unquote(parts.username or ""), unquote(parts.password or ""))


def _authorization(token: str, user: str, password: str) -> str | None:
    if token:
        if not re.fullmatch(r"[!-~]+", token):
            raise UsageError("LOWERIT_REMOTE_TOKEN holds a character that no token can")
        return f"Bearer {token}"
    return f"Basic {base64.b64encode(os.fsencode(f'{user}:{password}')).decode()}" if user or password else None
