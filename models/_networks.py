"""What the network models share."""

import torch
from torch import nn

from toolchain import Case

TARGETS = ("tosa-int", "u55", "u85")


def conv_unit(inputs, outputs, kernel, *, stride=1, padding=None, groups=1, activation=nn.ReLU):
    padding = kernel // 2 if padding is None else padding
    conv = nn.Conv2d(inputs, outputs, kernel, stride, padding, groups=groups, bias=False)
    nn.init.kaiming_normal_(conv.weight)  # torch's default would let an untrained network's signal die away.
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), *([activation()] if activation else []))


def classifier(channels, classes):
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, classes))


class ResidualBlock(nn.Module):
    """Named as in torchvision and timm, so that their weights load."""

    def __init__(self, inputs, outputs, stride):
        super().__init__()
        self.conv1, self.bn1 = conv_unit(inputs, outputs, 3, stride=stride, activation=None)
        self.conv2, self.bn2 = conv_unit(outputs, outputs, 3, activation=None)
        self.downsample = conv_unit(inputs, outputs, 1, stride=stride, activation=None) if stride > 1 else nn.Identity()

    def forward(self, x):
        inner = self.bn1(self.conv1(x)).relu()
        return (self.bn2(self.conv2(inner)) + self.downsample(x)).relu()


def untrained(make, *shape, samples=8, **options):
    """A network with random weights, on random data, that must run wholly in one delegate."""

    def sample():
        return torch.randn(shape)

    def several():
        return (sample() for _ in range(samples))

    return Case(make, sample, calibration=several, targets=TARGETS, delegates=1, cpu_ops=[], **options)
