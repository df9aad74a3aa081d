"""Changes to a TOSA graph that keep every integer, and spare Vela a form that it is known to miscompile.

Every file here is found by itself, and vela/search.py decides which of the rules a graph needs. Nothing imports torch.
"""

from toolchain.rules import rules_in

RULES = rules_in(__name__, __path__)
