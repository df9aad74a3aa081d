"""Keeps the quantizer out of elementwise chains, so that lowering can make one table of each."""

from toolchain.fx import elementwise
from toolchain.fx.editing import on_the_cpu
from toolchain.fx.graphs import origin
from toolchain.fx.quantization.calibration import Calibration
from toolchain.rules import Found, rewrite


@rewrite("calibration")
def elementwise_chain_rounded_once(calibration: Calibration) -> Found:
    """A chain of elementwise functions of one tensor is rounded after each, and one such as Mish is not quantized."""
    module = calibration.module
    # A 16-bit table interpolates, so it may be less exact than the chain's own operators.
    chains = [
        chain
        for chain in elementwise.chains_in(module.graph)
        if (precision := calibration.precision_of(chain.nodes[-1]))
        if chain.has_unknown_operator or (precision != "16a8w" and chain.length > 1)
    ]

    def fuse() -> list[str]:
        like, places = chains[0].nodes[-1].meta["val"], [origin(chain.nodes[-1]) or "" for chain in chains]
        elementwise.fuse(chains)
        on_the_cpu(module.graph, like)
        module.recompile()
        return places

    return fuse if chains else None
