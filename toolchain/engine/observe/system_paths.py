"""Paths that belong to the machine, and not to what an action was given."""

import os
import re
import sys

PYTHONS_FOLDERS = (os.path.join(sys.prefix, ""), os.path.join(sys.base_prefix, ""))
# Every program loads these, and they differ between machines.
OF_THE_SYSTEM = re.compile(
    r"/(etc|run|var/run|(usr/)?(s?bin|lib(32|64|exec)?)|usr/share/(locale|locale-langpack|zoneinfo|ca-certificates))(/|$)"
)
_NOT_DATA = re.compile(r"/(proc|sys|dev(?!/shm/))(/|$)")


def is_data(path: str) -> bool:
    """False for what the kernel makes up as it is read."""
    return not _NOT_DATA.match(path)
