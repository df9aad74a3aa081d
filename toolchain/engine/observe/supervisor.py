"""Notes the paths in a child's system calls, for all its threads and subprocesses.

It runs in the fork server. A thread of the child could not answer while native code holds the interpreter's lock, and
many systems let only an ancestor read a process's memory.
"""

import contextlib
import ctypes
import os
import pickle
import socket

from toolchain.engine.observe import seccomp
from toolchain.engine.observe.accesses import NETWORKS, Accesses

_AT_CURRENT_FOLDER, _LONGEST_PATH, _RENAME_EXCHANGE = -100, 4096, 2


class Supervisor:
    """The server's end. It has each of its descriptors polled."""

    def __init__(self, pid: int, channel: socket.socket) -> None:
        self.channel = channel
        self.listener: int | None = None
        self._pid = pid
        self._accesses = Accesses()

    def on_message(self) -> None:
        """A child sends its listener first, and at its end asks for the accesses. Raises OSError when it has gone."""
        message, descriptors, _, _ = socket.recv_fds(self.channel, 1, 1)
        if not message:
            raise ConnectionError
        if descriptors:
            self.listener = descriptors[0]
            self._accesses.is_complete = _can_read(self._pid)
        self.channel.sendall(pickle.dumps(self._accesses))

    def on_notification(self) -> None:
        assert self.listener is not None
        with contextlib.suppress(OSError):  # The caller was killed or interrupted, so its call has not happened.
            notification = seccomp.receive(self.listener)
            try:
                self._note(notification)
            except PermissionError:
                self._accesses.is_complete = False
            finally:
                seccomp.resume(self.listener, notification)

    def close(self) -> None:
        self.channel.close()
        if self.listener is not None:
            os.close(self.listener)

    def _note(self, notification: seccomp.Notification) -> None:
        _, thread, call, arguments = notification
        accesses = self._accesses
        if call is None:
            accesses.is_complete = False
            return
        if call.effect == "connect":
            address = _memory(thread, arguments[call.path], min(arguments[2], _LONGEST_PATH))
            if (family := int.from_bytes(address[:2], "little")) in NETWORKS:
                accesses.is_complete = False
            elif family == socket.AF_UNIX:
                name = os.fsdecode(address[2:].partition(b"\0")[0])  # It is empty for a socket that has no file.
                accesses.connected(os.path.join(os.readlink(f"/proc/{thread}/cwd"), name))
            return
        if not arguments[call.path]:  # The call is about a file that is open.
            return
        path = _path(notification, call.folder, call.path)
        second = (None, 1) if call.folder is None else (2, 3)
        foreign = thread != self._pid and not os.path.exists(f"/proc/{self._pid}/task/{thread}")
        match call.effect:
            case "open":
                accesses.opened(path, arguments[call.flags or 0], foreign)
            case "open_how":
                accesses.opened(path, int.from_bytes(_memory(thread, arguments[2], 8), "little"), foreign)
            case "create":
                accesses.opened(path, os.O_CREAT | os.O_WRONLY | os.O_TRUNC, foreign)
            case "execute":
                accesses.opened(path, os.O_RDONLY, True)
            case "enter":
                accesses.looked_up(path, foreign)
                accesses.entered(path)
            case "hard_link":
                accesses.hard_linked_to(path, _path(notification, *second), foreign)
            case "rename":
                destination, flags = _path(notification, *second), arguments[call.flags] if call.flags else 0
                if flags & _RENAME_EXCHANGE:
                    accesses.is_complete = False
                elif flags:  # It refuses to replace a file, so the destination may keep its content.
                    accesses.looked_up(destination, foreign)
                accesses.renamed(path, destination, foreign)
            case method:
                getattr(accesses, method)(path, foreign)


class Supervised:
    """The child's end."""

    def __init__(self, channel: socket.socket) -> None:
        """From here on, the server sees the child's system calls. Raises OSError if this machine does not allow it."""
        self._channel = channel
        self._replies = channel.makefile("rb")
        listener = seccomp.install_filter()
        socket.send_fds(channel, [b"."], [listener])
        os.close(listener)
        if not pickle.load(self._replies).is_complete:
            raise OSError("the fork server may not read its children's memory")

    def accesses(self) -> Accesses:
        try:
            self._channel.sendall(b".")
            return pickle.load(self._replies)  # type: ignore[no-any-return]
        except (OSError, EOFError):
            # Without the server every use of a path has failed. With no reply, the client starts the action again.
            os._exit(1)


def _can_read(pid: int) -> bool:
    try:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    except OSError:
        return False
    return True


def _memory(thread: int, address: int, size: int) -> bytes:
    memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, size, address) if address < 1 << 63 else b""
    finally:
        os.close(memory)


def _path(notification: seccomp.Notification, folder: int | None, position: int) -> str:
    """The absolute path that one of a call's arguments names."""
    thread, arguments = notification.thread, notification.arguments
    path = os.fsdecode(_memory(thread, arguments[position], _LONGEST_PATH).partition(b"\0")[0])
    if path.startswith("/"):
        return path
    descriptor = _AT_CURRENT_FOLDER if folder is None else ctypes.c_int(arguments[folder]).value
    start = "cwd" if descriptor == _AT_CURRENT_FOLDER else f"fd/{descriptor}"
    return os.path.join(os.readlink(f"/proc/{thread}/{start}"), path)
