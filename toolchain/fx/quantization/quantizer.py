"""Takes one float graph through the rules and tunings that come before Arm's quantizer, through it, and beyond."""

import contextlib
from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any

import torch
from executorch.backends.transforms.duplicate_dynamic_quant_chain import DuplicateDynamicQuantChainPass
from torch.export import ExportedProgram
from torch.fx import GraphModule

from toolchain.data.samples import CaseSamples, evaluate
from toolchain.fx import calibrated_rewrites, elementwise, graphs, refinements, rewrites
from toolchain.fx.output_kinds import user_outputs
from toolchain.fx.quantization import schemes, unrounded
from toolchain.fx.quantization.calibrated import Calibrated
from toolchain.fx.quantization.calibration import Calibration
from toolchain.fx.quantization.equalization import equalize
from toolchain.fx.quantization.layers import checked_names
from toolchain.fx.quantization.masks import bring_into_range
from toolchain.fx.quantization.observers import without_rounding
from toolchain.fx.quantization.tables import narrow_tables
from toolchain.fx.quantization.ties import rounding_ties_as_tosa
from toolchain.fx.quantization.weight_steps import coarsen, weighted_layers
from toolchain.internals import lookup_tables, lowering
from toolchain.internals.speedups import tracing
from toolchain.internals.speedups.passes import faster_passes
from toolchain.rules import Driver
from toolchain.spec.errors import DataError, UserError
from toolchain.spec.params import Quantize
from toolchain.spec.stage_reports import Quantized

_NARROWEST_INT8_SCALE = 2**-16
# Each runs if the field of that name is set in the parameters.
_TUNINGS = {
    "mask": bring_into_range,
    "equalize": equalize,
    "narrow_tables": narrow_tables,
}


