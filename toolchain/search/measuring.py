"""The accuracy of one way to quantize a model, as `doit tune` ranks it."""

import contextlib
import io
from collections.abc import Iterator

import torch
from torch.export import ExportedProgram

from toolchain.checks.accuracy import reached_db
from toolchain.checks.chance import is_too_many
from toolchain.checks.classes import USUAL_TOP1_DROP, top_classes, wrong_indices
from toolchain.checks.distance import Distance
from toolchain.checks.outputs import Outputs, paired, save_outputs
from toolchain.data.calls import Call, stream_lengths
from toolchain.data.samples import CaseSamples
from toolchain.engine.workers.failures import root_cause, summarize
from toolchain.fx.graphs import restore_origins
from toolchain.fx.quantization.calibrated import Calibrated
from toolchain.fx.quantization.layers import layer_costs, layer_names, name_of
from toolchain.fx.quantization.masks import has_mask
from toolchain.fx.quantization.noise import noise_of_each, noise_of_weights
from toolchain.fx.quantization.observers import observer_at
from toolchain.fx.quantization.quantizer import Quantizer
from toolchain.fx.quantization.schemes import has_matmul
from toolchain.fx.quantization.tables import has_tables
from toolchain.fx.quantization.weight_steps import coarse_steps, weighted_layers
from toolchain.fx.quantization.weighted import stored
from toolchain.spec.params import Measure
from toolchain.spec.stage_reports import Exported
from toolchain.spec.tuning import FEW_LAYERS, Feature, Measured, Noisy, Weights

_MOST_DB = 120.0


def measure(
    program: ExportedProgram, params: Measure, samples: CaseSamples, wanted: Outputs, exported: Exported
) -> Measured:
    quantizer = Quantizer(program, params.quantize, samples)
    if quantizer.came_quantized:
        return Measured(_MOST_DB)
    quantizer.adapt()
    module = quantizer.module
    tests: dict[Feature, bool] = {"mask": has_mask(module), "tables": has_tables(module), "matmul": has_matmul(module)}
    costs, noisy = layer_costs(program.graph_module, module), list[Noisy]()
    weights: dict[str, Weights] = {}

    def rank(calibrated: Calibrated) -> None:
        tests["refined"] = params.quantize.choice.are_on and calibrated.calibration.is_ample
        ranks_layers, names = params.ranks_layers and len(costs) > FEW_LAYERS, layer_names(program.graph_module)
        if ranks_layers or params.ranks_weights:
            restore_origins(program.graph_module, calibrated.module)
        # Some operators have no gradient. The search then tries layers out.
        with contextlib.suppress(RuntimeError):
            noisy.extend(_noisy(calibrated, names) if ranks_layers and not calibrated.calibration.state else ())
        weights.update(_weights(calibrated, names) if params.ranks_weights else ())

    def features() -> tuple[Feature, ...]:
        return tuple(name for name in tests if tests[name])

    try:
        quantizer.quantize(rank)
        save_outputs(found := io.BytesIO(), quantizer.outputs())
    except (RuntimeError, ValueError, AssertionError, OverflowError, TypeError) as error:
        return Measured(-_MOST_DB, False, costs, features(), summarize(root_cause(error)))
    found.seek(0)
    snr_db, changes_classes = _worst(wanted, Outputs(found), exported, list(samples.judged()), params.top1)
    return Measured(snr_db, changes_classes, costs, features(), noisy=tuple(noisy), weights=weights)


def _noisy(calibrated: Calibrated, names: dict[str, str]) -> Iterator[Noisy]:
    noise = noise_of_each(calibrated.module, calibrated.samples[::2])
    for observer, nodes in calibrated.nodes_of.items():
        if observer.dtype == torch.int8 and not any(node.args[0].op == "get_attr" for node in nodes):
            neighbours = (neighbour for node in nodes for neighbour in (node.args[0], *node.users))
            layers = sorted(set(filter(None, (name_of(neighbour, names) for neighbour in neighbours))))
            yield Noisy(tuple(layers), float(f"{sum(noise.get(node, 0) for node in nodes):.3g}"))


def _weights(calibrated: Calibrated, names: dict[str, str]) -> Iterator[tuple[str, Weights]]:
    """Where there is no gradient, every layer is taken to matter alike."""
    layers = weighted_layers(calibrated.module, names)
    steps = {node.args[1]: coarse_steps(observer_at(node.args[1]), 1) for _, node in layers}
    noise = dict.fromkeys(steps, 1e-4)
    with contextlib.suppress(RuntimeError):
        noise |= (
            noise_of_weights(calibrated.module, calibrated.samples, steps) if not calibrated.calibration.state else {}
        )
    for name, node in layers:
        weight = stored(node.args[1].args[0])
        yield (
            name,
            Weights(weight.numel(), node.meta["val"].numel() // len(weight), float(f"{noise[node.args[1]]:.3g}")),
        )


def _worst(wanted: Outputs, found: Outputs, exported: Exported, calls: list[Call], top1: bool) -> tuple[float, bool]:
    """As in the `quantization` check, the example is judged alone and the other samples together."""
    snr_db, is_wrong = _MOST_DB, False
    for position, held_out, pairs in paired(wanted, found):
        if position in exported.index_outputs:
            is_wrong |= bool(wrong_indices(pairs(), None))
            continue
        lengths = stream_lengths(calls[1:]) if held_out and exported.stream_lengths else ()
        reached = reached_db(Distance(pairs, None), lengths, -_MOST_DB, _MOST_DB)
        snr_db = min(snr_db, reached)
    if top1 and wanted.has_held_out:
        classes = [top_classes(outputs, exported.scores) for outputs in (wanted, found)]
        is_wrong |= is_too_many(int((classes[0] != classes[1]).sum()) - 1, len(classes[0]), USUAL_TOP1_DROP)
    return round(snr_db, 2), is_wrong
