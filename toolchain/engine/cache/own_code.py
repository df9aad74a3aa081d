"""Which of our own modules a stage uses, so that an edit to one stage leaves the others cached."""

import ast
import contextlib
import functools
import importlib.util
import os

import msgspec

from toolchain.engine import files
from toolchain.engine.cache.digests import Memo, digest_bytes, digest_lines, source_files

PACKAGE = "toolchain"
PACKAGE_FOLDER = os.path.abspath(os.path.join(__file__, "..", "..", ".."))
# Parsing every module takes half a second. Like bytecode, the result is kept beside them, where every cache finds it.
_PARSED = os.path.join(PACKAGE_FOLDER, "__pycache__", "imports.json")
# A package that looks at its own `__path__` finds its modules as it runs, so it counts as importing them all.
_ALL_OF_ITS_OWN = f"{PACKAGE}.*"


class Module(msgspec.Struct, array_like=True):
    digest: str
    imports: list[str]


class OwnCode:
    def __init__(self, memo: Memo) -> None:
        self._memo = memo

    @functools.cached_property
    def _scanned(self) -> bytes:
        stats = [(path, status) for path, status in source_files(PACKAGE_FOLDER) if path.endswith(".py")]
        return self._memo.recall(f"code {PACKAGE_FOLDER}", stats, lambda: _scan([path for path, _ in stats]))

    @functools.cached_property
    def _state(self) -> bytes:
        return digest_bytes(self._scanned).encode()

    @functools.cached_property
    def _modules(self) -> dict[str, Module]:
        return msgspec.json.decode(self._scanned, type=dict[str, Module])

    def digest_of_all(self) -> str:
        return self.digest(*self._modules)

    def digest(self, *roots: str) -> str:
        """Covers `roots` and all of ours that they import, at any depth and inside functions too."""
        if (digest := self._memo.read(name := f"code {PACKAGE_FOLDER} {roots}", self._state)) is None:
            self._memo.write(name, digest := self._digest(roots).encode(), self._state)
        return digest.decode()

    def _digest(self, roots: tuple[str, ...]) -> str:
        seen: set[str] = set()
        pending = list(roots)
        while pending:
            if (name := pending.pop()) in self._modules and name not in seen:
                seen.add(name)
                if _ALL_OF_ITS_OWN in self._modules[name].imports:
                    pending += (other for other in self._modules if other.startswith(f"{name}."))
                pending += (*self._modules[name].imports, name.rpartition(".")[0])
        return digest_lines(f"{name} {self._modules[name].digest}" for name in sorted(seen))[:24]


def _scan(paths: list[str]) -> bytes:
    try:
        earlier = msgspec.json.decode(files.read(_PARSED) or b"", type=dict[str, Module])
    except (OSError, ValueError, msgspec.DecodeError):
        earlier = {}
    sources = {_module_name(path): (path, files.read(path) or b"") for path in paths}
    digests = {name: digest_bytes(source) for name, (_, source) in sources.items()}
    unchanged = {name for name, module in earlier.items() if module.digest == digests.get(name)}
    modules = {
        name: earlier[name] if name in unchanged and __name__ in unchanged else Module(digests[name], _imports(*file))
        for name, file in sources.items()
    }
    scanned = msgspec.json.encode(modules)
    if modules != earlier:
        with contextlib.suppress(OSError):  # Only speed depends on it.
            files.write(_PARSED, scanned)
    return scanned


def _module_name(path: str) -> str:
    return (PACKAGE + path[len(PACKAGE_FOLDER) :]).removesuffix(".py").replace("/", ".").removesuffix(".__init__")


def _imports(path: str, source: bytes) -> list[str]:
    if _module_name(path) == PACKAGE:  # The top package only forwards names, to layers that a stage does not run.
        return []
    try:
        tree = ast.parse(source)
    except SyntaxError:  # Whatever imports the module reports that.
        return []
    names: set[str] = set()
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            names.update(alias.name for alias in node.names)
        elif isinstance(node, ast.Name) and node.id == "__path__":
            names.add(_ALL_OF_ITS_OWN)
        elif isinstance(node, ast.ImportFrom):
            package = _module_name(os.path.dirname(path))
            home = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
            names.update((home, *(f"{home}.{alias.name}" for alias in node.names)))
    return sorted(name for name in names if name.startswith(PACKAGE))
