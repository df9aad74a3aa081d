"""The model file of the benchmark's workspace."""

from pathlib import Path

from _twins import CALIBRATION_SAMPLES, Twin

from toolchain import Case, Quantization


def case(name: str) -> Case:
    twin = Twin(Path("networks", name))
    return Case(
        twin.network,
        lambda: twin.samples(slice(1))[0],
        calibration=lambda: twin.samples(slice(CALIBRATION_SAMPLES)),
        held_out=lambda: twin.samples(slice(CALIBRATION_SAMPLES, None)),
        quantization=Quantization(quantized_io=True),
        channels_last=True,
        # In 8 bits, neither side takes the probabilities of the ResNets to the usual 20 dB.
        min_snr_db=11 if "Resnet" in name else 20,
    )


CASES = {folder.name: case(folder.name) for folder in sorted(Path("networks").glob("*/"))}
