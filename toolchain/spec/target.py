"""What a target file may say."""

import re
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
ONE_OF_EACH_NPU: tuple[Accelerator, ...] = ("ethos-u55-128", "ethos-u65-256", "ethos-u85-128")
PATH_KEYS = (("ethos_u", "vela_ini"), ("fvp", "elf"), ("qemu", "elf"))


def product_of(accelerator: str | None) -> str:
    """`u55`, `u65` or `u85`."""
    return str(accelerator).split("-")[1]


def npu_dialect(accelerator: str | None) -> Literal["u55", "u85"]:
    """A U65 takes the TOSA that a U55 does."""
    return "u85" if product_of(accelerator) == "u85" else "u55"


class Section(Struct, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    pass


class Tosa(Section, frozen=True):
    version: Literal["1.0", "1.1"] = "1.0"
    profiles: tuple[Literal["FP", "INT"], ...] = ()
    extensions: tuple[str, ...] = ()


class Quantization(Section, frozen=True):
    precision: Literal["none", "int8", "16a8w", "8a4w"] = "none"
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


class Qemu(Section, frozen=True):
    elf: str | None = None
    accelerator: Accelerator | None = None


class Board(Section, frozen=True):
    command: str | None = None


class Budget(Section, frozen=True):
    ram: int | str | None = None
    flash: int | str | None = None
    cycles: Annotated[int, Meta(ge=0)] | None = None
    cpu_instructions: Annotated[int, Meta(ge=0)] | None = None
    method_pool: int | str | None = None
    temp_pool: int | str | None = None

    def __post_init__(self) -> None:
        for size in (self.ram, self.flash, self.method_pool, self.temp_pool):
            if size is not None:
                parse_size(size)


class BundleOptions(Section, frozen=True):
    section: str = "network_model_sec"
    alignment: int = 16
    name: str | None = None

    def __post_init__(self) -> None:
        # The compiler hands a section's name to the assembler as it is, so no quoting could make others safe.
        if not re.fullmatch(r"[A-Za-z_.][A-Za-z0-9_.]*", self.section):
            raise ValueError(f'the section "{self.section}" may hold only letters, digits, _ and .')
        if not 16 <= self.alignment <= 65536 or self.alignment.bit_count() != 1:
            raise ValueError(f"the alignment is {self.alignment}; the NPU needs a power of two from 16 to 65536")
        if self.name is not None and not re.fullmatch(r"[A-Za-z](_?[A-Za-z0-9]){0,63}", self.name):
            raise ValueError(f'the name "{self.name}" is not a C identifier that a program may define')


class TargetConfig(Section, frozen=True):
    extends: str | None = None
    backend: Backend | None = None
    rewrites: bool = True
    runner: str | None = None
    kernels: tuple[str, ...] = ()
    tosa: Tosa = Tosa()
    quantization: Quantization = Quantization()
    ethos_u: EthosU = EthosU()
    vgf: Vgf = Vgf()
    fvp: Fvp = Fvp()
    budget: Budget = Budget()
    bundle: BundleOptions = BundleOptions()
    qemu: Qemu = Qemu()
    cpu_kernels: Literal["portable", "cortex-m"] = "portable"
    board: Board = Board()

    @property
    def files(self) -> dict[tuple[str, str], str]:
        """The paths that it names, by their sections and keys."""
        paths = {(section, key): getattr(getattr(self, section), key) for section, key in PATH_KEYS}
        return {place: path for place, path in paths.items() if path}


class Target(Struct, frozen=True):
    name: str
    shown_as: str
    lineage: tuple[str, ...]
    """The names of the targets that it extends, the most general first, and then its own."""
    config: TargetConfig
