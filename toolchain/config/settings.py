"""A workspace's optional lowerit.toml."""

from pathlib import Path
from typing import Annotated

from msgspec import Meta, Struct

from toolchain.config.toml_files import TomlFile
from toolchain.spec.sizes import parse_size

FILE_NAME = "lowerit.toml"


_Threshold = Annotated[float, Meta(ge=0)]


class Thresholds(Struct, frozen=True, forbid_unknown_fields=True):
    """By how much a figure may be worse than the baseline's."""

    cycles_percent: _Threshold = 2
    ram_percent: _Threshold = 0
    flash_percent: _Threshold = 2
    snr_db: _Threshold = 1
    top1_points: _Threshold = 0.5


class RemoteSettings(Struct, frozen=True, forbid_unknown_fields=True):
    url: str | None = None
    read_only: bool = False
    ca_file: str | None = None
    timeout: Annotated[float, Meta(gt=0, le=10**6)] = 10
    max_file_size: int | str = "2 GiB"
    recheck_after: _Threshold = 3600
    share_samples: bool = False

    def __post_init__(self) -> None:
        parse_size(self.max_file_size)


class Settings(Struct, frozen=True, forbid_unknown_fields=True):
    model_folders: tuple[str, ...] = ()
    timeout: Annotated[float, Meta(gt=0, le=10**7)] = 600
    cache_size: int | str = "10 GiB"
    diff: Thresholds = Thresholds()
    remote_cache: RemoteSettings = RemoteSettings()

    def __post_init__(self) -> None:
        parse_size(self.cache_size)


def load_settings(root: Path) -> Settings:
    if not (root / FILE_NAME).exists():
        return Settings()
    file = TomlFile(root / FILE_NAME, FILE_NAME)
    return file.convert(file.table, Settings)
