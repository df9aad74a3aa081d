"""The one workaround that changes Vela's commands, and not the graph.

BLOCKDEP says how many jobs of an operation may begin before the one ahead of it has ended. Vela sets it too high after
several forms. A lower value changes no result, and only has the NPU wait for what it needs. A barrier in the graph
would copy a whole tensor, and could race in the same way.
"""

from toolchain import ethosu
from toolchain.ethosu.payload import locate_blocks

NAME = "lower_block_dependency"


def with_safe_block_dependencies(payload: bytes, hazards: list[ethosu.Hazard]) -> bytes:
    """Lowers each BLOCKDEP that causes one of the hazards, no further than it must. No command moves."""
    edited = bytearray(payload)
    start = locate_blocks(payload)["cmd_data"].stop - len(ethosu.read_payload(payload).commands)
    for offset, value in sorted((hazard.safe_blockdep for hazard in hazards if hazard.safe_blockdep), reverse=True):
        edited[start + offset + 2] = value  # The value follows the command's code. The lowest is written last.
    return bytes(edited)
