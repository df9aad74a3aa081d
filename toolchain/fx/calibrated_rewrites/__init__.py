"""Rules that the calibration data decides on. Their site is the `Calibration` of the whole graph."""

from toolchain.rules import rules_in

RULES = rules_in(__name__, __path__)
