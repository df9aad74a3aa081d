"""Says what to do with an image or a sound that has other channels than the model takes."""

import torch

from toolchain.data.media_files import Image, Sound

_IMAGES = {1: "a grey image", 2: "a grey image with alpha", 3: "an RGB image", 4: "an RGBA image"}
_SOUNDS = {1: "a mono sound", 2: "a stereo sound"}


def kind_of(media: Image | Sound) -> str:
    if isinstance(media, Image):
        return _IMAGES[media.channels]
    return _SOUNDS.get(media.channels, f"a sound of {media.channels} channels")


def channel_advice(media: Image | Sound, example: torch.Tensor) -> str | None:
    """The function that it offers also suits the files that have the right channels, since a folder may hold both."""
    expression = _for_image(media, example) if isinstance(media, Image) else _for_sound(media, example)
    return expression and f"It is {kind_of(media)}; convert it as in prepare=lambda x: {expression}"


def still_has_its_channels(media: Image | Sound, prepared: torch.Tensor) -> bool:
    """If `prepare` has converted them, a shape that does not fit has another cause."""
    return media.channels in prepared.shape if media.channels > 1 else not {2, 3} & set(prepared.shape)


def _for_image(image: Image, example: torch.Tensor) -> str | None:
    shape = example.shape
    comes_first = len(shape) > 2 and shape[-3] in _IMAGES and shape[-1] not in (1, 3)
    wanted = shape[-3] if comes_first else shape[-1] if len(shape) > 2 and shape[-1] in _IMAGES else 1
    if image.channels == wanted or wanted not in (1, 3) or image.values.numel() == example.numel():
        return None
    colours = f"torch.atleast_3d(x)[..., :{1 if image.channels == 2 else 3}]"
    converted = f"{colours}.expand(-1, -1, 3)" if wanted == 3 else f"{colours}.float().mean(-1, keepdim=True)"
    if comes_first:
        converted += ".movedim(-1, -3)"
    elif wanted == 1 and shape[-1:] != (1,):
        converted += "[..., 0]"
    return f"{converted} / 255" if example.is_floating_point() else f"{converted}.byte()"


def _for_sound(sound: Sound, example: torch.Tensor) -> str | None:
    if sound.channels == 1:
        return "x.reshape(len(x), -1).expand(-1, 2).T" if example.shape[-2:-1] == (2,) else None
    if example.shape[-2:-1] == (sound.channels,):
        return "x.T" if len(sound.values) == example.shape[-1] else None
    return None if sound.channels in example.shape else "x.reshape(len(x), -1).mean(-1)"
