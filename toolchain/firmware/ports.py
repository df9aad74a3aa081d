"""A program's inputs and outputs as firmware meets them, read from the .pte itself."""

import re
import struct
from typing import Any

import torch
from executorch.exir import schema
from msgspec.structs import replace

from toolchain.fx.quantized_io import quantize_inputs, quantize_value
from toolchain.program import Method, Program
from toolchain.program.board_kernels import kernel_name
from toolchain.program.values import as_laid_out, raw_bytes
from toolchain.spec.bundle import Port
from toolchain.spec.errors import UserError
from toolchain.spec.stage_reports import Ports

_QUANTIZE, _DEQUANTIZE = "quantize_per_tensor", "dequantize_per_tensor"
_CHANNELS_LAST = ((0, 2, 3, 1), (0, 2, 3, 4, 1))
_DTYPES = ("bool", "uint8", "int8", "int16", "int32", "int64", "float16", "bfloat16", "float32", "float64")


def inputs(program: Program, example: list[Any], integers: Ports) -> list[Port]:
    """Those of all the methods, one after another."""
    places = [(method, at, index) for method in program.methods for at, index in enumerate(method.inputs)]
    values, ports = next(quantize_inputs([example], integers)), []
    for position, ((method, at, index), value) in enumerate(zip(places, values, strict=True)):
        port = _port(method, at, index, value)
        if grid := integers.inputs.get(position):
            port = replace(port, quantized=True, scale=grid.scale, zero_point=grid.zero_point)
        ports.append(_with_grid(port, method, _QUANTIZE, 0, index))
    return ports


def outputs(program: Program, executed: list[Any], integers: Ports) -> list[Port]:
    """`executed` is what the runner gave: dequantized, and without the outputs that are None."""
    remaining, ports = iter(executed), []
    places = (
        (method, own) for method in program.methods for own in method.user_outputs(list(enumerate(method.outputs)))
    )
    for position, (method, (at, index)) in enumerate(places):
        described = method.values[index]
        array = None if isinstance(described, schema.Null) else next(remaining)
        value = torch.from_numpy(array) if isinstance(described, schema.Tensor) else None
        if value is not None and (grid := integers.outputs.get(position)):
            port = _port(method, at, index, quantize_value(value, grid))
            ports.append(replace(port, quantized=True, scale=grid.scale, zero_point=grid.zero_point))
        else:
            ports.append(_with_grid(_port(method, at, index, value), method, _DEQUANTIZE, -1, index))
    return ports


def named(ports: list[Port], names: tuple[str, ...]) -> list[Port]:
    macros = ["_".join(re.findall(r"[A-Za-z0-9]+", name)).upper() for name in names]
    known = iter(zip(names, macros, strict=True))
    pairs = (next(known, ("", "")) if port.kind != "none" else ("", "") for port in ports)
    return [
        replace(port, name=name, macro=macro if macros.count(macro) == 1 else "")
        for port, (name, macro) in zip(ports, pairs, strict=True)
    ]


def with_tolerance(port: Port, float_tolerance: float, computes_on_cpu: bool) -> Port:
    """An NPU is exact. A CPU kernel on the board may round otherwise than the host's, which can move a step."""
    if port.scale:
        steps = float(computes_on_cpu)
        return replace(port, atol=steps if port.quantized else (steps + 0.25) * port.scale)
    return replace(port, atol=float_tolerance, rtol=float_tolerance) if "float" in port.dtype else port


def _port(method: Method, at: int, index: int, value: Any) -> Port:
    match described := method.values[index]:
        case schema.Tensor():
            tensor, order = as_laid_out(value, described), tuple(described.dim_order)
            dtype = str(tensor.dtype).removeprefix("torch.")
            if dtype not in _DTYPES:
                raise UserError(f"a bundle cannot describe an input or output of the type {dtype}")
            unusual_layout = "channels_last" if order in _CHANNELS_LAST else "permuted"
            return Port(
                index=at,
                kind="tensor",
                dtype=dtype,
                shape=tuple(described.sizes),
                dim_order=order,
                layout="contiguous" if list(order) == sorted(order) else unusual_layout,
                golden=raw_bytes(tensor),
            )
        case schema.Bool(constant):
            return Port(index=at, kind="scalar", dtype="bool", golden=bytes([constant]))
        case schema.Int(constant):
            return Port(index=at, kind="scalar", dtype="int64", golden=struct.pack("<q", constant))
        case schema.Double():
            return Port(index=at, kind="scalar", dtype="float64", golden=struct.pack("<d", float(described.double_val)))
    return Port(index=at, kind="none", dtype="uint8")


def _with_grid(port: Port, method: Method, kernel: str, side: int, index: int) -> Port:
    """A float tensor gets the scale at which the program converts it, if there is just one."""
    calls = method.instructions
    grids = {
        (float(method.values[call.args[1]].double_val), method.values[call.args[2]].int_val)
        for call in calls
        if isinstance(call, schema.KernelCall)
        and kernel_name(method.operators[call.op_index]).endswith(f"::{kernel}.out")
        and call.args[side] == method.inner(index)
    }
    if port.quantized or len(grids) != 1:
        return port
    ((scale, zero_point),) = grids
    return replace(port, scale=scale, zero_point=zero_point)
