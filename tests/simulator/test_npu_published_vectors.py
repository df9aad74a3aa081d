"""Networks from TensorFlow Lite give the outputs that others published, or that its reference kernels computed."""

import sys
from pathlib import Path

import numpy as np
import pytest
from npu_vela import SYSTEMS
from support.space import call

from toolchain.ethosu import Simulator, find_hazards, simulate
from toolchain.tflite.file import TfliteFile

VECTORS = Path(__file__).resolve().parents[3] / "shared" / "ethos-u-vectors"
pytestmark = pytest.mark.skipif(not VECTORS.is_dir(), reason="../shared/ethos-u-vectors is not beside the checkout")


def as_payload(tflite):
    (operator,) = TfliteFile(tflite).operators
    return operator.payload()


@pytest.mark.parametrize(
    ("name", "npu"),
    [("u55_128", "u55-128"), ("u55_256", "u55-256"), ("u85_256", "u85-256"), ("tflm-person-detect", "u55-256")],
)
def test_what_others_compiled_gives_the_published_output(name, npu):
    payload = as_payload((VECTORS / name / "model.tflite").read_bytes())
    simulation = simulate(payload, [(VECTORS / name / "input.bin").read_bytes()])
    assert simulation.accelerator == f"ethos-{npu}"
    assert simulation.outputs == [(VECTORS / name / "output.bin").read_bytes()]
    assert not find_hazards(payload)


@pytest.mark.parametrize("npu", ["u55-128", "u65-256", "u85-256"])
@pytest.mark.parametrize(
    "name",
    [
        "ad01_int8",
        "kws_ref_model",
        "pretrainedResnet_large_int8",
        "pretrainedResnet_quant",
        "str_ww_ref_model",
        "vww_96_int8",
    ],
)
def test_mlperf_tiny_gives_the_outputs_of_tflites_reference_kernels(name, npu, tmp_path):
    folder = VECTORS / "mlperf-tiny" / name
    options = [f"--accelerator-config=ethos-{npu}", f"--system-config={SYSTEMS[npu[:3]]}", "--memory-mode=Shared_Sram"]
    options += ["--config=Arm/vela.ini", f"--output-dir={tmp_path}"]
    call(sys.executable, "-m", "ethosu.vela", *options, folder / "model.tflite")
    payload = as_payload((tmp_path / "model_vela.tflite").read_bytes())
    assert not find_hazards(payload)
    simulator = Simulator(payload)
    found = [simulator.run([sample.tobytes()]).outputs[0] for sample in np.load(folder / "inputs.npy")]
    assert found == [output.tobytes() for output in np.load(folder / "outputs.npy")]
