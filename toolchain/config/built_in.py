"""Where the built-in targets and templates lie."""

from pathlib import Path

PACKAGE = Path(__file__).parent.parent


def built_in_folder(name: str) -> Path:
    """A wheel holds them inside the package; a checkout keeps them beside it."""
    packaged = PACKAGE / "shipped" / name
    return packaged if packaged.is_dir() else PACKAGE.parent / name
