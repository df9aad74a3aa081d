"""Other forms for parts of a TOSA graph, which keep every integer and may cost less.

Every file here is found by itself, and vela/optimizer.py keeps the forms that win. Nothing imports torch.
"""

from toolchain.rules import rules_in

RULES = rules_in(__name__, __path__)
