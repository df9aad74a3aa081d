"""Where a shared cache is, and how to log in to it."""

import os

from msgspec import Struct


class Remote(Struct, frozen=True):
    location: str
    """A folder, or a URL without credentials."""
    read_only: bool
    timeout: float
    max_file_size: int
    ca_file: str | None = None
    client_certificate: str | None = None
    authorization: str | None = None
    recheck_after: float = 3600
    """For how many seconds a record that was seen there is taken to be there still."""
    share_samples: bool = False
    """Whether files and logs that may hold a case's calibration or held-out samples are uploaded too."""

    @property
    def is_server(self) -> bool:
        return not os.path.isabs(self.location)

    def __repr__(self) -> str:
        return f"Remote({self.location!r})"
