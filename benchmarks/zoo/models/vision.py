"""Classifiers of images and video."""

from typing import Any

from _zoo import noise, photographs, pretrained, untrained
from torch import nn

from toolchain import Case


def from_timm(name: str, size: int, **options: Any) -> Case:
    """A name with a tag after its dot has weights."""

    def make() -> nn.Module:
        import timm

        return timm.create_model(name, pretrained="." in name, **options)

    return (pretrained if "." in name else untrained)(make, photographs(size))


def from_torchvision(name: str, size: int, **options: Any) -> Case:
    def make() -> nn.Module:
        import torchvision

        return torchvision.models.get_model(name, num_classes=10, **options)

    return untrained(make, photographs(size))


def small_densenet() -> nn.Module:
    import torchvision

    return torchvision.models.DenseNet(growth_rate=12, block_config=(3, 3, 3), num_init_features=24, num_classes=10)


def small_video_resnet() -> nn.Module:
    from torchvision.models.video import resnet

    return resnet.VideoResNet(
        resnet.BasicBlock, [resnet.Conv3DSimple] + [resnet.Conv3DNoTemporal] * 3, [1] * 4, resnet.BasicStem, 10
    )


CASES = {
    "mobilenet_v3_small": from_timm("mobilenetv3_small_100.lamb_in1k", 224),
    "efficientnet_lite0": from_timm("efficientnet_lite0.ra_in1k", 128),
    "resnet18": from_timm("resnet18.a1_in1k", 128),
    "squeezenet": from_torchvision("squeezenet1_1", 96),
    "shufflenet_v2": from_torchvision("shufflenet_v2_x0_5", 96),
    "mobilenet_v2": from_timm("mobilenetv2_100.ra_in1k", 128),
    "convnext_atto": from_timm("convnext_atto.d2_in1k", 96),
    "ghostnet": from_timm("ghostnet_050", 96, num_classes=10),
    "regnet_y": from_timm("regnety_002", 96, num_classes=10),
    "vit_tiny": from_timm("vit_tiny_patch16_224", 96, num_classes=10, img_size=96, depth=3),
    "mobilevit": from_timm("mobilevit_xxs", 64, num_classes=10),
    "edgenext": from_timm("edgenext_xx_small", 64, num_classes=10),
    "densenet": untrained(small_densenet, photographs(64)),
    "video_resnet": untrained(small_video_resnet, noise(1, 3, 4, 32, 32)),
    "swin": from_timm(
        "swin_tiny_patch4_window7_224", 56, num_classes=10, img_size=56, embed_dim=24, depths=(2, 2), num_heads=(1, 2)
    ),
}
