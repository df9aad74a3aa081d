"""Linux's seccomp notifications: a filter that makes a process, and all that it starts, wait at each use of a path.

The numbers are those of the kernel's headers: asm/unistd_64.h, asm-generic/unistd.h, linux/seccomp.h and linux/audit.h.
"""

import contextlib
import ctypes
import fcntl
import os
import re
import struct
from typing import NamedTuple


class Call(NamedTuple):
    """What a system call does, and the positions of its arguments."""

    effect: str
    """For a call that needs no more than its path noted, the method of Accesses that does so."""
    folder: int | None
    path: int
    flags: int | None = None


class Notification(NamedTuple):
    id: int
    thread: int
    call: Call | None
    """None for a program of another architecture, whose calls we cannot read."""
    arguments: tuple[int, ...]


# For each call: its numbers on x86-64 and on AArch64, and its meaning.
_CALLS: dict[str, tuple[int | None, int | None, Call]] = {
    "open": (2, None, Call("open", None, 0, 1)),
    "openat": (257, 56, Call("open", 0, 1, 2)),
    "openat2": (437, 437, Call("open_how", 0, 1, 2)),
    "creat": (85, None, Call("create", None, 0)),
    "stat": (4, None, Call("looked_up", None, 0)),
    "lstat": (6, None, Call("looked_up", None, 0)),
    "newfstatat": (262, 79, Call("looked_up", 0, 1, 3)),
    "statx": (332, 291, Call("looked_up", 0, 1, 2)),
    "access": (21, None, Call("looked_up", None, 0)),
    "faccessat": (269, 48, Call("looked_up", 0, 1)),
    "faccessat2": (439, 439, Call("looked_up", 0, 1)),
    "readlink": (89, None, Call("looked_up", None, 0)),
    "readlinkat": (267, 78, Call("looked_up", 0, 1)),
    "execve": (59, 221, Call("execute", None, 0)),
    "execveat": (322, 281, Call("execute", 0, 1)),
    "chdir": (80, 49, Call("enter", None, 0)),
    "mkdir": (83, None, Call("made_folder", None, 0)),
    "mkdirat": (258, 34, Call("made_folder", 0, 1)),
    "rename": (82, None, Call("rename", None, 0)),
    "renameat": (264, 38, Call("rename", 0, 1)),
    "renameat2": (316, 276, Call("rename", 0, 1, 4)),
    "link": (86, None, Call("hard_link", None, 0)),
    "linkat": (265, 37, Call("hard_link", 0, 1)),
    "symlink": (88, None, Call("made_link", None, 1)),
    "symlinkat": (266, 36, Call("made_link", 1, 2)),
    "mknod": (133, None, Call("made_file", None, 0)),
    "mknodat": (259, 33, Call("made_file", 0, 1)),
    "unlink": (87, None, Call("removed", None, 0)),
    "unlinkat": (263, 35, Call("removed", 0, 1)),
    "rmdir": (84, None, Call("removed", None, 0)),
    "connect": (42, 203, Call("connect", None, 1)),
    # Each of these fails if its path is missing, and so tells whether it is.
    "truncate": (76, 45, Call("looked_up", None, 0)),
    "chmod": (90, None, Call("looked_up", None, 0)),
    "fchmodat": (268, 53, Call("looked_up", 0, 1)),
    "fchmodat2": (452, 452, Call("looked_up", 0, 1)),
    "chown": (92, None, Call("looked_up", None, 0)),
    "lchown": (94, None, Call("looked_up", None, 0)),
    "fchownat": (260, 54, Call("looked_up", 0, 1)),
    "utime": (132, None, Call("looked_up", None, 0)),
    "utimes": (235, None, Call("looked_up", None, 0)),
    "utimensat": (280, 88, Call("looked_up", 0, 1)),
    "statfs": (137, 43, Call("looked_up", None, 0)),
    "getxattr": (191, 8, Call("looked_up", None, 0)),
    "lgetxattr": (192, 9, Call("looked_up", None, 0)),
    "listxattr": (194, 11, Call("looked_up", None, 0)),
    "llistxattr": (195, 12, Call("looked_up", None, 0)),
}
# For each machine: its column above, its AUDIT_ARCH, and the number of seccomp(2).
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
_COLUMN, _ARCHITECTURE, _SECCOMP = _MACHINES.get(os.uname().machine, (0, 0, 0))
_BY_NUMBER = {number: row[2] for row in _CALLS.values() if (number := row[:2][_COLUMN]) is not None}
_IO_URING_SETUP, _AT_EMPTY_PATH = 425, 0x1000

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _NO_SUCH_CALL = 0x7FFF0000, 0x7FC00000, 0x00050000 | 38
_PR_SET_NO_NEW_PRIVS, _SET_MODE_FILTER, _NEW_LISTENER, _WAIT_KILLABLE = 38, 1, 1 << 3, 1 << 5
_RECEIVE, _SEND, _SET_FLAGS, _CONTINUE, _WAKE_ON_THIS_CORE = 0xC0502100, 0xC0182101, 0x40082104, 1, 1
_NOTIFICATION, _RESPONSE = struct.Struct("=QIIiIQ6Q"), struct.Struct("=QqiI")


