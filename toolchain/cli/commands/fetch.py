"""`doit fetch`: download what the optional runners need."""

from typing import Any

from toolchain.cli.doit.later_command import LaterCommand
from toolchain.runners.qemu import prebuilt
from toolchain.spec.errors import UsageError


class Fetch(LaterCommand):
    name = "fetch"
    doc_purpose = 'download Arm\'s prebuilt ExecuTorch runner, for runner = "qemu"'
    doc_usage = ""
    doc_description = ""

    def perform(self, params: Any, words: list[str]) -> int:
        if words:
            raise UsageError(f"`doit fetch` takes no argument, but got {words[0]}")
        print(f"The runner from {prebuilt.WHEEL} is at {prebuilt.fetch()}")
        return 0
