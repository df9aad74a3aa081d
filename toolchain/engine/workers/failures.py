"""Turns exceptions, signals and stack dumps into a sentence and the user's own file and line."""

import errno
import os
import re
import signal
import traceback

from toolchain.engine.cache.own_code import PACKAGE_FOLDER
from toolchain.engine.cache.packages import is_installed
from toolchain.spec.errors import Mistake, UserError

_LONGEST_CAUSE = 400
_FRAME = re.compile(r'File "([^"\n]+)", line (\d+)')
_ESCAPE = re.compile(r"\\(x[0-9a-f]{2}|u[0-9a-f]{4}|U[0-9a-f]{8})")  # A stack dump is ASCII.
_INNERMOST_FIRST = "(most recent call first)"


def root_cause(error: BaseException) -> BaseException:
    """Libraries wrap a cause in layers of their own; the innermost exception says the most."""
    while not isinstance(error, UserError | OSError) and error.__cause__ is not None:
        error = error.__cause__
    return error


def is_disk_full(error: BaseException) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


def mistake_behind(error: BaseException | None) -> Mistake | None:
    """Whether the fault is the user's own and no tool's, so that an expected failure must not hide it."""
    while error is not None:
        if marked := getattr(error, "mistake", None):
            return marked  # type: ignore[no-any-return]
        frames = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
        # A misspelt attribute of a module is reported from its `__getattr__`, on behalf of the line before.
        raisers = [code.co_filename for code in frames if code.co_name != "__getattr__"][-1:]
        if isinstance(error, NameError | AttributeError | ImportError) and any(map(is_users_source, raisers)):
            return "code"
        if isinstance(error, OSError) and any(is_users_source(code.co_filename) for code in frames):
            return "data"
        error = error.__cause__
    return None


def summarize(error: BaseException) -> str:
    if isinstance(error, UserError):
        return _printable(str(error))
    if isinstance(error, OSError) and is_disk_full(error):
        return describe_os_error(error)
    text = error.msg if isinstance(error, SyntaxError) else str(error)
    text = " ".join(_printable(text).strip().split("\n\n")[0].split())
    if len(text) > _LONGEST_CAUSE:
        text = text[:_LONGEST_CAUSE] + "..."
    return f"{type(error).__name__}: {text}" if text else type(error).__name__


def _printable(text: str) -> str:
    return text.encode(errors="replace").decode()


def describe_os_error(error: OSError) -> str:
    place = f" at {error.filename}" if error.filename else ""
    if is_disk_full(error):
        return f"the disk is full{place}; free some space, for example with `doit gc --max-size 1GiB`"
    return f"{error.strerror or error}{place}"


def describe_exit(exit_code: int, seconds: float, timeout: float) -> str:
    if exit_code == 1 and seconds >= timeout:  # faulthandler ends a child so when its time is up.
        return describe_timeout(timeout)
    if exit_code >= 0:
        return f"the process exited with status {exit_code} before it finished"
    number = signal.Signals(-exit_code)
    hint = "; it may have run out of memory" if number == signal.SIGKILL else ""
    return f"crashed with {number.name} ({signal.strsignal(number)}){hint}"


def describe_timeout(timeout: float) -> str:
    return f"timed out after {timeout:g} s; --timeout, or `timeout` in lowerit.toml, sets the limit"


def is_users_source(path: str) -> bool:
    """Whether a frame's file is neither generated code, nor a library's, nor ours."""
    return os.path.isabs(path) and not is_installed(path) and not path.startswith(PACKAGE_FOLDER + os.sep)


def users_line(log: str, subject: tuple[str, int] | None, root: str) -> str | None:
    """The innermost frame in the log that is neither a library's nor ours, or else the stage's subject."""
    _, dumped, dump = log.rpartition(_INNERMOST_FIRST)
    frames = (
        _FRAME.findall(_ESCAPE.sub(lambda code: chr(int(code[0][2:], 16)), dump))
        if dumped
        else _FRAME.findall(log)[::-1]
    )
    for path, line in (*frames, *([subject] if subject else [])):
        if is_users_source(path):
            return f"{path.removeprefix(os.path.join(root, ''))}:{line}"
    return None
