"""Refuses the images and sounds of a case that `prepare` would misread without being told their scale."""

from collections.abc import Callable
from pathlib import Path

from toolchain.data.media_files import Image, Sound
from toolchain.spec.errors import DataError


class MediaScales:
    def __init__(self, prepare_takes_scale: bool, warn: Callable[[str], None]) -> None:
        self._prepare_takes_scale, self._warn = prepare_takes_scale, warn
        self._first_sound: tuple[Path, int] | None = None
        self._has_turned_an_image = False

    def for_prepare(self, file: Path, media: Image | Sound) -> tuple[int, ...]:
        """An image's value of white or a sound's sample rate, if `prepare` takes it."""
        scale = self._white(file, media) if isinstance(media, Image) else self._rate(file, media)
        return (scale,) if self._prepare_takes_scale else ()

    def _white(self, file: Path, image: Image) -> int:
        if image.was_turned and not self._has_turned_an_image:
            self._has_turned_an_image = True
            self._warn(f"{file} and any like it are turned upright by their EXIF tags, which ImageFolder ignores")
        if image.white != 255 and not self._prepare_takes_scale:
            advice = "give the Case a function such as prepare=lambda x, white: x / white"
            raise DataError(f"it has 16 bits a value, so its white is {image.white} and not 255; {advice}")
        return image.white

    def _rate(self, file: Path, sound: Sound) -> int:
        first, usual = self._first_sound = self._first_sound or (file, sound.rate)
        if sound.rate != usual and not self._prepare_takes_scale:
            advice = "give the Case a function such as prepare=lambda x, rate: resample(x, rate)"
            raise DataError(f"its sample rate is {sound.rate} Hz, but that of {first} is {usual} Hz; {advice}")
        return sound.rate
