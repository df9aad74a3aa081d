"""What to do about an operator on the CPU, or about the first layer that is lowered or compiled wrongly."""

import re

from toolchain.backends.table import BACKENDS
from toolchain.spec.params import Build
from toolchain.spec.stage_reports import Fallback, Grid, Layer

# Each is a pattern for "operator: reason", and a fix. The partitioner gives its reason only as a sentence.
# The first that matches applies.
_FIXES = (
    (r"pool.*: .*stride", "a U55 or U65 pools with strides up to 3; pool twice with smaller strides, or use a U85"),
    (r"pool.*: .*(batch|N ?[=>!])", "a U55 or U65 pools one image at a time; fold the batch into the channels"),
    (r"pool.*: .*kernel", "the window is too large for a U55 or U65; pool twice with smaller windows, or use a U85"),
    (
        r"conv.*: .*([Tt]ranspose|stride of \(1,1\) or \(2,2\))",
        "a U55 or U65 upsamples by 2 at most; use nearest upsampling and a convolution, or a U85",
    ),
    (r"conv.*: .*[Ss]tride", "a U55 or U65 convolves with strides up to 3; use two layers, or a U85"),
    (r"upsample_bilinear", 'use mode="nearest" with a factor of 2, 4 or 8 on a U55 or U65, or use a U85'),
    (r"transformer_encoder", "`rewrites = true` in the target takes it apart"),
    (r"int64", "use int32 tensors; TOSA has no int64"),
    (r"float64", "use float32"),
    (
        r"(where|logical_|bitwise_|\.(eq|ne|lt|le|gt|ge)\.).*U55",
        "a U55 or U65 has no comparisons or masks; add a constant mask instead, or use a U85",
    ),
    (r"not marked as quantized|had fp dtype", "the quantizer does not know it, and left it in float"),
    (r"U55", "a U85 supports more operators"),
    (r"Not included in", "Arm's backend has no such operator; compute it before or after the model"),
)


def fix_for(fallback: Fallback) -> str | None:
    text = f"{fallback.operator}: {fallback.reason or ''}"
    return next((fix for pattern, fix in _FIXES if re.search(pattern, text)), None)


def remedy_for(layer: Layer, grid: Grid | None, build: Build, *, compiled: bool) -> str:
    avoid = f'leave "{layer.module}" in float' if layer.module and build.quantize else "write it another way"
    if compiled and not build.choice.are_on and build.lower.dialect.npu:
        return f"Vela compiles it wrongly; `rewrites = true` works around the faults that we know, or else {avoid}"
    if compiled:
        return BACKENDS[build.lower.dialect.backend].compiler_remedy.format(avoid=avoid)
    if not build.choice.are_on:
        return f"ExecuTorch lowers it wrongly; `rewrites = true` cures the faults that we know, or else {avoid}"
    wider = "try 16a8w, or " if grid and grid.is_8_bit else ""
    return f"ExecuTorch lowers it wrongly or too coarsely; {wider}{avoid}"
