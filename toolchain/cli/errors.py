"""Turns the user's mistakes and the machine's faults into a message and an exit status, for every command."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator

from doit.exceptions import InvalidCommand

from toolchain.engine.workers.failures import describe_os_error
from toolchain.reports.text import printable
from toolchain.spec.errors import BAD_USAGE, ERROR, INTERRUPTED, UserError


def guarded(command: Callable[[], int | None]) -> int:
    try:
        return command() or 0
    except UserError as error:
        return complain(str(error), BAD_USAGE)
    except BrokenPipeError:  # As after `doit list | head`.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return ERROR
    except OSError as error:
        return complain(describe_os_error(error), ERROR)
    except KeyboardInterrupt:
        complain("interrupted; what was finished is cached", INTERRUPTED)
        sys.stdout.flush()
        os._exit(INTERRUPTED)  # Threads may be waiting for children, which the server ends when our sockets close.


@contextlib.contextmanager
def as_doits_error() -> Iterator[None]:
    """For code that runs under doit's own commands, which print a traceback for any exception but theirs."""
    try:
        yield
    except UserError as error:
        raise InvalidCommand(printable(str(error))) from None


def complain(message: str, status: int) -> int:
    print(f"ERROR: {printable(message)}", file=sys.stderr, flush=True)
    return status
