"""Images and sounds as people save them."""

import struct
import zlib

import numpy as np
import pytest
import soundfile
import torch
from PIL import ExifTags, Image
from support.data import first_inputs

from toolchain.spec.errors import UserError

WHITE = np.random.default_rng(0).integers(0, 2, (5, 6))
PICTURE = Image.fromarray((WHITE * 255).astype(np.uint8))


def followed(advice, given, *shape, **options):
    """The samples that the function in the message gives."""
    with pytest.raises(UserError, match=advice) as refusal:
        first_inputs(given, *shape, **options)
    return first_inputs(given, *shape, prepare=eval(str(refusal.value).rpartition("prepare=")[2]))


def test_one_bit_is_black_or_white(tmp_path):
    PICTURE.convert("1").save(tmp_path / "a.png")
    assert first_inputs(tmp_path, 5, 6, prepare=lambda x: x / 255) == [WHITE.tolist()]


def test_16_bits_need_a_function_that_takes_the_value_of_white(tmp_path):
    PICTURE.save(tmp_path / "a.png")
    Image.fromarray((WHITE * 65535).astype(np.uint16)).save(tmp_path / "b.png")
    assert followed(r"b\.png: it has 16 bits", tmp_path, 5, 6, prepare=lambda x: x / 255) == [WHITE.tolist()] * 2


def test_16_bit_colours_are_not_cut_to_8(tmp_path):
    chunks = [
        b"IHDR" + struct.pack(">IIBBBBB", 1, 1, 16, 2, 0, 0, 0),
        b"IDAT" + zlib.compress(b"\0\0\1\0\2\0\3"),
        b"IEND",
    ]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    (tmp_path / "a.png").write_bytes(b"\x89PNG\r\n\x1a\n" + b"".join(framed))
    with pytest.raises(UserError, match=r"a\.png: it has 16 bits or more"):
        first_inputs(tmp_path, 1, 1, 3, prepare=lambda x: x / 255)


def test_an_animation_is_not_cut_to_its_first_frame(tmp_path):
    PICTURE.save(tmp_path / "a.png", save_all=True, append_images=[PICTURE.rotate(180)])
    with pytest.raises(UserError, match=r"a\.png: it is an animation"):
        first_inputs(tmp_path, 5, 6, prepare=lambda x: x / 255)


@pytest.mark.parametrize(
    ("mode", "kind", "shape"),
    [
        ("RGBA", "an RGBA image", (1, 3, 5, 6)),
        ("RGBA", "an RGBA image", (1, 5, 6, 3)),
        ("L", "a grey image", (1, 3, 5, 6)),
        ("RGB", "an RGB image", (1, 1, 5, 6)),
        ("P", "an RGB image", (1, 1, 5, 6)),
        ("RGB", "an RGB image", (1, 5, 6)),
        ("LA", "a grey image with alpha", (1, 3, 5, 6)),
    ],
)
@pytest.mark.parametrize("prepare", [None, lambda x: x.movedim(-1, -3) / 255])
def test_the_advice_for_other_channels_gives_the_picture(tmp_path, mode, kind, shape, prepare):
    PICTURE.convert(mode).save(tmp_path / "a.png")
    found = followed(rf"a\.png: .*It is {kind};", tmp_path, *shape, prepare=prepare)
    assert found == [np.broadcast_to(WHITE[..., None] if shape[-1] == 3 else WHITE, shape).tolist()]


@pytest.mark.parametrize("prepare", [None, lambda x: x.reshape(-1, 4), lambda x: x.T, lambda x: x.flatten()[:4]])
def test_the_advice_for_stereo_gives_the_mean(tmp_path, prepare):
    soundfile.write(tmp_path / "a.wav", np.array([[0.5, 0], [0, 0], [0.25, 0.25], [-0.5, 0]]), 8000)
    found = followed(r"a\.wav.*It is a stereo sound;", tmp_path, 1, 4, prepare=prepare)
    assert found == [[[0.25, 0, 0.25, -0.25]]]


@pytest.mark.parametrize(
    ("mode", "shape", "prepare"), [("RGBA", (1, 3, 8, 8), lambda x: x[..., :3].movedim(-1, 0)), ("RGB", (1, 90), None)]
)
def test_channels_are_not_blamed_for_another_size(tmp_path, mode, shape, prepare):
    PICTURE.convert(mode).save(tmp_path / "a.png")
    with pytest.raises(UserError, match="To crop, pad, resize"):
        first_inputs(tmp_path, *shape, prepare=prepare)


def test_a_function_that_mixes_the_channels_may_give_many_samples(tmp_path):
    soundfile.write(tmp_path / "a.wav", np.full((12, 2), 0.5), 8000)
    for prepare in (lambda x: x.mean(-1).view(-1, 4), lambda x: x[:, 1].reshape(-1, 4)):
        assert first_inputs(tmp_path, 4, prepare=prepare) == [[0.5] * 4] * 3


def test_a_photo_is_turned_upright_and_a_warning_says_so(tmp_path):
    exif, warnings = Image.Exif(), []
    exif[ExifTags.Base.Orientation] = 6
    for name in ("a.png", "b.png"):
        PICTURE.transpose(Image.Transpose.ROTATE_90).save(tmp_path / name, exif=exif)
    assert first_inputs(tmp_path, 5, 6, prepare=lambda x: x / 255, warn=warnings.append) == [WHITE.tolist()] * 2
    assert len(warnings) == 1 and "a.png and any like it are turned upright" in warnings[0]


def test_a_crash_in_prepare_names_the_file(tmp_path):
    PICTURE.save(tmp_path / "a.png")
    with pytest.raises(UserError, match=r"a\.png: `prepare` failed on uint8\[5, 6\] with RuntimeError"):
        first_inputs(tmp_path, 5, 6, prepare=lambda x: x + torch.ones(7))
