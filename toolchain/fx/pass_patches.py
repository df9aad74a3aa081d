"""What a rule may change about one lowering, before it starts."""

import contextlib
from collections.abc import Callable
from typing import Any

from torch.export import ExportedProgram
from torch.fx import Node

from toolchain.fx.graphs import origin
from toolchain.rules import Change

Patch = Callable[[Callable[[Node], None]], contextlib.AbstractContextManager[None]]
"""Changes a pass for a while, and tells its argument of each node that needed the change."""


class PassPatches(contextlib.ExitStack):
    def __init__(self, methods: list[ExportedProgram], partitioner: Any) -> None:
        super().__init__()
        self.methods, self.partitioner = methods, partitioner
        self.stored_state: list[str] | None = None
        """If it is a list, the program holds the start values of its buffers, and their names are put in."""

    def patch(self, patch: Patch) -> Change:
        def change() -> list[str]:
            places: list[str] = []

            def note(node: Node) -> None:
                if (place := origin(node) or node.name) not in places:
                    places.append(place)

            self.enter_context(patch(note))
            return places

        return change
