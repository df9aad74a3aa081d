"""The fork server: imports the slow libraries once, and then gives each connection to a child.

It never reads a request and never runs a user's code, so every child starts from the same clean state. For children
that do run a user's code, it notes the paths in their system calls.
It has one thread, because a fork copies only the calling thread and would leave the others' locks held.
"""

import fcntl
import gc
import importlib
import importlib.machinery
import os
import signal
import socket
import sys
from types import CodeType

import msgspec

from toolchain.engine import files
from toolchain.engine.cache.digests import Memo
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages, is_installed
from toolchain.engine.cache.store import Store
from toolchain.engine.observe.tool_use import ToolUse
from toolchain.engine.workers import sockets
from toolchain.engine.workers.child import Loaded
from toolchain.engine.workers.dispatcher import Dispatcher
from toolchain.engine.workers.huge_pages import collapsing_meanwhile
from toolchain.engine.workers.protocol import Image

_DEFAULT_IDLE_SECONDS = 900


def main(address: str, image: Image, cache: str) -> None:
    lock = _claim(address)
    if lock is None:
        return
    files.remove(address + ".sock")
    listener = socket.socket(socket.AF_UNIX)
    listener.bind(address + ".sock")
    os.chmod(address + ".sock", 0o600)
    listener.listen(1024)  # Clients queue here while the libraries load.
    server = Dispatcher(address, listener, lock)
    signal.signal(signal.SIGTERM, lambda *_: server.abandon())
    try:
        _ignore_bytecode_of_editable_files()
        gc.disable()
        memo = Store(cache).memo
        tools = _load(image, memo)
        # Frozen objects are never scanned, so children neither spend time on their pages nor copy them.
        gc.freeze()
        gc.set_threshold(1_000_000, 20, 100)
        gc.enable()
        if sockets.version(image, Packages(memo, image.watched), OwnCode(memo)) not in os.path.basename(address):
            sys.exit("the toolchain changed during this run; run it again")
        loaded = Loaded(image, tools, os.urandom(8).hex())
        server.serve(loaded, float(os.environ.get("LOWERIT_IDLE_SECONDS") or _DEFAULT_IDLE_SECONDS))
        files.remove(address + ".log")
    finally:
        server.stop_listening()


def _load(image: Image, memo: Memo) -> ToolUse:
    packages = Packages(memo, image.watched)
    tools = ToolUse(packages, image.packages, sockets.SERVER_VARIABLES)
    for name in image.modules:
        with tools.noting(name):
            module = importlib.import_module(name)
            if name == image.warm_up:
                with collapsing_meanwhile():
                    module.warm_up()
    tools.settle(memo, packages.opened_at_ns)
    for name in image.modules:
        tools.questions_of(name)  # Or each fresh child would work it out again.
    return tools


def _claim(address: str) -> int | None:
    lock = os.open(address + ".lock", os.O_RDWR | os.O_CREAT, 0o600)
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return None
    if os.fstat(lock).st_nlink == 0:
        return None
    os.ftruncate(lock, 0)
    os.write(lock, str(os.getpid()).encode())
    return lock


def _ignore_bytecode_of_editable_files() -> None:
    """Python takes a .pyc for current after an edit that keeps the size within the same second."""
    loader = importlib.machinery.SourceFileLoader
    cached_code = loader.get_code

    def get_code(self: importlib.machinery.SourceFileLoader, name: str) -> CodeType | None:
        if is_installed(self.path):
            return cached_code(self, name)
        return self.source_to_code(self.get_data(self.path), self.path)

    loader.get_code = get_code  # type: ignore[method-assign, assignment]


if __name__ == "__main__":
    # CPython keeps frames in chunks of 16 KiB, and maps and unmaps one whenever a call crosses the end of the last.
    # A hot loop at such an end costs seconds. One large frame gets a chunk of 2 MiB, half of it left for all above it.
    main.__code__ = main.__code__.replace(co_stacksize=1 << 17)
    main(sys.argv[1], msgspec.json.decode(sys.argv[2], type=Image), sys.argv[3])
    os._exit(0)  # Tearing down the libraries takes a second and achieves nothing.
