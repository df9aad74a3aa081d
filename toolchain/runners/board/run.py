"""The board's outputs are held against those of the simulator."""

from toolchain.runners.simulator.run import run

__all__ = ["run"]
