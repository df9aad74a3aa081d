"""Chooses how coarsely each layer's weights are rounded, from the noise that their rounding was found to cause.

Doubling a step saves a bit for each weight, and makes four times the noise. So the most is saved for the least noise
where every layer's noise is in proportion to what a bit of its weights is worth.
"""

import math

from toolchain.spec.tuning import Weights

# At the upper end a weight has about three bits.
_LEAST_FACTOR, _MOST_FACTOR = 1.2, 32
# A weight that is used more often than this takes longer to multiply by than to fetch.
_USES_WHILE_FETCHING = 128


def steps_for(weights: dict[str, Weights], noise_db: float, *, for_cycles: bool) -> dict[str, float]:
    """The factors for the layers' steps that together should cause this much noise."""
    worth = {
        name: layer.count * (min(1, _USES_WHILE_FETCHING / layer.uses) ** 2 if for_cycles else 1)
        for name, layer in weights.items()
    }
    share = 10 ** (noise_db / 10) / (sum(worth.values()) or 1)
    factors = {name: math.sqrt(share * worth[name] / (layer.noise or 1e-30)) for name, layer in weights.items()}
    return {
        name: float(f"{min(factor, _MOST_FACTOR):.2g}") for name, factor in factors.items() if factor >= _LEAST_FACTOR
    }
