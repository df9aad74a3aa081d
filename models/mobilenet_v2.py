"""MobileNetV2 at 224x224. Random weights."""

from _networks import classifier, conv_unit, untrained
from torch import nn

SLOW = True
# Expansion, channels, repeats and first stride of each stage.
STAGES = ((1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2), (6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1))


class InvertedResidual(nn.Module):
    def __init__(self, inputs, outputs, expansion, stride):
        super().__init__()
        hidden = inputs * expansion
        self.expand = conv_unit(inputs, hidden, 1, activation=nn.ReLU6) if expansion > 1 else nn.Identity()
        self.filter = conv_unit(hidden, hidden, 3, stride=stride, groups=hidden, activation=nn.ReLU6)
        self.project = conv_unit(hidden, outputs, 1, activation=None)
        self.skips = stride == 1 and inputs == outputs
        # Untrained, a branch as strong as its shortcut would amplify any noise from block to block.
        nn.init.constant_(self.project[1].weight, 0.2 if self.skips else 0.7)

    def forward(self, x):
        y = self.project(self.filter(self.expand(x)))
        return x + y if self.skips else y


def mobilenet_v2():
    layers, width = [conv_unit(3, 32, 3, stride=2, activation=nn.ReLU6)], 32
    for expansion, channels, repeats, stride in STAGES:
        for repeat in range(repeats):
            layers.append(InvertedResidual(width, channels, expansion, 1 if repeat else stride))
            width = channels
    return nn.Sequential(*layers, conv_unit(width, 1280, 1, activation=nn.ReLU6), classifier(1280, 1000))


CASES = {"default": untrained(mobilenet_v2, 1, 3, 224, 224, samples=2)}
