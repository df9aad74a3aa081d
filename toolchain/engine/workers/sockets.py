"""Where fork servers listen. Whoever can connect can run code as us, so the folder is the owner's alone."""

import contextlib
import fcntl
import os
import signal
import stat
import sys
import time

from toolchain.engine.cache.digests import digest_lines
from toolchain.engine.cache.own_code import PACKAGE_FOLDER, OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.workers.protocol import Image
from toolchain.spec.errors import UsageError

SERVER_MODULE = "toolchain.engine.workers.server"
# One thread each: actions run side by side, results do not vary with the machine, and a fork cannot deadlock.
SERVER_VARIABLES = {"PYTHONHASHSEED": "0", "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_LONGEST_RUNTIME_FOLDER = 50  # A socket's whole path must fit 108 bytes.
# These take effect as libraries load, so a server that started with other values cannot stand in.
_START_UP_VARIABLES = (
    "PYTHONPATH",
    "PYTHONOPTIMIZE",
    "LD_",
    "TORCH_",
    "TORCHDYNAMO_",
    "PYTORCH_",
    "ATEN_",
    "MKL_",
    "OPENBLAS_",
)


def server_folder() -> str:
    base = os.environ.get("XDG_RUNTIME_DIR", "")
    if not os.path.isdir(base) or len(os.fsencode(base)) > _LONGEST_RUNTIME_FOLDER:
        base = "/tmp"
    folder = os.path.join(base, f"lowerit-{os.getuid()}")
    os.makedirs(folder, mode=0o700, exist_ok=True)
    status = os.lstat(folder)
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid() or status.st_mode & 0o077:
        raise UsageError(f"{folder} must be a folder that only you can open; remove it, or set XDG_RUNTIME_DIR")
    return folder


def installation() -> str:
    """The first part of the name of every server of this Python environment."""
    return digest_lines([sys.prefix, PACKAGE_FOLDER])[:8]


def family(image: Image) -> str:
    """Servers of one family differ only in their version, so a new one replaces the others."""
    variables = sorted(f"{name}={value}" for name, value in os.environ.items() if name.startswith(_START_UP_VARIABLES))
    return f"{installation()}-{image.name}-{digest_lines(variables)[:6]}"


def version(image: Image, packages: Packages, code: OwnCode) -> str:
    parts = [sys.version, code.digest(SERVER_MODULE, image.base or "", *image.modules), repr(packages.wheels)]
    return digest_lines([*parts, *map(packages.identity, image.packages)])[:12]


def running(prefix: str) -> dict[str, int]:
    """The process ids of live servers, by name. A server holds its lock file for as long as it accepts work."""
    folder, found = server_folder(), {}
    for entry in os.listdir(folder):
        if entry.startswith(prefix) and entry.endswith(".lock"):
            with contextlib.suppress(FileNotFoundError, ValueError), open(os.path.join(folder, entry)) as lock:
                try:
                    fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
                except BlockingIOError:
                    found[entry.removesuffix(".lock")] = int(lock.read())
    return found


def retire(prefix: str, *, keep: str | None = None, wait: float = 0) -> int:
    """Tells servers to finish the actions in hand and exit, but for those whose names start with `keep`.

    Returns how many there were.
    """
    servers = {name: pid for name, pid in running(prefix).items() if not (keep and name.startswith(keep))}
    for pid in servers.values():
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGTERM)
    deadline = time.monotonic() + wait
    while time.monotonic() < deadline and set(servers.values()) & set(running(prefix).values()):
        time.sleep(0.01)
    return len(servers)
