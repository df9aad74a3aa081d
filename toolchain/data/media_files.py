"""Images and sounds. Each file is decoded whole, and nothing is resized or resampled."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from toolchain.data.limits import MOST_BYTES_AT_ONCE, MOST_PIXELS, check_bytes, check_file_size
from toolchain.spec.errors import DataError

_IMAGES, _SOUNDS = (".png", ".jpg", ".jpeg"), (".wav",)
SUFFIXES = (*_IMAGES, *_SOUNDS)
_MODES_OF_BYTES = ("L", "LA", "RGB", "RGBA")


class Image(NamedTuple):
    values: torch.Tensor
    white: int
    was_turned: bool

    @property
    def channels(self) -> int:
        return self.values.shape[2] if self.values.ndim > 2 else 1


class Sound(NamedTuple):
    values: torch.Tensor
    rate: int

    @property
    def channels(self) -> int:
        return self.values.shape[1] if self.values.ndim > 1 else 1


def decode(file: Path) -> Image | Sound:
    check_file_size(file)
    return _image(file) if file.suffix.lower() in _IMAGES else _sound(file)


def _image(file: Path) -> Image:
    import PIL.Image
    from PIL import ExifTags, ImageOps

    try:
        with PIL.Image.open(file) as image:
            if image.width * image.height > MOST_PIXELS:
                raise DataError(f"it has {image.width} by {image.height} pixels, and the limit is {MOST_PIXELS:,}")
            if image.format == "PNG" and getattr(image, "is_animated", False):
                raise DataError("it is an animation; save each frame as a file")
            is_deep_grey = image.mode.startswith("I;16")
            # Pillow would drop the low byte of 16-bit colours, and only the raw mode of its tiles shows that.
            if image.mode in ("I", "F") or (not is_deep_grey and any(";16" in str(tile) for tile in image.tile)):
                raise DataError("it has 16 bits or more a value, which only plain grey may; save it with 8, or as .npy")
            was_turned = image.getexif().get(ExifTags.Base.Orientation) in range(2, 9)
            upright = ImageOps.exif_transpose(image)
            if is_deep_grey:
                return Image(torch.from_numpy(np.array(upright, np.uint16)), 65535, was_turned)
            if image.mode not in _MODES_OF_BYTES:
                upright = upright.convert("L" if image.mode == "1" else "RGB")
            return Image(torch.from_numpy(np.array(upright)), 255, was_turned)
    except (OSError, SyntaxError, PIL.Image.DecompressionBombError) as error:
        raise DataError(f"cannot be read as an image: {error}") from error


def _sound(file: Path) -> Sound:
    import soundfile

    # libsndfile's own reads would be missed where only Python is observed.
    with file.open("rb") as stream, soundfile.SoundFile(stream) as sound:
        check_bytes(sound.frames * sound.channels * 4, MOST_BYTES_AT_ONCE, "split it")
        return Sound(torch.from_numpy(sound.read(sound.frames, dtype="float32")), sound.samplerate)
