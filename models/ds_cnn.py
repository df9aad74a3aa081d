"""A depthwise separable network for keyword spotting: 49 frames of 10 coefficients, 12 words. Random weights."""

from _networks import conv_unit, untrained
from torch import nn

WIDTH = 64


def ds_cnn():
    layers = [conv_unit(1, WIDTH, (10, 4), stride=2, padding=(5, 1))]
    for _ in range(4):
        layers += [conv_unit(WIDTH, WIDTH, 3, groups=WIDTH), conv_unit(WIDTH, WIDTH, 1)]
    return nn.Sequential(*layers, nn.AvgPool2d((25, 5)), nn.Flatten(), nn.Linear(WIDTH, 12))


CASES = {"default": untrained(ds_cnn, 1, 1, 49, 10)}
