"""The quantized model against the float one, layer by layer."""

from typing import Any

import numpy as np
from torch.fx import GraphModule, Node

from toolchain.checks.distance import Distance, shown_db
from toolchain.checks.parts import wrong_part
from toolchain.fx import graphs
from toolchain.fx.layer_values import layer_ends, values_at
from toolchain.fx.outline import INPUT
from toolchain.spec.diagnosis import BadLayer
from toolchain.spec.stage_reports import Exported, Layer

_PADS = ("aten.pad.default", "aten.constant_pad_nd.default")
_LEAST_MASK = 1000


def distances(
    float_model: GraphModule, quantized: GraphModule, inputs: tuple[Any, ...], exported: Exported
) -> dict[str, Distance]:
    input_names = [layer.node for layer in exported.layers if layer.operator == INPUT]
    before, after = layer_ends(float_model, input_names), layer_ends(quantized, input_names)
    for name, node in before.items():
        if name not in after and (found_end := _as_its_reader_sees_it(node, quantized)):
            after[name] = found_end
        # A batch norm is folded into the layer before it, which then gives the norm's result.
        norm = next(iter(node.users), None)
        if norm and "batch_norm" in str(norm.target) and graphs.origin(norm) not in after:
            before[name] = norm
    wanted, found = values_at(float_model, before, inputs), values_at(quantized, after, inputs)
    return {
        name: Distance.between(wanted[name], found[name], graphs.grid_of(after[name]))
        for name in wanted
        if name in found
        and wanted[name].shape == found[name].shape
        and wanted[name].dtype != np.int64  # Indices have no dB.
    }


def _as_its_reader_sees_it(layer: Node, quantized: GraphModule) -> Node | None:
    """Some of Arm's decompositions, such as that of attention, lose track of where their nodes came from."""
    if any("batch_norm" in str(node.target) for node in (layer, *layer.users)):
        return None
    for reader in layer.users:
        for node in quantized.graph.nodes:
            if node.target == reader.target and graphs.origin(node) == graphs.origin(reader) and layer in reader.args:
                return node.args[reader.args.index(layer)]
    return None


def first_bad_layer(measured: dict[str, Distance], exported: Exported, least_db: float) -> BadLayer | None:
    """Walks back from the worst output to a layer that is bad although all that it reads is good.

    The first bad layer in the graph's order would often be one whose error never reaches an output.
    """
    layers = {layer.node: layer for layer in exported.layers}

    def measured_among(names: tuple[str, ...]) -> set[str]:
        groups = ({name} if name in measured else measured_among(layers[name].inputs) for name in names)
        return set().union(*groups)

    def is_bad(name: str) -> bool:
        distance = measured[name]
        return distance.snr_db < least_db or _has_wrong_part(distance, least_db)

    suspects = measured_among(exported.output_layers)
    if not any(map(is_bad, suspects)):  # One sample alone may not show a collapsed part; the layer behind it does.
        suspects = set(list(filter(is_bad, measured))[-1:])
    culprit = None
    while bad := sorted(filter(is_bad, suspects), key=lambda name: (measured[name].snr_db, name)):
        culprit = layers[bad[0]]
        suspects = measured_among(culprit.inputs)
    if culprit is None:
        return None
    culprit = _pad_that_widens(culprit, measured, exported) or culprit
    arriving = min((measured[name].snr_db for name in suspects), default=None)
    return _explained(culprit, measured[culprit.node], arriving, exported, least_db)


def _has_wrong_part(distance: Distance, least_db: float) -> bool:
    return bool(wrong_part([(distance.raw_reference[None], distance.raw_actual[None])], least_db))


def _pad_that_widens(layer: Layer, measured: dict[str, Distance], exported: Exported) -> Layer | None:
    """A pad shares its input's scale, so a huge padding value spoils the layer before it."""
    own = measured[layer.node]
    for pad in exported.layers:
        if pad.operator in _PADS and layer.node in pad.inputs and (padded := measured.get(pad.node)):
            is_wider = np.abs(padded.raw_reference).max() > 2 * np.abs(own.raw_reference).max()
            if is_wider and padded.grid == own.grid:
                return pad
    return None


def _explained(
    layer: Layer, distance: Distance, arriving_db: float | None, exported: Exported, least_db: float
) -> BadLayer:
    values = distance.raw_reference[np.isfinite(distance.raw_reference)].astype(np.float64)
    figures = f"{shown_db(distance.snr_db)} dB against float"
    if arriving_db is not None:
        figures += (
            f", from inputs with {shown_db(arriving_db)} dB" if np.isfinite(arriving_db) else ", from exact inputs"
        )
    cause = ""
    if layer.operator in _PADS:
        cause = "its padding value widens the range that it shares with its input"
    if "attention" in layer.operator:
        cause = "if it has a mask, the mask's large values leave the scores only a few steps"
    grid = distance.grid
    if grid is None or values.size == 0:
        return BadLayer(layer.node, layer.operator, layer.module, figures, cause)
    low, high = grid.real_range
    figures += f"; its values span {values.min():.3g} to {values.max():.3g}"
    figures += f", and its quantized range {low:.3g} to {high:.3g} in steps of {grid.scale:.3g}"
    clipped = np.linalg.norm(values - values.clip(low, high))
    if np.ptp(distance.raw_actual) == 0 and np.ptp(values) > 0:
        figures += "; the range has collapsed, and every value is the same"
    if values.min() <= -_LEAST_MASK and any("softmax" in other_layer.operator for other_layer in exported.layers):
        cause = "a mask's huge value takes up its whole range"
    elif clipped > distance.relative_error * np.linalg.norm(values) / 2:
        given = "the example inputs were the only calibration data" if exported.calibrated_on_example else ""
        cause = "; ".join(
            filter(None, ("its values are clipped, so the calibration data does not reach as far", given))
        )
    elif _has_wrong_part(distance, least_db) or np.median(np.abs(values)) < grid.scale:
        cause = "one scale cannot serve values of such different sizes, as separate tensors could"
    return BadLayer(layer.node, layer.operator, layer.module, figures, cause)
