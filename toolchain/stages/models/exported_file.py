"""A .pt2 from torch.export.save."""

import zipfile
from pathlib import Path
from typing import Any

import torch

from toolchain.spec.errors import UserError
from toolchain.spec.listing import ListedCase, Listing
from toolchain.stages.graphs import load_graph, runnable
from toolchain.stages.models.source import Subject


class ExportedFile:
    def __init__(self, path: Path) -> None:
        if not zipfile.is_zipfile(path):
            raise UserError("not a .pt2 archive, or one that is cut short; write it with torch.export.save")
        self._path = path

    def listing(self) -> Listing:
        return Listing(cases=(ListedCase("default"),))

    def line(self, case: str) -> None:
        return None

    def subject(self, case: str) -> Subject:
        try:
            program = load_graph(self._path)
        except Exception as error:
            raise UserError(f"torch.export.load cannot read it (torch {torch.__version__}): {error}") from error
        if program.example_inputs is None:
            raise UserError("it holds no example inputs; save the program as torch.export.export returned it")
        arguments, keywords = program.example_inputs
        if keywords or program.range_constraints:  # Exported again: positional, and with the example's shapes.
            return Subject(_Positional(runnable(program), list(keywords)), (*arguments, *keywords.values()))
        return Subject(runnable(program), tuple(arguments), exported=program)


class _Positional(torch.nn.Module):
    def __init__(self, model: torch.nn.Module, keywords: list[str]) -> None:
        super().__init__()
        self.model = model
        self.keywords = keywords

    def forward(self, *arguments: Any) -> Any:
        split = len(arguments) - len(self.keywords)
        return self.model(*arguments[:split], **dict(zip(self.keywords, arguments[split:], strict=True)))
