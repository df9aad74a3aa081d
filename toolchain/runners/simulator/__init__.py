"""Our own simulator of the Ethos-U, which is in toolchain.ethosu."""

from toolchain.runners import Runner

RUNNER = Runner("simulator", "ethos-u")
