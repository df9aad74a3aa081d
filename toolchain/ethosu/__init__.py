"""A functional simulator of Arm's Ethos-U55, U65 and U85, which executes the bytes that go into firmware.

It sees only what the NPU would see, never the model or its TOSA graph. docs/simulator.md is the guide.
"""

from .decoder import disassemble
from .errors import DamagedPayload, MemoryFault, SimulatorError, UnsupportedCommand, WrongInputs
from .hazards import Hazard, find_hazards
from .machine import Simulation, Simulator, simulate
from .payload import Argument, Payload, read_payload

__all__ = [
    "Argument",
    "DamagedPayload",
    "Hazard",
    "MemoryFault",
    "Payload",
    "Simulation",
    "Simulator",
    "SimulatorError",
    "UnsupportedCommand",
    "WrongInputs",
    "disassemble",
    "find_hazards",
    "read_payload",
    "simulate",
]
