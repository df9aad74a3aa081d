"""Rules that look at one node, and spare ExecuTorch a form that it mishandles. Every file here is found by itself."""

from toolchain.rules import rules_in

RULES = rules_in(__name__, __path__)
