"""ResNet-8 for 32x32 images of 10 classes. Random weights."""

from _networks import ResidualBlock, classifier, conv_unit, untrained
from torch import nn


def resnet8():
    blocks = ResidualBlock(16, 16, 1), ResidualBlock(16, 32, 2), ResidualBlock(32, 64, 2)
    return nn.Sequential(conv_unit(3, 16, 3), *blocks, classifier(64, 10))


CASES = {"default": untrained(resnet8, 1, 3, 32, 32)}
