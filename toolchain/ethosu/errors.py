"""The ways in which a simulation fails. Whatever the payload holds, nothing else is raised."""


class SimulatorError(Exception):
    """The simulation gave no outputs."""


class DamagedPayload(SimulatorError):
    """The payload is malformed or contradicts itself."""


class OverLimit(DamagedPayload):
    """The payload is larger, or loops for longer, than the simulator allows. That is no proof of damage."""


class MemoryFault(SimulatorError):
    """A command reached outside a region, or an output depends on memory that nothing wrote."""


class UnsupportedCommand(SimulatorError):
    """A command or mode whose meaning the simulator does not know, and will not guess."""


class WrongInputs(SimulatorError):
    """The caller's inputs differ in number or size from those that the payload declares."""
