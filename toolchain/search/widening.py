"""Chooses the layers that get 16 bits, from the noise that each 8-bit tensor was found to cause."""

from toolchain.spec.tuning import Measured


def layers_to_widen(measured: Measured, wide: set[str], floor_db: float, needed_db: float) -> set[str]:
    """Adds to `wide` the layers that take away most noise for their cost, until enough should be gone.

    `floor_db` is the accuracy with all layers in 16 bits, which no choice can beat.
    """
    floor, wide = _energy(floor_db), set(wide)
    left = {number: tensor for number, tensor in enumerate(measured.noisy) if tensor.noise > 0}
    # Errors that are judged by part or by sample, or that feed on each other, weigh more than their sum.
    factor = max(1.0, (_energy(measured.snr_db) - floor) / (sum(tensor.noise for tensor in left.values()) or 1))

    def gain(number: int) -> float:
        layers = left[number].layers
        return left[number].noise / (1 + sum(measured.costs.get(name, 0) for name in layers if name not in wide))

    while left and floor + factor * sum(tensor.noise for tensor in left.values()) > _energy(needed_db):
        wide.update(left[max(left, key=gain)].layers)
        left = {number: tensor for number, tensor in left.items() if not wide.issuperset(tensor.layers)}
    return wide


def _energy(decibels: float) -> float:
    return float(10 ** (-decibels / 10))
