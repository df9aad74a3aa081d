"""A .tflite network as ordinary channels-first PyTorch with the same weights, and data for both."""

import functools
import importlib
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ethosu.vela.tflite.ActivationFunctionType import ActivationFunctionType
from ethosu.vela.tflite.BuiltinOperator import BuiltinOperator
from ethosu.vela.tflite.Model import Model
from ethosu.vela.tflite.Padding import Padding
from torch import fx, nn
from torch.nn import functional

CALIBRATION_SAMPLES, HELD_OUT_SAMPLES = 128, 48
_KINDS = {number: name for name, number in vars(BuiltinOperator).items()}
_OPTIONS = {
    "CONV_2D": "Conv2D",
    "DEPTHWISE_CONV_2D": "DepthwiseConv2D",
    "FULLY_CONNECTED": "FullyConnected",
    "ADD": "Add",
}


class Twin:
    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._model = Model.GetRootAsModel((folder / "model.tflite").read_bytes(), 0)
        self._graph = self._model.Subgraphs(0)
        self.input_grid, self.output_grid = self._grid(self._graph.Inputs(0)), self._grid(self._graph.Outputs(0))

    def network(self) -> nn.Module:
        root, graph = nn.Module(), fx.Graph()
        nodes = {self._graph.Inputs(0): graph.placeholder("x")}
        for number, operator in enumerate(map(self._graph.Operators, range(self._graph.OperatorsLength()))):
            code = self._model.OperatorCodes(operator.OpcodeIndex())
            kind, result = _KINDS[max(code.BuiltinCode(), code.DeprecatedBuiltinCode())], nodes[operator.Inputs(0)]
            if kind == "ADD":
                result = graph.call_function(torch.add, (result, nodes[operator.Inputs(1)]))
            root.add_module(name := f"{kind.lower()}_{number}", nn.Sequential(*self._layers(kind, operator)))
            nodes[operator.Outputs(0)] = graph.call_module(name, (result,))
        graph.output(nodes[self._graph.Outputs(0)])
        return fx.GraphModule(root, graph).eval()

    @functools.cached_property
    def levels(self) -> np.ndarray:
        """Inputs for the .tflite: crops of two photographs, or else mixtures of the stored ones."""
        stored, chance = np.load(self._folder / "inputs.npy"), np.random.default_rng(0)
        draw = _crop if stored.shape[-1] == 3 else _mixture
        return np.stack([draw(stored, chance) for _ in range(CALIBRATION_SAMPLES + HELD_OUT_SAMPLES)]).astype(np.int8)

    def samples(self, part: slice) -> list[torch.Tensor]:
        scale, zero_point = self.input_grid
        values = (torch.from_numpy(self.levels[part]).float() - zero_point) * scale
        return [(sample.movedim(-1, 1) if sample.dim() == 4 else sample).contiguous() for sample in values]

    def _layers(self, kind: str, operator: Any) -> list[nn.Module]:
        if kind not in _OPTIONS:
            return [
                {"AVERAGE_POOL_2D": nn.AdaptiveAvgPool2d(1), "RESHAPE": nn.Flatten(), "SOFTMAX": nn.Softmax(1)}[kind]
            ]
        name = f"{_OPTIONS[kind]}Options"
        options = getattr(importlib.import_module(f"ethosu.vela.tflite.{name}"), name)()
        options.Init(operator.BuiltinOptions().Bytes, operator.BuiltinOptions().Pos)
        layers = [] if kind == "ADD" else self._weighted(kind, operator, options)
        activations = {ActivationFunctionType.NONE: [], ActivationFunctionType.RELU: [nn.ReLU()]}
        return layers + activations[options.FusedActivationFunction()]

    def _weighted(self, kind: str, operator: Any, options: Any) -> list[nn.Module]:
        weight, before = self._real(operator.Inputs(1), np.int8), []
        if kind == "FULLY_CONNECTED":
            layer: Any = nn.Linear(weight.shape[1], len(weight))
        else:
            weight = weight.permute(0, 3, 1, 2) if kind == "CONV_2D" else weight.permute(3, 0, 1, 2)
            _, *sizes, channels = map(int, self._graph.Tensors(operator.Inputs(0)).ShapeAsNumpy())
            stride, is_same = (options.StrideH(), options.StrideW()), options.Padding() == Padding.SAME
            axes = zip(sizes, stride, weight.shape[2:], strict=True)
            totals = [max(0, (-(-size // step) - 1) * step + taps - size) * is_same for size, step, taps in axes]
            if any(total % 2 for total in totals):
                before = [nn.ZeroPad2d(tuple(side for total in totals[::-1] for side in (total // 2, -(-total // 2))))]
            padding = 0 if before else (totals[0] // 2, totals[1] // 2)
            layer = nn.Conv2d(channels, len(weight), weight.shape[2:], stride, padding, 1, channels // weight.shape[1])
        has_bias = operator.InputsLength() > 2 and operator.Inputs(2) >= 0
        layer.weight = nn.Parameter(weight.contiguous())
        layer.bias = nn.Parameter(self._real(operator.Inputs(2), np.int32)) if has_bias else None
        return [*before, layer]

    def _real(self, index: int, dtype: Any) -> torch.Tensor:
        tensor = self._graph.Tensors(index)
        levels = self._model.Buffers(tensor.Buffer()).DataAsNumpy().view(dtype).reshape(tensor.ShapeAsNumpy())
        axis = min(tensor.Quantization().QuantizedDimension(), levels.ndim - 1)
        scales = tensor.Quantization().ScaleAsNumpy().reshape(-1, *[1] * (levels.ndim - 1 - axis))
        return torch.tensor(levels * scales, dtype=torch.float32)

    def _grid(self, index: int) -> tuple[float, int]:
        grid = self._graph.Tensors(index).Quantization()
        return grid.Scale(0), grid.ZeroPoint(0)


def _crop(stored: np.ndarray, chance: np.random.Generator) -> np.ndarray:
    image, side = _photographs()[chance.integers(2)], int(chance.integers(120, 400))
    top, left = (chance.integers(length - side) for length in image.shape[2:])
    small = functional.interpolate(image[..., top : top + side, left : left + side], stored.shape[2:4], mode="area")
    return np.asarray(small.movedim(1, -1).round().numpy() - 128)


@functools.cache
def _photographs() -> list[torch.Tensor]:
    from sklearn.datasets import load_sample_images

    return [torch.tensor(image).movedim(-1, 0)[None].float() for image in load_sample_images().images]


def _mixture(stored: np.ndarray, chance: np.random.Generator) -> np.ndarray:
    (one, other), share = chance.choice(stored, 2, replace=False), chance.random()
    return np.asarray((share * one + (1 - share) * np.roll(other, chance.integers(other.shape[1]), 1)).round())
