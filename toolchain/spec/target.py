"""What a target file may say."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from toolchain.spec.sizes import parse_size

Backend = Literal["tosa", "ethos-u", "vgf"]
Accelerator = Literal[
    "ethos-u55-32",
    "ethos-u55-64",
    "ethos-u55-128",
    "ethos-u55-256",
    "ethos-u65-256",
    "ethos-u65-512",
    "ethos-u85-128",
    "ethos-u85-256",
    "ethos-u85-512",
    "ethos-u85-1024",
    "ethos-u85-2048",
]


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Tosa(Section, frozen=True):
    version: Literal["1.0", "1.1"] = "1.0"
    profiles: tuple[Literal["FP", "INT"], ...] = ()
    extensions: tuple[str, ...] = ()


class Quantization(Section, frozen=True):
    precision: Literal["none", "int8", "16a8w"] = "none"
    per_channel: bool = True
    symmetric_io: bool = False


class EthosU(Section, frozen=True):
    accelerator: Accelerator | None = None
    system_config: str | None = None
    memory_mode: str | None = None
    vela_ini: str | None = None
    extra_flags: tuple[str, ...] = ()


class Vgf(Section, frozen=True):
    extra_flags: tuple[str, ...] = ()


class Fvp(Section, frozen=True):
    elf: str | None = None


class Budget(Section, frozen=True):
    ram: int | str | None = None
    flash: int | str | None = None
    cycles: Annotated[int, Meta(ge=0)] | None = None

    def __post_init__(self) -> None:
        for size in (self.ram, self.flash):
            if size is not None:
                parse_size(size)


class TargetConfig(Section, frozen=True):
    extends: str | None = None
    backend: Backend | None = None
    rewrites: bool = True
    runner: Literal["simulator", "fvp"] = "simulator"
    tosa: Tosa = Tosa()
    quantization: Quantization = Quantization()
    ethos_u: EthosU = EthosU()
    vgf: Vgf = Vgf()
    fvp: Fvp = Fvp()
    budget: Budget = Budget()


class Target(Struct, frozen=True):
    name: str
    shown_as: str
    lineage: tuple[str, ...]
    """The names of the targets that it extends, the most general first, and then its own."""
    config: TargetConfig
