"""Detection and segmentation."""

from typing import Any

import torch
from _zoo import photographs, untrained
from torch import nn


class RawDetections(nn.Module):
    """torchvision's detectors end in a suppression whose size depends on the data, so this stops before it."""

    def __init__(self, detector: Any) -> None:
        super().__init__()
        self.backbone, self.head = detector.backbone, detector.head

    def forward(self, image: torch.Tensor) -> Any:
        return self.head(list(self.backbone(image).values()))


def ssdlite() -> nn.Module:
    from torchvision.models import detection

    return RawDetections(detection.ssdlite320_mobilenet_v3_large(weights_backbone=None, num_classes=4))


def lraspp() -> nn.Module:
    from torchvision.models import segmentation

    return segmentation.lraspp_mobilenet_v3_large(weights_backbone=None, num_classes=4)


def yolos() -> nn.Module:
    from transformers import YolosConfig, YolosForObjectDetection

    sizes = {"hidden_size": 48, "num_hidden_layers": 2, "num_attention_heads": 3, "intermediate_size": 96}
    return YolosForObjectDetection(YolosConfig(image_size=[96, 96], num_detection_tokens=10, **sizes))


def segformer() -> nn.Module:
    from transformers import SegformerConfig, SegformerForSemanticSegmentation

    config = SegformerConfig(depths=[1, 1, 1, 1], hidden_sizes=[16, 32, 40, 64], decoder_hidden_size=32, num_labels=4)
    return SegformerForSemanticSegmentation(config)


def deeplab() -> nn.Module:
    from transformers import MobileNetV2Config, MobileNetV2ForSemanticSegmentation

    return MobileNetV2ForSemanticSegmentation(MobileNetV2Config(depth_multiplier=0.35, output_stride=16, num_labels=4))


CASES = {
    "ssdlite": untrained(ssdlite, photographs(96)),
    "lraspp": untrained(lraspp, photographs(96)),
    "yolos": untrained(yolos, photographs(64)),
    "segformer": untrained(segformer, photographs(64)),
    "deeplab": untrained(deeplab, photographs(96)),
}
