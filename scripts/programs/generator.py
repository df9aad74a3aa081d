"""Draws a program from a seed, as the source of a module. Each line is run as it is drawn, which gives the shapes."""

import math
import random
from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.nn import functional

_ACTIVATIONS = (
    *("F.relu({})", "F.relu({})", "F.relu6({})", "{}.sigmoid()", "{}.tanh()", "F.hardswish({})", "F.hardsigmoid({})"),
    *("F.leaky_relu({}, 0.1)", "F.gelu({})", "F.silu({})", "{}.abs()", "{}.clamp(-0.5, 1.0)"),
)
_MOST_ELEMENTS = 6000


class Program:
    def __init__(self, seed: int) -> None:
        self._random = chance = random.Random(seed)
        rank, batch = chance.choice((2, 3, 3, 4, 4, 4)), chance.choice((1, 1, 1, 2, 3))
        self.input_shape = (batch, *(chance.randint(3, 40 if rank == 2 else 12) for _ in range(rank - 1)))
        self.precision = chance.choice(("int8", "int8", "16a8w"))
        self._modules: list[str] = []
        self._lines: list[str] = []
        self._values: dict[str, torch.Tensor] = {"x0": torch.zeros(self.input_shape)}
        self._scope: dict[str, Any] = {"torch": torch, "nn": nn, "F": functional, "self": nn.Module()}
        length = chance.randint(3, 5)
        while len(self._lines) < length:
            self._try(chance.choice(_LAYERS))
        *earlier, last = self._values
        self._outputs = [last, *([chance.choice(earlier[1:])] if chance.random() < 0.15 else [])]

    def source(self, name: str) -> str:
        modules = [f"self.m{number} = {module}" for number, module in enumerate(self._modules)]
        start, forward = ["super().__init__()", *modules], [*self._lines, f"return {', '.join(self._outputs)}"]
        indent = "\n        "
        return (
            f"class {name}(nn.Module):\n    def __init__(self):{indent}{indent.join(start)}\n\n"
            f"    def forward(self, x0):{indent}{indent.join(forward)}\n"
        )

    def _try(self, layer: "Callable[[Program], str]") -> None:
        """A layer that does not fit the shape raises, and is drawn again."""
        self._x, kept = list(self._values)[-1], len(self._modules)
        self._shape = tuple(self._values[self._x].shape)
        try:
            expression = layer(self)
            value = eval(expression, self._scope | self._values)
        except (RuntimeError, ValueError, IndexError, KeyError):
            value = None
        if value is None or not 1 < value.numel() <= _MOST_ELEMENTS or not 2 <= value.dim() <= 4:
            del self._modules[kept:]
            return
        self._lines.append(f"x{len(self._values)} = {expression}")
        self._values[f"x{len(self._values)}"] = value.detach()

    def _module(self, text: str, argument: str | None = None) -> str:
        setattr(self._scope["self"], name := f"m{len(self._modules)}", eval(text, self._scope).eval())
        self._modules.append(text)
        return f"self.{name}({argument or self._x})"

    def _pick(self, *choices: Any) -> Any:
        return self._random.choice(choices)

    def _axis(self) -> int:
        return self._random.choice([axis for axis, size in enumerate(self._shape) if size > 1])

    def _part(self, axis: int, text: str) -> str:
        return f"{self._x}[{':, ' * axis}{text}]"

    def _dimensions(self) -> str:
        return {3: "1d", 4: "2d"}[len(self._shape)]

    def _branch(self) -> str:
        """Another value of the same shape: an earlier one, or one that is made from the last."""
        same = [name for name, value in self._values.items() if value.shape == self._shape and name != self._x]
        if same and self._random.random() < 0.6:
            return str(self._pick(*same))
        if len(self._shape) > 2 and self._random.random() < 0.5:
            return self._module(f"nn.Conv{self._dimensions()}({self._shape[1]}, {self._shape[1]}, 3, padding=1)")
        return self.activation()

    def convolution(self) -> str:
        channels, kernel, stride = self._shape[1], self._pick(1, 1, 2, 3, 3, 4, 5), self._pick(1, 1, 1, 2, 3)
        groups = self._pick(1, 1, 1, channels)
        padding = self._pick(0, kernel // 2, '"same"' if stride == 1 else 0)
        outputs = channels if groups > 1 else self._random.randint(2, 20)
        options = f"{stride}, {padding}, {self._pick(1, 1, 1, 2)}, {groups}, {self._pick(True, True, False)}"
        layer = f"nn.Conv{self._dimensions()}({channels}, {outputs}, {kernel}, {options})"
        with_norm = f"nn.Sequential({layer}, nn.BatchNorm{self._dimensions()}({outputs}))"
        return self._module(self._pick(layer, layer, with_norm))

    def transposed_convolution(self) -> str:
        stride = self._pick(2, 2, 3)
        sizes = f"{self._random.randint(2, 6)}, {stride + self._pick(0, 1, 2)}, {stride}, {self._pick(0, 1)}"
        return self._module(f"nn.ConvTranspose{self._dimensions()}({self._shape[1]}, {sizes})")

    def linear(self) -> str:
        return self._module(f"nn.Linear({self._shape[-1]}, {self._random.randint(2, 24)})")

    def activation(self) -> str:
        return str(self._pick(*_ACTIVATIONS).format(self._x))

    def pool(self) -> str:
        kernel = self._pick(2, 2, 3, 4)
        sizes = f"{kernel}, {self._pick(1, 2, kernel)}, {self._pick(0, 0, kernel // 2)}"
        return f"F.{self._pick('max', 'avg')}_pool{self._dimensions()}({self._x}, {sizes})"

    def slice(self) -> str:
        start = self._random.randrange(self._shape[axis := self._axis()])
        return self._part(axis, self._pick(f"{start}:", f":{start}", f"{start}:-1", "::2", f"{start}"))

    def difference(self) -> str:
        return f"{self._part(axis := self._axis(), '1:')} - {self._part(axis, ':-1')}"

    def halves(self) -> str:
        half = self._shape[axis := self._axis()] // 2
        return f"{self._part(axis, f':{half}')} {self._pick(*'+-*')} {self._part(axis, f'-{half}:')}"

    def concatenation(self) -> str:
        parts = self._random.sample([self._x, self._branch()], 2)
        return f"torch.cat([{', '.join(parts)}], {self._random.randrange(len(self._shape))})"

    def arithmetic(self) -> str:
        if self._random.random() < 0.3:
            return f"{self._x} {self._pick(*'+-*/')} {self._pick(0.5, 2.0, 3)}"
        return str(self._pick("{} + {}", "{} + {}", "{} - {}", "{} * {}", "{}.maximum({})")).format(
            self._x, self._branch()
        )

    def negation(self) -> str:
        return f"-{self._x}"

    def reduction(self) -> str:
        return f"{self._x}.{self._pick('mean', 'sum', 'amax', 'amin')}({self._axis()}, {self._pick(True, False)})"

    def layout(self) -> str:
        axis, other = self._axis(), self._random.randrange(1, len(self._shape))
        merged = f"reshape({self._shape[0]}, {math.prod(self._shape[1:-1])}, {self._shape[-1]})"
        moves = (f"transpose({axis}, {other})", f"transpose(1, {other})", "flatten(1)", merged, f"unsqueeze({other})")
        return f"{self._x}.{self._pick(*moves, f'flip({axis})')}"

    def pad(self) -> str:
        return f"F.pad({self._x}, {tuple(self._pick(0, 1, 2) for _ in range(self._pick(2, 4)))})"

    def normalization(self) -> str:
        if self._shape[-1] < 4 or self._random.random() < 0.5:
            return f"{self._x}.softmax({self._axis()})"
        return self._module(f"nn.LayerNorm({self._shape[-1]})")

    def upsampling(self) -> str:
        return f"F.interpolate({self._x}, scale_factor=(2.0, 2.0))"

    def product(self) -> str:
        return f"{self._x} @ ({self._branch()}).transpose(-1, -2)"


_LAYERS: tuple[Callable[[Program], str], ...] = (
    *[Program.convolution, Program.activation] * 5,
    *[Program.slice, Program.concatenation, Program.arithmetic, Program.reduction, Program.layout] * 3,
    *[Program.linear, Program.pool, Program.difference, Program.negation] * 2,
    *(Program.halves, Program.pad, Program.normalization, Program.upsampling, Program.product),
    Program.transposed_convolution,
)
