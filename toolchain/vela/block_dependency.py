"""The one workaround that changes Vela's commands, and not the graph.

BLOCKDEP says how many jobs of an operation may begin before the one ahead of it has ended. Vela sets it too high after
several forms. A lower value changes no result, and only has the NPU wait for what it needs. A barrier in the graph
would copy a whole tensor, and could race in the same way.
"""

from toolchain import ethosu
from toolchain.ethosu.payload import locate_blocks
from toolchain.rules import VELA, Found, Rule


def _match(payload: bytearray) -> Found:
    """Lowers each BLOCKDEP that causes a hazard, no further than it must. No command moves."""
    hazards = [hazard for hazard in ethosu.find_hazards(bytes(payload)) if hazard.safe_blockdep]

    def lower() -> list[str]:
        start = locate_blocks(bytes(payload))["cmd_data"].stop - len(ethosu.read_payload(bytes(payload)).commands)
        for offset, value in sorted(filter(None, (hazard.safe_blockdep for hazard in hazards)), reverse=True):
            payload[start + offset + 2] = value  # The value follows the command's code. The lowest is written last.
        return [f"the command at {hazard.offset:#08x}" for hazard in hazards]

    return lower if hazards else None


_SUMMARY = "An operation starts before the one ahead of it has written its input, as in `y[:, 32:] * y[:, :32]`."
LOWER_BLOCK_DEPENDENCY = Rule("lower_block_dependency", "workaround", "commands", _match, _SUMMARY, VELA)
