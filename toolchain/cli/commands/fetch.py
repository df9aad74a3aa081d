"""`doit fetch`: download what the optional runners need."""

from typing import Any

from toolchain.cli.commands import OurCommand
from toolchain.runners.qemu import prebuilt


class Fetch(OurCommand):
    doc_purpose = 'download Arm\'s prebuilt ExecuTorch runner, for runner = "qemu"'

    def execute(self, params: Any, words: list[str]) -> int:
        print(f"The runner from {prebuilt.WHEEL} is at {prebuilt.fetch()}")
        return 0
