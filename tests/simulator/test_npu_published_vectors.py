"""A network that others compiled, from TensorFlow Lite, gives the outputs that they published."""

from pathlib import Path

import pytest
from ethosu.vela.tflite.Model import Model
from npu_streams import pack_blocks

from toolchain.ethosu import simulate

VECTORS = Path(__file__).resolve().parents[3] / "shared" / "ethos-u-vectors"


def as_payload(tflite):
    """Repacks a model whose one operator takes commands, weights, scratch, fast scratch and the network's input."""
    model = Model.GetRootAsModel(tflite, 0)
    graph = model.Subgraphs(0)
    commands, weights, scratch, _, network_input = graph.Operators(0).InputsAsNumpy()
    metadata = {model.Metadata(i).Name(): model.Metadata(i).Buffer() for i in range(model.MetadataLength())}
    offsets = model.Buffers(metadata[b"OfflineMemoryAllocation"]).DataAsNumpy().view("<i4")[3:]

    def data(tensor):
        return model.Buffers(graph.Tensors(tensor).Buffer()).DataAsNumpy().tobytes()

    def place(tensor):
        return offsets[tensor], graph.Tensors(tensor).ShapeAsNumpy().prod()

    outputs = [place(graph.Operators(0).Outputs(0))]
    return pack_blocks(data(commands), data(weights), place(scratch)[1], [place(network_input)], outputs)


@pytest.mark.skipif(not VECTORS.is_dir(), reason="../shared/ethos-u-vectors is not beside the checkout")
@pytest.mark.parametrize("name", ["u55_128", "u55_256", "u85_256"])
def test_keyword_spotting_gives_the_published_output(name):
    payload = as_payload((VECTORS / name / "model.tflite").read_bytes())
    simulation = simulate(payload, [(VECTORS / name / "input.bin").read_bytes()])
    assert simulation.accelerator == "ethos-" + name.replace("_", "-")
    assert simulation.outputs == [(VECTORS / name / "output.bin").read_bytes()]
