"""One scale serves all channels of a tensor, so the weak ones get few steps."""

from toolchain.fx.quantization.calibration import Calibration
from toolchain.fx.quantization.equalization import equalize, scalable_ends
from toolchain.rules import Found, rewrite


@rewrite("calibration")
def equalized_channels(calibration: Calibration) -> Found:
    """Channels of very different sizes share one range. They are scaled where they are made and where they are read."""
    if calibration.params.equalize or not calibration.is_ample or not scalable_ends(calibration.module):
        return None
    return lambda: equalize(calibration)
