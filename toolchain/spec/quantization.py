"""How a model asks to be quantized, over and above what its target says."""

from collections.abc import Mapping
from typing import Literal, get_args

import msgspec
from msgspec import Struct

from toolchain.spec.errors import UserError

Precision = Literal["int8", "16a8w", "8a4w"]
ModulePrecision = Literal["int8", "16a8w", "8a4w", "float"]
Ranges = Literal["histogram", "min-max", "percentile", "least-error"]


class Choices(Struct, frozen=True, omit_defaults=True):
    precision: Precision | None = None
    by_type: dict[str, ModulePrecision] = {}
    """Each type as `module:Class`."""
    by_name: dict[str, ModulePrecision] = {}
    quantized_io: bool = False
    ranges: Ranges | None = None


class Quantization:
    """A case's own quantization, on the targets that quantize. See docs/models.md."""

    def __init__(
        self,
        precision: str | None = None,
        *,
        modules: Mapping[str | type, str] | None = None,
        quantized_io: bool = False,
        ranges: str | None = None,
    ) -> None:
        rules = (modules or {}).items()
        for module, chosen in rules:
            if not isinstance(module, str | type):
                raise UserError(f"Quantization: modules maps a module's name or class, not a {type(module).__name__}")
            if chosen not in get_args(ModulePrecision):
                raise UserError(
                    f'Quantization: {module} cannot be {chosen!r}; choose "int8", "16a8w", "8a4w" or "float"'
                )
        if precision not in (None, *get_args(Precision)):
            raise UserError(f'Quantization: the precision cannot be {precision!r}; choose "int8", "16a8w" or "8a4w"')
        if ranges not in (None, *get_args(Ranges)):
            raise UserError(f"Quantization: ranges cannot be {ranges!r}; choose one of {', '.join(get_args(Ranges))}")
        fields = {
            "ranges": ranges,
            "precision": precision,
            "by_type": {f"{key.__module__}:{key.__qualname__}": rule for key, rule in rules if isinstance(key, type)},
            "by_name": {key: rule for key, rule in rules if isinstance(key, str)},
            "quantized_io": bool(quantized_io),
        }
        self.choices = msgspec.convert(fields, Choices)
