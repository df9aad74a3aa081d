"""A .pt2 from torch.export.save."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from toolchain.spec.errors import UserError
from toolchain.spec.listing import ListedCase, Listing
from toolchain.stages.common.graphs import all_nodes, grid_of, load_graph, runnable
from toolchain.stages.models.source import LoadedCase

_INT8_LEVELS, _INT16_LEVELS = 2**8, 2**16


class ExportedFile:
    def __init__(self, path: Path) -> None:
        if not zipfile.is_zipfile(path):
            raise UserError("not a .pt2 archive, or one that is cut short; write it with torch.export.save")
        self._path = path

    def listing(self) -> Listing:
        grids = [grid for _, node in all_nodes(self._load().graph_module) if (grid := grid_of(node))]
        if not grids:
            return Listing(cases=(ListedCase("default"),))
        # Already quantized: it belongs on the targets of its own precision. Wider grids than int16's are biases.
        wide = any(_INT8_LEVELS < grid.high - grid.low <= _INT16_LEVELS for grid in grids)
        targets = ("*-a16w8",) if wide else ("tosa-int", "u55", "u65", "u85", "vgf-int")
        return Listing(cases=(ListedCase("default", targets=targets),))

    def line(self, case: str) -> None:
        return None

    def _load(self) -> torch.export.ExportedProgram:
        try:
            return load_graph(self._path)
        except Exception as error:
            raise UserError(f"torch.export.load cannot read it (torch {torch.__version__}): {error}") from error

    def subject(self, case: str) -> LoadedCase:
        program = self._load()
        if program.example_inputs is None:
            raise UserError("it holds no example inputs; save the program as torch.export.export returned it")
        arguments, keywords = program.example_inputs
        if keywords or program.range_constraints:  # Exported again: positional, and with the example's shapes.
            return LoadedCase(_Positional(runnable(program), list(keywords)), (*arguments, *keywords.values()))
        return LoadedCase(runnable(program), tuple(arguments), exported=program)


class _Positional(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, keywords: list[str]) -> None:
        super().__init__()
        self.model = model
        self.keywords = keywords

    def forward(self, *arguments: Any) -> Any:
        split = len(arguments) - len(self.keywords)
        return self.model(*arguments[:split], **dict(zip(self.keywords, arguments[split:], strict=True)))
