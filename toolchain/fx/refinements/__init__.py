"""Rules that round better at no cost on the NPU. Their site is the `Calibrated` graph, just before it is rounded."""

from toolchain.rules import rules_in

RULES = rules_in(__name__, __path__)
