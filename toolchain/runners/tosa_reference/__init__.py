"""Arm's TOSA reference model."""

from toolchain.runners import Runner

RUNNER = Runner("tosa_reference", "tosa")
