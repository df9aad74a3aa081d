"""Credentials and cached data are kept from other people. Nothing here opens a connection."""

import os

import pytest

from toolchain.config.remote import find_remote
from toolchain.config.settings import RemoteSettings
from toolchain.engine.cache.store import default_location
from toolchain.spec.errors import UsageError


@pytest.fixture(autouse=True)
def no_settings(monkeypatch):
    for name in [name for name in os.environ if name.startswith("LOWERIT_REMOTE_")]:
        monkeypatch.delenv(name)


@pytest.mark.parametrize("host", ["cache.invalid", "localhost.invalid", "127.0.0.1.invalid", "192.0.2.1:80"])
@pytest.mark.parametrize("variable", ["TOKEN", "PASSWORD", "CACHE"])
def test_credentials_are_refused_over_plain_http(monkeypatch, tmp_path, host, variable):
    settings = RemoteSettings(f"HTTP://{host}")
    assert find_remote(settings, tmp_path).authorization is None
    monkeypatch.setenv(f"LOWERIT_REMOTE_{variable}", f"http://me:s3cret@{host}" if variable == "CACHE" else "s3cret")
    with pytest.raises(UsageError, match="unencrypted; use https") as refusal:
        find_remote(settings, tmp_path)
    assert "s3cret" not in str(refusal.value)


@pytest.mark.parametrize("url", ["https://cache.invalid", "http://localhost:80", "http://127.0.0.2", "http://[::1]:80"])
def test_credentials_go_over_tls_or_to_this_machine(monkeypatch, tmp_path, url):
    monkeypatch.setenv("LOWERIT_REMOTE_TOKEN", "s3cret")
    assert find_remote(RemoteSettings(url), tmp_path).authorization == "Bearer s3cret"


@pytest.mark.parametrize(("holds", "mode"), [((), 0o700), (("v1",), 0o700), (("v1", "other things"), 0o755)])
def test_the_local_cache_is_closed_to_others(monkeypatch, tmp_path, holds, mode):
    monkeypatch.setenv("LOWERIT_CACHE", str(cache := tmp_path / "cache"))
    for name in holds:
        (cache / name).mkdir(parents=True)
        for folder in (cache, cache / name):
            folder.chmod(0o755)
    assert default_location() == str(cache)
    assert [folder.stat().st_mode & 0o777 for folder in (cache, cache / "v1")] == [mode, 0o700]
