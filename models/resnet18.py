"""ResNet-18 with the weights of timm/resnet18.a1_in1k from huggingface.co, on crops of scikit-learn's photographs."""

import os
from collections import OrderedDict

import torch
from _networks import TARGETS, ResidualBlock
from torch import nn

from toolchain import Case

SLOW = True
CALIBRATION_SAMPLES = int(os.environ.get("RESNET18_SAMPLES", "8"))
MEAN, DEVIATION = torch.tensor([[0.485, 0.456, 0.406], [0.229, 0.224, 0.225]])[..., None, None]


def pretrained():
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file

    parts = OrderedDict(conv1=nn.Conv2d(3, 64, 7, 2, 3, bias=False), bn1=nn.BatchNorm2d(64), act1=nn.ReLU())
    parts["maxpool"] = nn.MaxPool2d(3, 2, 1)
    for number, (inputs, outputs) in enumerate(((64, 64), (64, 128), (128, 256), (256, 512)), 1):
        first = ResidualBlock(inputs, outputs, outputs // inputs)
        parts[f"layer{number}"] = nn.Sequential(first, ResidualBlock(outputs, outputs, 1))
    parts.update(pool=nn.AdaptiveAvgPool2d(1), flatten=nn.Flatten(), fc=nn.Linear(512, 1000))
    network = nn.Sequential(parts)
    network.load_state_dict(load_file(hf_hub_download("timm/resnet18.a1_in1k", "model.safetensors")))
    return network


def crops(count):
    from sklearn.datasets import load_sample_images

    photographs = [torch.tensor(image).permute(2, 0, 1) / 255 for image in load_sample_images().images]
    for number in range(count):
        photograph = photographs[number % len(photographs)]
        top, left = (int(torch.randint(size - 224, ())) for size in photograph.shape[1:])
        yield ((photograph[:, top : top + 224, left : left + 224] - MEAN) / DEVIATION)[None].contiguous()


CASES = {
    "default": Case(
        pretrained,
        lambda: next(crops(1)),
        calibration=lambda: crops(CALIBRATION_SAMPLES),
        targets=TARGETS,
        delegates=1,
        cpu_ops=[],
    )
}
