"""Images, sounds and tables. Each file is decoded whole, as it was saved, and nothing is scaled or resampled."""

import csv
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from toolchain.spec.errors import DataError
from toolchain.spec.sizes import format_size

_IMAGES, _SOUNDS, _TABLES = (".png", ".jpg", ".jpeg"), (".wav",), (".csv",)
SUFFIXES = (*_IMAGES, *_SOUNDS, *_TABLES)
_LABEL_COLUMNS = ("label", "labels", "class")
_MOST_BYTES = 256 << 20
_MOST_PIXELS = 64 << 20


class Decoded(NamedTuple):
    values: torch.Tensor
    rate: int | None = None
    labels: Any = None


def decode(file: Path) -> Decoded:
    if (size := file.stat().st_size) > _MOST_BYTES:
        raise DataError(
            f"it has {format_size(size)}, and the limit is {format_size(_MOST_BYTES)}; split it, or use .npy"
        )
    suffix = file.suffix.lower()
    return _image(file) if suffix in _IMAGES else _sound(file) if suffix in _SOUNDS else _table(file)


def _image(file: Path) -> Decoded:
    from PIL import Image, ImageOps

    try:
        with Image.open(file) as image:
            if image.width * image.height > _MOST_PIXELS:
                raise DataError(f"it has {image.width} by {image.height} pixels, and the limit is {_MOST_PIXELS:,}")
            upright = ImageOps.exif_transpose(image)
            # The values of a palette image are only indices.
            return Decoded(
                torch.from_numpy(np.array(upright.convert("RGB") if image.mode in ("P", "CMYK") else upright))
            )
    except (OSError, Image.DecompressionBombError) as error:
        raise DataError(f"cannot be read as an image: {error}") from error


def _sound(file: Path) -> Decoded:
    import soundfile

    with file.open("rb") as stream:  # libsndfile's own reads would be missed where only Python is observed.
        values, rate = soundfile.read(stream, dtype="float32")
    return Decoded(torch.from_numpy(values), rate)


def _table(file: Path) -> Decoded:
    lines = [line for line in file.read_text("utf-8-sig", errors="replace").splitlines() if line.strip(" \t,;")]
    separator = next((one for one in "\t;," if lines and one in lines[len(lines) // 2] + lines[-1]), " ")
    rows = [
        [cell.strip() for cell in row]
        for row in csv.reader(map(str.strip, lines), delimiter=separator, skipinitialspace=True)
    ]
    first = next((at for at, row in enumerate(rows) if _is_data(row)), None)
    if first is None:
        raise DataError("it holds no row of numbers")
    above, rows = [[name.lower() for name in row] for row in rows[:first]], rows[first:]
    if all(row[-1] == "" for row in rows):  # Each line ends with a separator.
        rows = [row[:-1] for row in rows]
    if not above and len(rows[0]) > 2 and rows[0] == [str(number) for number in range(len(rows[0]))]:
        raise DataError("its first row counts from 0, so it may be a header or a sample; give the columns names")
    label_at = next((at for row in reversed(above) for at, name in enumerate(row) if name in _LABEL_COLUMNS), None)
    if label_at is not None and label_at >= len(rows[0]):
        raise DataError("its column of labels is empty")
    for number, row in enumerate(rows, 1):
        if len(row) != len(rows[0]):
            raise DataError(f"row {number} of its numbers has {len(row)} cells, but the first has {len(rows[0])}")
        if bad := [cell for at, cell in enumerate(row) if at != label_at and not _is_number(cell)]:
            raise DataError(f"row {number} of its numbers holds {bad[0]!r}, which is no number")
    labels = None if label_at is None else [row.pop(label_at) for row in rows]
    values = torch.tensor([[float(cell.replace(",", ".")) for cell in row] for row in rows], dtype=torch.float64)
    return Decoded(values[:, 0] if values.shape[1] == 1 else values, labels=labels)


def _is_data(row: list[str]) -> bool:
    """A label or a bad cell must not make a row pass for a title, which would be skipped."""
    return 2 * sum(map(_is_number, row)) >= sum(map(bool, row))


def _is_number(cell: str) -> bool:
    """A comma that is left in a cell is a decimal point."""
    try:
        float(cell.replace(",", "."))
    except ValueError:
        return False
    return True
