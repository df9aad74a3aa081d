"""ExecuTorch's flow in one unpatched process, as its documentation gives it: python one_shot.py MODELS OUT."""

import gc
import runpy
import sys
from pathlib import Path

import torch
from executorch.backends.arm import quantizer as arm
from executorch.backends.arm.ethosu import EthosUCompileSpec, EthosUPartitioner
from executorch.backends.arm.tosa.compile_spec import TosaCompileSpec
from executorch.backends.arm.tosa.partitioner import TOSAPartitioner
from executorch.backends.arm.vgf import VgfCompileSpec, VgfPartitioner
from executorch.exir import EdgeCompileConfig, to_edge_transform_and_lower
from torchao.quantization.pt2e.quantize_pt2e import convert_pt2e, prepare_pt2e

INT8, A16W8 = arm.get_symmetric_quantization_config(), arm.get_symmetric_a16w8_quantization_config()
FLOWS = {
    "tosa-fp": (TosaCompileSpec, "TOSA-1.0+FP+bf16", TOSAPartitioner, None, None),
    "tosa-int": (TosaCompileSpec, "TOSA-1.0+INT", TOSAPartitioner, arm.TOSAQuantizer, INT8),
    "u55": (EthosUCompileSpec, "ethos-u55-128", EthosUPartitioner, arm.EthosUQuantizer, INT8),
    "u65": (EthosUCompileSpec, "ethos-u65-256", EthosUPartitioner, arm.EthosUQuantizer, INT8),
    "u85-a16w8": (EthosUCompileSpec, "ethos-u85-128", EthosUPartitioner, arm.EthosUQuantizer, A16W8),
    "u85": (EthosUCompileSpec, "ethos-u85-128", EthosUPartitioner, arm.EthosUQuantizer, INT8),
    "vgf-fp": (VgfCompileSpec, "TOSA-1.0+FP+bf16", VgfPartitioner, None, None),
    "vgf-int": (VgfCompileSpec, "TOSA-1.0+INT", VgfPartitioner, arm.VgfQuantizer, INT8),
}


def build(module, inputs, make_spec, setting, make_partitioner, make_quantizer, config):
    spec = make_spec(setting)
    program = torch.export.export(module, inputs, strict=True)
    if make_quantizer:
        quantizer = make_quantizer(spec)
        quantizer.set_global(config)
        prepared = prepare_pt2e(program.module(check_guards=False), quantizer)
        prepared(*inputs)
        program = torch.export.export(convert_pt2e(prepared), inputs, strict=True)
    partitioner = make_partitioner(spec)
    checks_off = EdgeCompileConfig(_check_ir_validity=False)
    return (
        to_edge_transform_and_lower(program, partitioner=[partitioner], compile_config=checks_off)
        .to_executorch()
        .buffer
    )


gc.freeze()  # Scanning the libraries again and again would take a third of the time.
torch.set_num_threads(1)  # As in our workers: a sum on several threads may round differently.
for path in Path(sys.argv[1]).glob("*.py"):
    model = runpy.run_path(str(path))
    for target in model["COMPARED_ON"]:
        program = build(model["ModelUnderTest"], model["ModelInputs"], *FLOWS[target])
        Path(sys.argv[2], f"{path.stem}.{target}.pte").write_bytes(program)
