"""One stock encoder block: 16 tokens of width 32, with 4 heads. Random weights."""

from _networks import untrained
from torch import nn


def block():
    return nn.TransformerEncoderLayer(32, 4, 64, activation="gelu", batch_first=True, norm_first=True)


CASES = {"default": untrained(block, 1, 16, 32)}
