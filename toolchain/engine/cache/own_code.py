"""Which of our own modules a stage uses, so that an edit to one stage leaves the others cached."""

import functools
import os
import re

import msgspec

from toolchain.engine.cache.digests import Memo, digest_bytes, digest_lines, source_files

PACKAGE = "toolchain"
PACKAGE_FOLDER = os.path.abspath(os.path.join(__file__, "..", "..", ".."))
_IMPORT = re.compile(r"(?:from +(\.*)([\w.]*) +)?import +(\((?:#.*|[^)#])*\)|[^;\n]*)")


class Module(msgspec.Struct, array_like=True):
    digest: str
    imports: list[str]


class OwnCode:
    def __init__(self, memo: Memo) -> None:
        self._memo = memo

    @functools.cached_property
    def _modules(self) -> dict[str, Module]:
        stats = [(path, status) for path, status in source_files(PACKAGE_FOLDER) if path.endswith(".py")]
        scanned = self._memo.recall(f"code {PACKAGE_FOLDER}", stats, lambda: _scan([path for path, _ in stats]))
        return msgspec.json.decode(scanned, type=dict[str, Module])

    def digest_of_all(self) -> str:
        return self.digest(*self._modules)

    def digest(self, *roots: str) -> str:
        """Covers `roots` and all of ours that they import, at any depth and inside functions too."""
        seen: set[str] = set()
        pending = list(roots)
        while pending:
            if (name := pending.pop()) in self._modules and name not in seen:
                seen.add(name)
                pending += (*self._modules[name].imports, name.rpartition(".")[0])
        return digest_lines(f"{name} {self._modules[name].digest}" for name in sorted(seen))[:24]


def _scan(paths: list[str]) -> bytes:
    modules = {}
    for path in paths:
        with open(path, "rb") as file:
            source = file.read()
        name = (PACKAGE + path[len(PACKAGE_FOLDER) : -len(".py")]).replace(os.sep, ".").removesuffix(".__init__")
        # The top package only forwards names, on demand, to layers that a stage does not run.
        imports = [] if name == PACKAGE else _imports(source, os.path.dirname(path))
        modules[name] = Module(digest_bytes(source), imports)
    return msgspec.json.encode(modules)


def _imports(source: bytes, folder: str) -> list[str]:
    """Finds imports by a pattern, since parsing would cost half a second. A match in a comment only widens a key."""
    package = (PACKAGE + folder[len(PACKAGE_FOLDER) :]).split(os.sep)
    names: set[str] = set()
    for dots, module, imported in _IMPORT.findall(source.decode(errors="replace").replace("\\\n", " ")):
        members = re.findall(r"[\w.]+", imported)
        home = ".".join(filter(None, (*(package[: len(package) - len(dots) + 1] if dots else ()), module)))
        names.update((home, *(f"{home}.{member}" for member in members)) if home else members)
    return sorted(name for name in names if name.startswith(PACKAGE))
