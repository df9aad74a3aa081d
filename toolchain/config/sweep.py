"""What a sweep file may say, and the configurations that it stands for."""

import itertools
import re
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import replace

from toolchain.config.toml_files import TomlFile
from toolchain.spec.errors import suggestion
from toolchain.spec.names import escape, matches
from toolchain.spec.sizes import parse_size
from toolchain.spec.target import Accelerator, Budget, Target, product_of

FILE_NAME = "sweep.toml"
ACCELERATORS: tuple[str, ...] = get_args(Accelerator)
# ExecuTorch's. A target file cannot unset what it inherits, so one for another NPU has to name them.
DEFAULT_SYSTEM_CONFIGS = {
    "u55": "Ethos_U55_High_End_Embedded",
    "u65": "Ethos_U65_High_End",
    "u85": "Ethos_U85_SYS_DRAM_Mid",
}
_SHARED, _DEDICATED = "Shared_Sram", "Dedicated_Sram_384KB"
_DEFAULT_MEMORY_MODES = {"u55": (_SHARED,), "u65": (_SHARED, _DEDICATED), "u85": (_SHARED, _DEDICATED)}

Strategy = Literal["Performance", "Size"]
_SOME = Meta(min_length=1)


class Grid(Struct, frozen=True, forbid_unknown_fields=True):
    """Every combination is tried."""

    accelerators: Annotated[tuple[str, ...], _SOME] = ("*",)
    memory_modes: Annotated[tuple[str, ...], _SOME] | None = None
    system_configs: Annotated[tuple[str, ...], _SOME] | None = None
    strategies: Annotated[tuple[Strategy, ...], _SOME] = ("Performance", "Size")
    arena_cache_sizes: Annotated[tuple[int | str, ...], _SOME] | None = None
    budget: Budget = Budget()

    @property
    def npus(self) -> list[str]:
        return [name for name in ACCELERATORS if any(matches(pattern, name) for pattern in self.accelerators)]


class Configuration(Struct, frozen=True):
    name: str
    base: Target
    overrides: dict[str, dict[str, Any]]
    """By section, what a target file that extends `base` says in order to be this configuration."""

    @property
    def target(self) -> Target:
        config = self.base.config
        sections = {name: replace(getattr(config, name), **keys) for name, keys in self.overrides.items()}
        return Target(self.name, f"the configuration {self.name}", self.base.lineage, replace(config, **sections))


class SweptCase(Struct, frozen=True):
    """The sweep's templates are given it as `sweep`."""

    model: str
    case: str
    folder: str
    configurations: dict[str, Configuration] = {}


def load_grid(root: Path, chosen: str | None) -> Grid:
    if chosen is None and not (root / FILE_NAME).exists():
        return Grid()
    file = TomlFile(root / (chosen or FILE_NAME), chosen or FILE_NAME)
    grid = file.convert(file.table, Grid)
    for pattern in grid.accelerators:
        if not any(matches(pattern, name) for name in ACCELERATORS):
            raise file.error("accelerators", f'no accelerator matches "{pattern}".{suggestion(pattern, ACCELERATORS)}')
    for size in grid.arena_cache_sizes or ():
        try:
            parse_size(size)
        except ValueError as error:
            raise file.error("arena_cache_sizes", str(error)) from None
    return grid


def configurations(grid: Grid, accelerator: str, base: Target) -> list[Configuration]:
    npu, product = base.config.ethos_u, product_of(accelerator)
    # A vela.ini of the user's own need not have Arm's sections.
    modes = grid.memory_modes or ((npu.memory_mode,) if npu.vela_ini else _DEFAULT_MEMORY_MODES[product])
    is_foreign = npu.system_config and not npu.vela_ini and product != product_of(npu.accelerator)
    fallback = DEFAULT_SYSTEM_CONFIGS[product] if is_foreign else None
    sizes: list[int | None] = [parse_size(size) for size in grid.arena_cache_sizes or ()]
    budget = msgspec.to_builtins(grid.budget)
    found = {}
    for mode, system, strategy, size in itertools.product(
        modes, grid.system_configs or [None], grid.strategies, sizes or [None]
    ):
        parts = (accelerator.removeprefix("ethos-"), mode, system, strategy, size)
        name = escape(".".join(str(part) for part in parts if part is not None))
        flags = _with_flags(npu.extra_flags, {"--optimise": strategy, "--arena-cache-size": size})
        keys = {"accelerator": accelerator, "memory_mode": mode, "system_config": system or fallback}
        ethos_u = {key: value for key, value in keys.items() if value is not None} | {"extra_flags": flags}
        found[name] = Configuration(name, base, {"ethos_u": ethos_u} | ({"budget": budget} if budget else {}))
    return list(found.values())


def _with_flags(inherited: tuple[str, ...], chosen: dict[str, object]) -> tuple[str, ...]:
    text = " ".join(inherited)
    for flag, value in chosen.items():
        if value is not None:
            text = re.sub(rf"(^| ){flag}[= ]+\S+", "", text) + f" {flag}={value}"
    return tuple(text.split())
