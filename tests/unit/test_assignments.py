"""Writes to parts of tensors must still arrive when a copy stands behind every operator, as in a quantized graph."""

import random

import pytest
import torch
from support.rules import apply
from torch import nn

from toolchain.fx import graphs
from toolchain.fx.rewrites.assignments import assignment_as_concatenation, read_before_assignment


class Written(nn.Module):
    def __init__(self, lines):
        super().__init__()
        self.register_buffer("state", torch.randn(2, 6, 7))
        names = {"torch": torch}
        exec(f"def run(x, state):\n    y = x * 2\n    z = 0\n    {lines}\n    return y + z + state", names)
        self.run = names["run"]

    def forward(self, x):
        return self.run(x, self.state)


class Copying(torch.fx.Interpreter):
    def call_function(self, target, args, kwargs):
        result = super().call_function(target, args, kwargs)
        return result.clone() if torch.is_tensor(result) else result


def assert_arrives(lines):
    model, x = Written(lines), torch.randn(2, 6, 7)
    start = model.state.clone()
    module = graphs.runnable(torch.export.export(model, (x,), strict=False))
    assert apply((assignment_as_concatenation, read_before_assignment), module), lines
    assert not [name for name in graphs.operators(module) if "scatter" in name or "index" in name]
    outputs = []
    for owner, run in ((model, model), (module, Copying(module).run)):
        owner.state.copy_(start)
        outputs.append([run(x + call) for call in range(2)])
    torch.testing.assert_close(*outputs, msg=lines)


@pytest.mark.parametrize(
    "lines",
    [
        "y[..., 0] = 0",
        "y[:, 1:3] = x[:, :2].sigmoid()",
        "y[..., 1::3] = 2 * y[..., 1::3] + 1",
        "y[..., ::3] = x[..., :1]",
        "y[0, 2:, -1] += 3",
        "y[:, :2].sigmoid_()",
        "y[1].zero_()",
        "y[:, 0::3] = y[:, 0::3] + 1; y[:, 1::3] = y[:, 0::3] * y[:, 1::3]; y[:, 2::3] = y[:, 2::3].sigmoid()",
        "y = torch.cat([x[:, :2], x[:, 2:] + 1], 1); y[:, 1:3] = 0",
        "y[:, 5].fill_(4)",
        "y.narrow(1, 2, 3).mul_(x[:, :3]).add_(1)",
        "y.view(2, -1)[:, 5:20] = -1",
        "y.transpose(1, 2)[:, 3] = 1",
        "y.permute(2, 0, 1)[1:3, 0] = x[0, :2, :6]",
        "y.chunk(2, 1)[1].neg_()",
        "y.unbind(0)[0].relu_()",
        "z = y[:, :1]; y[:, 0] = 7",
        "z = y[:, :1]; y.add_(1)",
        "z = x + 1; y[:] = z; y[0] = 0",
        "y[0] = torch.arange(7)",
        "y = torch.zeros(2, 6, 7); y[:, 2:4] = x[:, :2]",
        "state[:, :-1] = state[:, 1:].clone(); state[:, -1] = x[:, 0]",
        "state.copy_(y); state[0] = 1",
        "state[0] = x[1]; state.mul_(0.5)",
    ],
)
def test_a_write_arrives(lines):
    assert_arrives(lines)


def test_random_writes_arrive():
    draw = random.Random(0)

    def index(size):
        start = draw.randrange(size)
        return draw.choice([":", f"{start}", f"{start}:", f"{start}::{draw.randint(2, 4)}", f":{start + 1}:2"])

    def write():
        part = f"[{index(2)}, {index(6)}, {draw.randrange(6)}::{draw.randint(1, 5)}]"
        return draw.choice(["y", "state"]) + part + draw.choice([" = 3", f" = x{part}", f" *= x{part}", ".tanh_()"])

    for _ in range(15):
        assert_arrives("; ".join(write() for _ in range(3)))


@pytest.mark.parametrize(
    "lines",
    ["y = y.flatten(1).relu_().view(2, 6, 7)", "y += x", "state.copy_(y)", "y.transpose(1, 2).reshape(-1).zero_()"],
)
def test_a_write_that_needs_no_shared_memory_is_left_alone(lines):
    module = graphs.runnable(torch.export.export(Written(lines), (torch.randn(2, 6, 7),), strict=False))
    assert apply((assignment_as_concatenation, read_before_assignment), module) == ()
