"""An example to copy. Each case is a model and its inputs; both are made under the case's own seed."""

import torch
from torch import nn

from toolchain import Case


def small_network():
    return nn.Sequential(nn.Conv2d(3, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(128, 10))


def image():
    return torch.rand(1, 3, 8, 8)


def images():
    return [image() for _ in range(100)]


CASES = {
    "small": Case(small_network, image, calibration=images, delegates=1, cpu_ops=[]),
}
