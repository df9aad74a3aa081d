"""Lets an action use the client's terminal, so that prints show and a debugger works."""

import bdb
import os
import pdb
import sys
import traceback
from typing import Any, NoReturn

from toolchain.spec.errors import UserError


def use_terminal(descriptors: list[int]) -> None:
    """Takes the client's standard input, output and error."""
    for number, descriptor in enumerate(descriptors):
        os.dup2(descriptor, number)
        os.close(descriptor)
    sys.breakpointhook = sys.__breakpointhook__


def refuse_breakpoints() -> None:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise UserError("breakpoint() needs a terminal; add --foreground")

    sys.breakpointhook = refuse


def post_mortem(error: BaseException, log: str, *, with_debugger: bool) -> None:
    """The log gets the traceback that the terminal has. The debugger starts where the first exception was raised."""
    with open(log, "a", errors="replace") as file:
        traceback.print_exception(error, file=file)
    while error.__cause__ is not None:
        error = error.__cause__
    if with_debugger and error.__traceback__ and not isinstance(error, bdb.BdbQuit):
        pdb.post_mortem(error.__traceback__)
