"""All that a machine would build with, in a form that two machines can compare."""

from collections.abc import Callable

import msgspec
from msgspec import Struct

from toolchain.engine.cache.digests import digest_bytes
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages


class Toolchain(Struct, frozen=True):
    tools: dict[str, str]
    """The tools that must be equal on every machine of a cluster."""
    drivers: dict[str, list[str]]
    """The tools that only some actions need: for a tool's name, each identity that the machine has it in."""

    @property
    def digest(self) -> str:
        return digest_bytes(msgspec.json.encode(self.tools, order="deterministic"))[:16]

    def has_drivers_for(self, tools: dict[str, str]) -> bool:
        return all(tools[name] in identities for name, identities in self.drivers.items() if name in tools)


class Installation(Struct, frozen=True):
    packages: Packages
    code: OwnCode
    toolchain: Toolchain


Inspect = Callable[[], Installation]
"""Looks at the machine that it is called on."""
