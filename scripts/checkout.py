"""Another ExecuTorch to edit, made of links to the installed one. It is used by putting its folder on PYTHONPATH."""

import importlib.util
from pathlib import Path

PASSES = "backends/arm/_passes"
# As an editable install does, this leads to the checkout alone. The namespace would also hold the installed copy.
_FINDER = """
import importlib.machinery, os, sys

class Finder:
    def find_spec(name, *_):
        if name == "executorch":
            spec = importlib.machinery.ModuleSpec(name, None)
            spec.submodule_search_locations = [os.path.join(os.path.dirname(__file__), name)]
            return spec

sys.meta_path.insert(0, Finder)
"""


class Checkout:
    def __init__(self, folder: Path) -> None:
        spec = importlib.util.find_spec("executorch")
        assert spec and spec.submodule_search_locations
        self._installed, self._own = Path(next(iter(spec.submodule_search_locations))), folder / "executorch"
        self.variables = {"PYTHONPATH": str(folder)}
        self._own_folders(f"{PASSES}/__init__.py")
        (folder / "sitecustomize.py").write_text(_FINDER)

    def edit(self, file: str, old: str, new: str) -> Path:
        """Makes the file the installed one with this change alone. With no old text, the new is added at the end."""
        text = (self._installed / file).read_text()
        if old not in text:
            raise ValueError(f"{file} lacks {old!r}")
        self._own_folders(file)
        (path := self._own / file).unlink()
        path.write_text(text.replace(old, new, 1) if old else text + new)
        return path

    def restore(self, file: str) -> None:
        self.edit(file, "", "")

    def _own_folders(self, file: str) -> None:
        for parent in reversed(Path(file).parents):
            if (folder := self._own / parent).is_symlink() or not folder.exists():
                folder.unlink(missing_ok=True)
                folder.mkdir(parents=True)
                for entry in (self._installed / parent).iterdir():
                    if entry.name != "__pycache__":
                        (folder / entry.name).symlink_to(entry)
