"""Lets `doit -k` and `doit -f ../dodo.py` work from a workspace's subfolders."""

import sys
from pathlib import Path

from doit.doit_cmd import DoitMain

from toolchain.cli.loader import Loader


def allow_subfolders(dodo: str) -> None:
    """A dodo.py calls it with its `__name__`.

    doit looks for its configuration only where it is started, so elsewhere it loads dodo.py without lowerit. By then it
    has changed to the workspace, so it can be started again.
    """
    # The program is `bin/doit` or `doit/__main__.py`. Any other that imports dodo.py has arguments of its own.
    if Loader.has_started or "doit" not in Path(sys.argv[0]).parts[-2:]:
        return
    if (again := DoitMain()).config["GLOBAL"].get("loader") == "lowerit":
        Loader.found_dodo = sys.modules.pop(dodo).__file__
        sys.exit(again.run(sys.argv[1:]))
