"""Every rule, for the table in the docs and for checking the names that a case leaves out."""

from toolchain.fx import calibrated_rewrites, lowering_rewrites, refinements, rewrites
from toolchain.tosa import general_workarounds, optimizations, workarounds
from toolchain.vela.block_dependency import LOWER_BLOCK_DEPENDENCY

RULES = (
    *(*rewrites.RULES, *calibrated_rewrites.RULES, *lowering_rewrites.RULES, *refinements.RULES),
    *(*optimizations.RULES, *workarounds.RULES, LOWER_BLOCK_DEPENDENCY, *general_workarounds.RULES),
)
