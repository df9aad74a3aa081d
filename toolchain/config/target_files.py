"""Finds target files and resolves `extends`. A workspace's own files come before the built-in ones."""

import functools
import os
import typing
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from toolchain.backends.table import BACKENDS
from toolchain.config.built_in import built_in_folder
from toolchain.config.toml_files import TomlFile
from toolchain.runners.table import runners_of
from toolchain.spec.errors import suggestion
from toolchain.spec.names import escape
from toolchain.spec.target import PATH_KEYS, Accelerator, Target, TargetConfig, product_of

NPU_TARGETS = {accelerator.removeprefix("ethos-"): accelerator for accelerator in typing.get_args(Accelerator)}
"""These serve a compiled program whose NPU no target has. No wildcard selects them."""


class TargetFiles:
    """Loads each target when it is first asked for, so one bad file does not block the others."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._built_in = _toml_files(built_in_folder("targets"))
        self._files = self._built_in | _toml_files(root / "targets")
        self._loaded = functools.cache(self._load)
        self.names = sorted(self._files)

    def __getitem__(self, name: str) -> Target:
        if name in self._files:
            return self._loaded(self._files[name], ())[0]
        accelerator = NPU_TARGETS[name]
        base = self._loaded(self._built_in[product_of(accelerator)], ())[0]
        config = replace(base.config, ethos_u=replace(base.config.ethos_u, accelerator=accelerator))
        return Target(name, f"the built-in target {name}", (*base.lineage, name), config)

    def ignore(self, path: Path) -> None:
        self._files = self._built_in | {name: other for name, other in self._files.items() if other != path}
        self.names = sorted(self._files)

    def _load(self, path: Path, extended_by: tuple[Path, ...]) -> tuple[Target, dict[str, Any]]:
        file = TomlFile(path, str(path.relative_to(self._root) if path.is_relative_to(self._root) else path))
        name = escape(path.stem)
        parent_name = file.convert(file.table, TargetConfig).extends
        _anchor_paths(file, path.parent)
        if ini := file.table.get("ethos_u", {}).get("vela_ini"):
            from toolchain.config.vela_ini import strict_vela_ini

            strict_vela_ini(Path(ini), os.path.relpath(ini, self._root))
        table, lineage = file.table, ()  # type: dict[str, Any], tuple[str, ...]
        if parent_name is not None:
            # A file that takes a built-in target's name may still extend that target.
            parent_path = (self._built_in if escape(parent_name) == name else self._files).get(escape(parent_name))
            if parent_path is None:
                hint = suggestion(parent_name, set(self.names) - {name})
                raise file.error("extends", f'there is no target "{parent_name}" to extend.{hint}')
            if parent_path in (*extended_by, path):
                circle = " -> ".join(member.stem for member in (*extended_by, path, parent_path))
                raise file.error("extends", f"targets extend each other in a circle: {circle}")
            parent, inherited = self._load(parent_path, (*extended_by, path))
            table, lineage = _merge(inherited, file.table), parent.lineage
        config = file.convert(table, TargetConfig)
        _check_consistent(config, file)
        shown_as = file.shown_as if path.is_relative_to(self._root) else f"the built-in target {name}"
        return Target(name, shown_as, (*lineage, name), config), table


def _toml_files(folder: Path) -> dict[str, Path]:
    paths = folder.iterdir() if folder.is_dir() else ()
    return {escape(path.stem): path for path in paths if path.suffix == ".toml" and path.name[0] != "."}


def _anchor_paths(file: TomlFile, folder: Path) -> None:
    for section, key in PATH_KEYS:
        if (written := file.table.get(section, {}).get(key)) is not None:
            path = folder / Path(written).expanduser()
            if not path.is_file():
                raise file.error(key, f"`{section}.{key}`: there is no file {path}; paths start at the target file")
            file.table[section][key] = str(path)


def _merge(inherited: dict[str, Any], own: dict[str, Any]) -> dict[str, Any]:
    return inherited | {
        key: inherited.get(key, {}) | value if isinstance(value, dict) else value for key, value in own.items()
    }


def _check_consistent(config: TargetConfig, file: TomlFile) -> None:
    if config.backend is None:
        raise file.error("", 'a target needs `extends` (for example extends = "u55") or a `backend`')
    backend, runners = BACKENDS[config.backend], runners_of(config.backend)
    no_effect = f"has no effect on a target whose backend is {backend.name}"
    for section in file.table:
        if section not in backend.sections and any(section in other.sections for other in BACKENDS.values()):
            shown = f"[{section}]" if isinstance(file.table[section], dict) else f"`{section}`"
            raise file.error(section, f"{shown} {no_effect}")
    if "runner" in file.table and len(runners) == 1:
        raise file.error("runner", f"`runner` {no_effect}")
    if "runner" in file.table and config.runner not in runners:
        raise file.error("runner", f'`runner` cannot be "{config.runner}".{suggestion(str(config.runner), runners)}')
    for key, problem in backend.problems(config):
        raise file.error(key, problem)
