"""The configurations of the NPU. The MAC count changes the order of weights and the place of tables, not results."""

from dataclasses import dataclass

from .errors import UnsupportedCommand

_PRODUCTS = {0: "u55", 1: "u65", 2: "u85"}
_MAC_COUNTS = {"u55": (32, 64, 128, 256), "u65": (256, 512), "u85": (128, 256, 512, 1024, 2048)}
TABLE_BYTES, TABLE_SLOT_BYTES = 2048, 256


@dataclass(frozen=True)
class Accelerator:
    product: str
    macs: int

    @classmethod
    def from_config(cls, word: int) -> "Accelerator":
        """Reads the value that the driver expects to find in the NPU's CONFIG register."""
        product, macs = _PRODUCTS.get(word >> 28), 1 << (word & 15)
        if product is None or macs not in _MAC_COUNTS[product]:
            raise UnsupportedCommand(f"the driver header names an unknown NPU: product {word >> 28} with {macs} MACs")
        return cls(product, macs)

    @classmethod
    def named(cls, name: str) -> "Accelerator":
        _, product, macs = name.split("-")
        return cls(product, int(macs))

    @property
    def config(self) -> int:
        """The bits of the CONFIG register that give the product and the MAC count."""
        return list(_PRODUCTS.values()).index(self.product) << 28 | self.macs.bit_length() - 1

    @property
    def name(self) -> str:
        return f"ethos-{self.product}-{self.macs}"

    @property
    def is_u85(self) -> bool:
        """U55 and U65 share one instruction set, and U85 has another."""
        return self.product == "u85"

    @property
    def weight_decoders(self) -> int:
        """How many weight streams the NPU reads side by side."""
        return min(max(self.macs // 256, 1), 4)

    @property
    def transfers_in_flight(self) -> int:
        """How many DMA transfers can be under way at once."""
        return {"u55": 1, "u65": 2, "u85": 4}[self.product]

    @property
    def reserves_table_ram(self) -> bool:
        """On the two smallest U55s, an operation without a table works in the RAM where tables lie."""
        return self.product != "u55" or self.macs > 64

    @property
    def internal_bytes(self) -> int:
        """The internal RAM that DMA can write: U85's table RAM, or a core's SHRAM. Tables lie at its end."""
        if self.is_u85:
            return TABLE_BYTES
        return 1024 * {32: 16, 64: 16, 128: 24}.get(self.macs, 48)
