"""Says what to do with an image or a sound that has other channels than the model takes."""

from collections.abc import Callable
from typing import Any

import torch

from toolchain.data.media_files import Image, Sound
from toolchain.internals.trees import tree_leaves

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


def misread_channels(
    media: Image | Sound, prepare: Callable[[torch.Tensor], Any], examples: list[torch.Tensor]
) -> str | None:
    """A function that was written for one channel, such as x.reshape(-1, 160), may run on two without an error."""
    if any(media.channels in example.shape for example in examples):
        return None

    def prepared(values: torch.Tensor) -> torch.Tensor:
        return torch.cat([leaf.flatten() for leaf in tree_leaves(prepare(values.clone())) if torch.is_tensor(leaf)])

    # The file may be silent or grey, which would hide the order of its values.
    values = torch.randint(100, media.values.shape, generator=torch.Generator().manual_seed(0)).to(media.values.dtype)
    try:
        of_all, of_one = prepared(values), prepared(values[..., :1])
        if len(of_all) > max(1.5 * len(of_one), sum(example.numel() for example in examples)):
            return f"makes more samples of {kind_of(media)} than of one of its channels, so it takes those for samples"
        if len(of_all) == len(of_one) and not torch.equal(of_all, of_one):
            in_a_row = prepared(values.flatten(-2)[..., None])
            if torch.equal(of_all, in_a_row):
                return f"reads the channels of {kind_of(media)} in turn, as if they were one"
    except Exception:  # The function needs the other channels, so it knows of them.
        pass
    return None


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