class Quantizer:
    """The steps are `adapt`, `quantize` and `finish`, and `outputs` may be asked for between them."""

    def __init__(self, program: ExportedProgram, params: Quantize, samples: CaseSamples) -> None:
        self._program, self._params, self._samples = program, params, samples
        rules = (*rewrites.RULES, *calibrated_rewrites.RULES, *refinements.RULES)
        self._driver = Driver(rules, params.choice, params.dialect.accelerators)
        self._calibration = Calibration(program, params, samples)
        self.module = self._calibration.module
        self.came_quantized = any(graphs.is_quantization(node) for _, node in graphs.all_nodes(self.module))
        self._example = next(graphs.as_arguments(program, [samples.example()]))
        self._found: dict[str, Any] = {}
        """The fields of the report that calibration gives."""

    def adapt(self) -> bool:
        """Applies the rules for one kind of NPU, which `rewrite` cannot, since all targets share it."""
        if self.came_quantized:
            return False
        has_changed = graphs.apply_rules(self._driver, "for-npu", self.module)
        if "16a8w" in self._params.precisions:
            has_changed |= graphs.apply_rules(self._driver, "for-16-bits", self.module)
        if has_changed:
            self.module = self._calibration.module = graphs.runnable(tracing.export_graph(self.module, self._example))
        return has_changed

    def outputs(self) -> Iterator[list[Any]]:
        """Runs the graph as it now is on the judged samples."""
        with rounding_ties_as_tosa(self.module) if self._params.choice.are_on else contextlib.nullcontext():
            yield from evaluate(self.module, self._program.call_spec.in_spec, self._samples.judged())

    def quantize_and_examine(self) -> None:
        """Calls `quantize`, and also finds what the report says of the state and of the ranges."""
        if self.came_quantized:
            self._found["warnings"] = ("the model came quantized, so there is no float model to hold it against",)
            return
        state, samples = self._calibration.state, self._samples
        extremes = state.extremes(self.module, samples.judged()) if state else {}
        reach = state.reach(self.module, lambda: chain(samples.calibration(), samples.judged())) if state else {}
        with _naming_non_finite_weights(self._program):
            self.quantize()
        graphs.restore_origins(self._program.graph_module, self.module)
        self._found["state_overflows"] = tuple(state.overflows(extremes))
        self._found["growing_states"] = tuple(state.growing(reach, extremes))
        self._found["warnings"] = (*self._calibration.warnings(), *_collapsed_ranges(self.module))

    def quantize(self, see: Callable[[Calibrated], None] = lambda calibrated: None) -> None:
        """`see` is shown the graph just before it is rounded."""
        params, calibration = self._params, self._calibration
        for name, tuning in _TUNINGS.items():
            if (setting := getattr(params, name)) is not None and setting is not False:
                tuning(calibration)
        self._float_outputs = calibration.first_outputs(self.module) if params.streams else []
        self._driver.run("calibration", lambda: [("", calibration)])
        with faster_passes(), lookup_tables.quantizing(elementwise.LOOKUP):
            quantizer = schemes.quantizer_for(
                params, self._program.graph_module, calibration.widened, calibration.stays_float
            )
            if params.streams:
                self.module = lowering.quantize_with(
                    quantizer, self.module, lambda prepared: see(self._calibrated(prepared))
                )
            else:
                self.module = lowering.quantize(quantizer, self.module, calibration, params.qat, params.fold)
            DuplicateDynamicQuantChainPass()(self.module)

    def finish(self) -> tuple[ExportedProgram, Quantized]:
        """These rules come after the outputs were taken, so that the `lowering` check holds them to account too."""
        graphs.apply_rules(self._driver, "quantized", self.module)
        elementwise.expand(self.module.graph)
        export = tracing.export_graph if self._params.choice.are_on else tracing.export_graph_as_strict
        quantized = export(tracing.ready_to_export(self.module), self._example)
        names = (graphs.operator_name(node) or "" for _, node in graphs.all_nodes(quantized.graph_module))
        return quantized, Quantized(
            quantize_nodes=sum(name.startswith("quantized_decomposed.quantize") for name in names),
            output_grids=tuple(map(graphs.grid_of, user_outputs(quantized))),
            converted_code=self.module.code,
            code=quantized.graph_module.code,
            rewrites=self._driver.applied,
            declined=tuple(self._driver.declined),
            left_in_float=schemes.left_in_float(self._program.graph_module, self._params),
            **self._found,
        )

    def _calibrated(self, prepared: GraphModule) -> Calibrated:
        with without_rounding(prepared):
            outputs = self._calibration.first_outputs(prepared)
        self._found["unrounded_fault"] = unrounded.difference(self._float_outputs, outputs, prepared)
        self._calibration.run(prepared)
        calibrated = Calibrated(prepared, self._calibration)
        if factors := self._params.weight_steps:
            original = self._program.graph_module
            graphs.restore_origins(original, prepared)
            coarsen(weighted_layers(prepared, checked_names(original, factors)), factors)
        self._driver.run("calibrated", lambda: [("", calibrated)])
        if self._calibration.state:
            self._calibration.state.share_scales(prepared)
        return calibrated


@contextlib.contextmanager
def _naming_non_finite_weights(program: ExportedProgram) -> Iterator[None]:
    """The observers fail on such a weight, or on what is computed from it, with a message that names nothing."""
    try:
        yield
    except (RuntimeError, ValueError, AssertionError, OverflowError) as error:
        weights = graphs.non_finite_weights(program)
        if with_nan := [weight for weight in weights if weight.nans]:
            names = ", ".join(map(str, with_nan[:5]))
            raise DataError(f"the model cannot be quantized, since its weights hold NaN: {names}") from error
        if weights:
            names = ", ".join(map(str, weights[:5]))
            raise UserError(f"{error}; these weights are not finite: {names}") from error
        if "is not finite" in str(error):
            raise DataError("the model cannot be quantized, since it computes NaN or infinity from its data") from error
        raise


def _collapsed_ranges(converted: GraphModule) -> Iterator[str]:
    varying = set(converted.graph.find_nodes(op="placeholder"))  # A constant's range may well be zero.
    for node in converted.graph.nodes:
        if not varying.isdisjoint(node.all_input_nodes):
            varying.add(node)
    collapsed = [
        graphs.origin(node.args[0]) or node.args[0].name
        for node in converted.graph.nodes
        if node in varying
        and node.target == torch.ops.quantized_decomposed.quantize_per_tensor.default
        and node.args[5] == torch.int8
        and node.args[1] <= _NARROWEST_INT8_SCALE
    ]
    if collapsed:
        names = ", ".join(list(dict.fromkeys(collapsed))[:5])
        yield f"the range of {names} collapsed: calibration saw next to nothing but zeros"
