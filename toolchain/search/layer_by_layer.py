"""Holds each layer of the lowered program against the model's, on the same inputs.

Two right programs may round a value apart, and with depth such steps add up. So the model is run once more, and where
the program has a tensor that is a layer's result, the model goes on with that one. What is left is one layer's error.
Tensors are paired by their values, since lowering renames, merges and transposes them. A false pair hides no fault,
since it replaces a value only by one that is as good.
"""

import itertools
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Interpreter, Node

from toolchain.checks.arrays import as_array, as_arrays
from toolchain.checks.distance import Distance
from toolchain.checks.steps import LOWERING_DB
from toolchain.data.samples import copied
from toolchain.fx import graphs
from toolchain.fx.editing import quantized
from toolchain.internals.fx import written_arguments
from toolchain.internals.trees import tree_leaves
from toolchain.runners.tosa_reference.run import Inside
from toolchain.spec.stage_reports import Grid

_QUANTIZE = quantized.quantize_per_tensor.default
_KINDS_OF_TENSOR_TRIED, _PLACES_TRIED, _MOST_AXES = 3, 128, 5


class LayerByLayer(Interpreter):
    def __init__(self, module: GraphModule, inside: Inside, float_tolerance: float) -> None:
        super().__init__(module)
        self._tolerance = float_tolerance
        self._is_quantized = bool(module.graph.find_nodes(op="call_function", target=_QUANTIZE))
        self._tensors: dict[tuple[int, bool], dict[tuple[float, float], list[np.ndarray]]] = defaultdict(dict)
        for array in (array for _, named in inside for array in named.values() if array.size):
            self._tensors[_kind(array)].setdefault(_moments(array), []).append(array)
        self._varying = set(module.graph.find_nodes(op="placeholder"))
        self._paired: set[Node] = set()
        self._unpaired: dict[Node, Distance | None] = {}
        """For each result that the program lacks, how far its nearest tensor is off."""

    def wrong_outputs(self, inputs: tuple[Any, ...], found: list[np.ndarray]) -> list[Node]:
        """Runs the model. `found` are the program's outputs for the same inputs."""
        with torch.no_grad():
            wanted = as_arrays(tree_leaves(self.run(*copied(inputs))))
        nodes = [node for node in tree_leaves(self.graph.output_node().args[0]) if node is not None]
        outputs = zip(nodes, wanted, found, strict=True)
        distances = {node: Distance.between(own, theirs, graphs.grid_of(node)) for node, own, theirs in outputs}
        return [node for node, distance in distances.items() if not self._is_near(distance)]

    def first_bad(self, wrong: list[Node], in_program: set[str]) -> tuple[str, Distance | None] | None:
        """The layer at which the way to the wrong outputs starts to differ. Lowering may have merged others away."""
        on_the_way = [node for node in sorted(self._since_a_pair(wrong)) if node in self._unpaired]
        kept = (node for node in on_the_way if in_program & set(map(graphs.origin, self._since_a_pair([node]))))
        for node in itertools.chain(kept, on_the_way):
            if layer := graphs.origin(graphs.producer(node)):
                return layer, self._unpaired[node]
        return None

    def run_node(self, node: Node) -> Any:
        value = super().run_node(node)
        if node.op != "call_function" or self._varying.isdisjoint(node.all_input_nodes):
            return value
        self._varying.add(node)
        if not torch.is_tensor(value) or not value.numel() or (self._is_quantized and value.is_floating_point()):
            return value
        own = as_array(value)
        nearest = self._nearest(own)
        distance = None if nearest is None else _distance(node, own, nearest)
        if distance is None or not self._is_near(distance):
            self._unpaired[node] = distance
            return value
        self._paired.add(node)
        theirs = torch.from_numpy(np.array(nearest)).to(value.dtype)
        return value.copy_(theirs) if written_arguments(node) else torch.empty_like(value).copy_(theirs)

    def _is_near(self, distance: Distance) -> bool:
        """A layer gets what the `lowering` check allows a model of that one layer."""
        if not distance.is_float:
            return not distance.outliers()
        if self._is_quantized and distance.snr_db >= LOWERING_DB:
            return True
        return not (
            distance.outliers(steps=1) if distance.grid else distance.outliers(self._tolerance, self._tolerance)
        )

    def _nearest(self, values: np.ndarray) -> np.ndarray | None:
        """Of the program's tensors, in any order of their axes, the one that is most like the values."""
        by_moments, (mean, deviation) = self._tensors[_kind(values)], _moments(values)
        alike = sorted(by_moments, key=lambda moments: abs(moments[0] - mean) + abs(moments[1] - deviation))
        flat = np.nan_to_num(values.ravel().astype(np.float64))
        # Most values of a sparse tensor fit any order, so the most unusual ones are looked at too.
        count = min(_PLACES_TRIED, flat.size)
        unusual = np.argpartition(-np.abs(flat - mean), count - 1)[:count]
        places = np.concatenate([unusual, np.random.default_rng(0).integers(flat.size, size=count)])
        tensors = (tensor for moments in alike[:_KINDS_OF_TENSOR_TRIED] for tensor in by_moments[moments])
        views = (view for tensor in tensors for view in _orders(tensor, values.squeeze().shape))
        best = min(
            views, key=lambda view: np.square(np.nan_to_num(view.flat[places]) - flat[places]).sum(), default=None
        )
        return None if best is None else best.reshape(values.shape)

    def _since_a_pair(self, ends: list[Node]) -> set[Node]:
        return graphs.ancestors(ends, lambda node: node not in self._paired and node in self._varying)


def _orders(tensor: np.ndarray, shape: tuple[int, ...]) -> Iterator[np.ndarray]:
    """Either side may have merged axes that the other has apart, so those of each are put in every order."""
    tensor = tensor.squeeze()
    yield from map(tensor.transpose, itertools.permutations(range(tensor.ndim)) if tensor.ndim <= _MOST_AXES else ())
    for order in itertools.permutations(range(len(shape))) if len(shape) <= _MOST_AXES else [range(len(shape))]:
        yield tensor.reshape([shape[axis] for axis in order]).transpose(np.argsort(order))


def _distance(node: Node, own: np.ndarray, theirs: np.ndarray) -> Distance:
    if node.target != _QUANTIZE:
        return Distance.between(own, theirs, None)
    grid = Grid(*node.args[1:5])
    wanted, found = ((levels.astype(np.float32) - grid.zero_point) * grid.scale for levels in (own, theirs))
    return Distance.between(wanted, found, grid)


def _kind(array: np.ndarray) -> tuple[int, bool]:
    return array.size, array.dtype.kind == "f"


def _moments(array: np.ndarray) -> tuple[float, float]:
    """No order of the axes changes the mean or the deviation."""
    values = np.nan_to_num(array.astype(np.float64), posinf=0, neginf=0)
    return round(float(values.mean()), 6), round(float(values.std()), 6)
