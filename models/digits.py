"""A classifier trained on scikit-learn's 8x8 digits (E. Alpaydin and C. Kaynak, UCI Machine Learning Repository).

Training is part of this case's export, so it is cached like any other stage.
"""

import functools

import torch
from _networks import TARGETS, conv_unit
from torch import nn

from toolchain import Case

TRAINING, CALIBRATION, HELD_OUT = slice(0, 1397), slice(0, 100), slice(1397, None)


@functools.cache
def data():
    from sklearn.datasets import load_digits

    digits = load_digits()
    return torch.tensor(digits.images, dtype=torch.float32)[:, None] / 16, torch.tensor(digits.target)


def trained():
    network = nn.Sequential(conv_unit(1, 8, 3), conv_unit(8, 16, 3), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(256, 10))
    images, labels = (part[TRAINING] for part in data())
    optimizer = torch.optim.Adam(network.parameters(), lr=0.005)
    for _ in range(8):
        for batch in torch.randperm(len(images)).split(64):
            optimizer.zero_grad()
            nn.functional.cross_entropy(network(images[batch]), labels[batch]).backward()
            optimizer.step()
    return network


CASES = {
    "default": Case(
        trained,
        lambda: data()[0][:1],
        calibration=lambda: list(data()[0][CALIBRATION].split(1)),
        held_out=lambda: list(data()[0][HELD_OUT].split(1)),
        labels=lambda: data()[1][HELD_OUT].tolist(),
        targets=TARGETS,
        delegates=1,
        cpu_ops=[],
        max_top1_drop=1,
    )
}
