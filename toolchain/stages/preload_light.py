"""What the light fork server holds. Its stages need no torch, so it starts in a moment and forks cheaply."""

from toolchain.stages import check, wrappers

STAGES = (check, wrappers)


def preload() -> None:
    """Importing this module has done all that there is to do."""
