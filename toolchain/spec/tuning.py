"""A tuning: settings that trade accuracy against cost, for one case on one target. See docs/tuning.md."""

from typing import Annotated, Literal

from msgspec import Meta, Struct

from toolchain.spec.quantization import ModulePrecision, Precision, Ranges

Feature = Literal["mask", "tables", "matmul", "refined"]
INPUTS, OUTPUTS = "inputs", "outputs"
"""They stand among the layers for the model's own ends."""
FEW_LAYERS = 16
"""Up to here, `doit tune` can afford to try layers out. It ranks those of a larger model by their noise."""


class Tried(Struct, frozen=True, forbid_unknown_fields=True):
    """A candidate that was compiled. It is a record for the report, and changes no build."""

    settings: str
    snr_db: float
    ram_bytes: int
    cycles: int = 0
    flash_bytes: int = 0


class Tuning(Struct, frozen=True, omit_defaults=True, forbid_unknown_fields=True):
    precision: Precision | None = None
    ranges: Ranges | None = None
    mask: Annotated[float, Meta(lt=0, ge=-1000)] | None = None
    equalize: bool = False
    correct_bias: bool = False
    narrow_tables: bool = False
    int8_matmul: bool = False
    quantized_io: bool = False
    channels_last: bool = False
    vela_flags: tuple[str, ...] = ()
    layers: dict[str, ModulePrecision] = {}
    weight_steps: dict[str, Annotated[float, Meta(ge=1, le=127)]] = {}
    tried: tuple[Tried, ...] = ()

    def describe(self) -> str:
        chosen = list(self.layers.values())
        words = [
            self.precision,
            *(f"{chosen.count(one)} of its layers in {one}" for one in dict.fromkeys(chosen)),
            self.weight_steps and f"weights up to {max(self.weight_steps.values()):g} times as coarse",
            self.ranges and f"{self.ranges} ranges",
            self.mask and f"a mask of {self.mask:g}",
            *(name for name in self.__struct_fields__ if getattr(self, name) is True),
            *self.vela_flags,
        ]
        return ", ".join(str(word) for word in words if word) or "no settings"


class Noisy(Struct, frozen=True, array_like=True):
    """A tensor that is rounded to 8 bits."""

    layers: tuple[str, ...]
    """Those that make it or read it. It has 16 bits only if they all do."""
    noise: float
    """The energy of the error that it causes in the outputs, over theirs."""


class Weights(Struct, frozen=True, array_like=True):
    """The weights of one layer."""

    count: int
    uses: int
    """How often a call multiplies by each."""
    noise: float
    """The energy of the error that their rounding causes in the outputs, over theirs."""


class Measured(Struct, frozen=True):
    """The report of the measure stage: a quantized model against the float one, on its worst output."""

    snr_db: float
    changes_classes: bool = False
    """It gives other indices or top classes than float, which no figure in dB tells."""
    costs: dict[str, int] = {}
    """A rough measure of each layer's work, in the order of the graph."""
    features: tuple[Feature, ...] = ()
    """What the model has, of the things that some settings are for."""
    problem: str | None = None
    """Why it could not be quantized so."""
    noisy: tuple[Noisy, ...] = ()
    weights: dict[str, Weights] = {}


class WantedData(Struct, frozen=True):
    """The parameters of the search_data stage."""

    samples: int
    """How many calibration samples judge, at most."""
    may_split: bool = True
    """Whether those that judge are left out of calibration, where there are enough."""


class GivenData(Struct, frozen=True):
    """The report of the search_data stage."""

    has_calibration: bool
    is_split: bool
