"""A .pt2 from torch.export.save."""

import zipfile
from pathlib import Path
from typing import Any

import torch
from torch.export import ExportedProgram
from torch.export.graph_signature import InputKind

from toolchain.data.fitting import describe
from toolchain.data.signature import Positional, Signature
from toolchain.frontends.source import LoadedCase
from toolchain.fx.graphs import all_nodes, grid_of, load_graph, runnable
from toolchain.internals.trees import tree_leaves
from toolchain.spec.errors import TORCHSCRIPT_ADVICE, DataError, UserError
from toolchain.spec.listing import ListedCase, Listing

_INT8_LEVELS, _INT16_LEVELS = 2**8, 2**16


class ExportedFile:
    has_samples = False

    def __init__(self, path: Path) -> None:
        self._path = path

    def listing(self) -> Listing:
        grids = [grid for _, node in all_nodes(load_program(self._path).graph_module) if (grid := grid_of(node))]
        if not grids:
            return Listing(cases=(ListedCase("default"),))
        # Already quantized: it belongs on the targets of its own precision. Wider grids than int16's are biases.
        wide = any(_INT8_LEVELS < grid.high - grid.low <= _INT16_LEVELS for grid in grids)
        targets = ("*-a16w8",) if wide else ("tosa-int", "u55", "u65", "u85", "vgf-int")
        return Listing(cases=(ListedCase("default", targets=targets),))

    def line(self, case: str) -> None:
        return None

    def subject(self, case: str) -> LoadedCase:
        return exported_case(load_program(self._path), None)[0]


def load_program(path: Path) -> ExportedProgram:
    with path.open("rb") as file:
        if not zipfile.is_zipfile(file):
            raise UserError(f"{path.name} is not a .pt2 archive, or is cut short; write it with torch.export.save")
        if any(name.endswith("/constants.pkl") for name in zipfile.ZipFile(file).namelist()):
            raise UserError(f"{path.name} holds TorchScript. {TORCHSCRIPT_ADVICE}")
    try:
        return load_graph(path)
    except Exception as error:
        raise UserError(f"torch.export.load cannot read it (torch {torch.__version__}): {error}") from error


def exported_case(program: ExportedProgram, inputs: Any) -> tuple[LoadedCase, Signature]:
    """`inputs` take the place of the example that the program holds, and so choose its dynamic sizes."""
    if inputs is None and program.example_inputs is None:
        raise UserError("it holds no example inputs; save the program as torch.export.export returned it")
    keywords = list(program.call_spec.in_spec.child(1).context)
    if inputs is None:
        arguments, named = program.example_inputs
        signature = Signature((*arguments, *named.values()))
    else:
        signature = Signature(inputs, runnable(program).forward)
    placeholders = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
    traced = [
        placeholders[spec.arg.name] for spec in program.graph_signature.input_specs if spec.kind == InputKind.USER_INPUT
    ]
    warnings = _fixed_sizes(traced, tree_leaves(signature.example))
    if keywords or program.range_constraints:  # Exported again: positional, and with the example's shapes.
        case = LoadedCase(Positional(runnable(program), keywords), signature.example)
    else:
        case = LoadedCase(runnable(program), signature.example, exported=program)
    case.warnings += warnings if inputs is None else ()
    return case, signature


def _fixed_sizes(traced: list[Any], given: list[Any]) -> list[str]:
    """A warning for each dynamic size. A static one that differs is an error."""
    if len(traced) != len(given):
        raise DataError(f"the program takes {len(traced)} inputs, but the Case gives {len(given)}")
    warnings: list[str] = []
    for number, (wanted, found) in enumerate(zip(traced, given, strict=True)):
        if torch.is_tensor(wanted):
            sizes = [size if isinstance(size, int) else None for size in wanted.shape]
            shape = list(found.shape) if torch.is_tensor(found) else []
            if len(shape) != len(sizes) or any(size not in (None, own) for size, own in zip(sizes, shape, strict=True)):
                raise DataError(
                    f"input {number} is {describe(found)}, but the program was exported for {list(wanted.shape)}"
                )
            warnings += (
                f"axis {axis} of input {number} is dynamic, and was fixed at {shape[axis]}; a Case can choose it"
                for axis, size in enumerate(sizes)
                if size is None
            )
    return warnings
