"""Rules that change what ExecuTorch's passes do. Their site is the `PassPatches` of one lowering."""

from toolchain.rules import rules_in

RULES = rules_in(__name__, __path__)
