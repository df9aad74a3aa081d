"""The user's own board. The simulator executes every sample, and the stage `board` repeats the self-check's there."""

from toolchain.runners import Runner

RUNNER = Runner("board", "ethos-u")
