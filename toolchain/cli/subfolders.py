"""Lets `doit -k` and `doit -f ../dodo.py` work from a workspace's subfolders."""

import inspect
import sys

from doit.doit_cmd import DoitMain

from toolchain.cli.loader import Loader


def allow_subfolders(dodo: str) -> None:
    """A dodo.py calls it with its `__name__`.

    doit looks for its configuration only where it is started, so elsewhere it loads dodo.py without lowerit. By then it
    has changed to the workspace, so it can be started again.
    """
    frame, callers = inspect.currentframe(), []
    while frame := frame and frame.f_back:
        callers.append(frame.f_locals)
    if any(isinstance(one.get("self"), Loader) for one in callers):
        return
    arguments = [one["all_args"] for one in callers if isinstance(one.get("self"), DoitMain) and "all_args" in one]
    if len(arguments) == 1 and (again := DoitMain()).config["GLOBAL"].get("loader") == "lowerit":
        Loader.found_dodo = sys.modules.pop(dodo).__file__
        sys.exit(again.run(arguments[0]))
