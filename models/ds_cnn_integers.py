"""ds_cnn with integers in and out, so that its bundle needs no runtime."""

from _networks import untrained
from ds_cnn import ds_cnn

from toolchain import Quantization

CASES = {"default": untrained(ds_cnn, 1, 1, 49, 10, quantization=Quantization(quantized_io=True))}