def install_filter() -> int:
    """Returns the descriptor that notifications are read from. The filter stays for good. Raises OSError."""
    kernel = tuple(map(int, re.findall(r"\d+", os.uname().release)[:2]))
    if not _SECCOMP or kernel < (5, 5):
        raise OSError("this is not Linux 5.5 or later on x86-64 or AArch64")
    libc, instructions = ctypes.CDLL(None, use_errno=True), _program()
    code = ctypes.create_string_buffer(b"".join(struct.pack("=HBBI", *fields) for fields in instructions))
    program = struct.pack("HP", len(instructions), ctypes.addressof(code))
    # From 5.19 on, a signal need not interrupt a call that is being looked at.
    flags = _NEW_LISTENER | (_WAIT_KILLABLE if kernel >= (5, 19) else 0)
    libc.prctl(*map(ctypes.c_ulong, (_PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0)))
    if (listener := libc.syscall(*map(ctypes.c_long, (_SECCOMP, _SET_MODE_FILTER, flags)), program)) < 0:
        raise OSError(f"seccomp is refused ({os.strerror(ctypes.get_errno())})")
    with contextlib.suppress(OSError):  # From 6.6 on; only speed depends on it.
        fcntl.ioctl(listener, _SET_FLAGS, _WAKE_ON_THIS_CORE)
    return int(listener)


def receive(listener: int) -> Notification:
    """Raises OSError if the caller has gone meanwhile."""
    data = bytearray(_NOTIFICATION.size)
    fcntl.ioctl(listener, _RECEIVE, data)
    number, thread, _, call, architecture, _, *arguments = _NOTIFICATION.unpack(data)
    return Notification(number, thread, _BY_NUMBER.get(call) if architecture == _ARCHITECTURE else None, (*arguments,))


def resume(listener: int, notification: Notification) -> None:
    fcntl.ioctl(listener, _SEND, _RESPONSE.pack(notification.id, 0, 0, _CONTINUE))


def _program() -> list[tuple[int, int, int, int]]:
    """Classic BPF. An instruction is its code, how many to skip if true and if false, and its operand."""
    notify, allow = (_RETURN, 0, 0, _NOTIFY), (_RETURN, 0, 0, _ALLOW)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _ARCHITECTURE), notify, (_LOAD, 0, 0, 0)]
    # io_uring opens files without a system call. Libraries do without it when it is missing.
    program += [(_IF_EQUAL, 0, 1, _IO_URING_SETUP), (_RETURN, 0, 0, _NO_SUCH_CALL)]
    for number, call in _BY_NUMBER.items():
        body = [notify]
        # With AT_EMPTY_PATH it asks about a file that is open.
        if call.effect == "looked_up" and call.flags is not None:
            body = [(_LOAD, 0, 0, 16 + 8 * call.flags), (_IF_ANY_BIT, 0, 1, _AT_EMPTY_PATH), allow, notify]
        program += [(_IF_EQUAL, 0, len(body), number), *body]
    return [*program, allow]
