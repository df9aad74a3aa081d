"""The traced causes of the faults that the suite shows."""

import re
from typing import Any

# Each is a pattern for "test: message", and its cause. The first that matches applies.
_CAUSES = (
    (
        r"test_rsub.*big_small.*relative error",
        "Values near 1e31 quantize to all zeros. pytest passes only because its float32 norm overflows to NaN.",
    ),
    (
        r"strict xfail \(CPU op missing",
        "Passes here, but is a strict xfail for a CPU kernel that Arm's test runner lacks and torch has.",
    ),
    (r"strict xfail", "ExecuTorch 1.6.0 handles it, so the strict xfail of 1.5.1 is out of date."),
    (r"a8w4.*TOSA operator CONST", "ExecuTorch 1.6.0 shares equal constants, so the count of 1.5.1 is out of date."),
    (
        r"Unsupported control flow operator: while_loop",
        "ExecuTorch cannot write a `.pte` with a `while_loop` on the CPU. The test stops before it tries.",
    ),
    (r"range of \[-?nan", "Calibration meets NaN, from an input outside the operator's domain."),
    (r"Argmax is not supported", "The quantizer refuses `min` and `max` with indices."),
    (r"Numerical failure in TFA|quantization of remainder", "A stepped function loses too much in eight bits."),
    (r"aten\.mv", "A product with a vector is not delegated."),
    (r"MaxPool1D", "`max_pool1d` is not quantized. Our rewrites repair it."),
    (r"MLETORCH-1744", "A strided slice of booleans leaves the U55."),
    (r"Input spec name", "An in-place operator on a scalar breaks ExecuTorch's graph signature."),
    (r"aten::sub\(\) Expected", "torch itself rejects the call."),
    (r"Unsupported dtype torch.int8 for ADD", "An int8 addition is delegated under the FP profile, which has none."),
    (r"conv_transpose2d.*size of tensor", "Per-channel quantization of a transposed convolution takes the wrong axis."),
    (r"has no attribute 'exir_op'", "The test itself is broken."),
)


def cause_of(result: dict[str, Any]) -> str:
    text = f"{result['test']}: {result['message']}"
    untraced = f"Untraced: {result['message'][:120]}".replace("|", "/")
    return next((cause for pattern, cause in _CAUSES if re.search(pattern, text)), untraced)
