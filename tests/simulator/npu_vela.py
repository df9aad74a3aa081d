"""Compiles TOSA with Vela, and runs it on the reference model. Both may abort, so each runs in a child process."""

import faulthandler
import importlib.metadata
import os
import pickle
import runpy
import signal
import tempfile

import numpy as np
import tosa_reference_model

from toolchain.ethosu import simulate
from toolchain.spec.params import RuleChoice
from toolchain.vela.examination import Build
from toolchain.vela.search import repair

U55 = [f"ethos-u55-{macs}" for macs in (32, 64, 128, 256)]
U65 = [f"ethos-u65-{macs}" for macs in (256, 512)]
U85 = [f"ethos-u85-{macs}" for macs in (128, 256, 512, 1024, 2048)]
ACCELERATORS = U55 + U65 + U85
SYSTEMS = {"u55": "Ethos_U55_High_End_Embedded", "u65": "Ethos_U65_High_End", "u85": "Ethos_U85_SYS_DRAM_Mid"}

# ExecuTorch's own packer, run by its path because importing its package would import torch.
ARM_VELA = importlib.metadata.distribution("executorch").locate_file("executorch/backends/arm/arm_vela.py")
vela_compile = runpy.run_path(str(ARM_VELA))["vela_compile"]


class Refused(Exception):
    """Vela or the reference model gave no answer for a graph."""


def memory_modes(accelerator):
    return ["Shared_Sram", "Sram_Only"] + ([] if accelerator in U55 else ["Dedicated_Sram_384KB"])


def in_child(tool, function):
    with tempfile.TemporaryFile() as answer, tempfile.TemporaryFile() as log:
        child = os.fork()
        if child == 0:
            try:
                faulthandler.disable()
                signal.signal(signal.SIGALRM, signal.SIG_DFL)
                signal.alarm(120)
                os.dup2(log.fileno(), 1)
                os.dup2(log.fileno(), 2)
                pickle.dump(function(), answer)
                answer.flush()
                os._exit(0)
            except BaseException as error:
                os.write(2, repr(error).encode())
            finally:
                os._exit(1)
        _, status = os.waitpid(child, 0)
        answer.seek(0)
        log.seek(0)
        if status:
            raise Refused(f"{tool} ended with status {status}: {log.read().decode(errors='replace')[-400:]}")
        return pickle.load(answer)


def run_vela(tosa, accelerator, memory_mode="Shared_Sram", *extra_flags):
    flags = [
        f"--accelerator-config={accelerator}",
        "--config=Arm/vela.ini",
        "--output-format=raw",
        f"--system-config={SYSTEMS[accelerator.split('-')[1]]}",
        f"--memory-mode={memory_mode}",
        *extra_flags,
    ]
    return vela_compile(tosa, flags).processed_bytes


def compile_tosa(*arguments):
    return in_child("Vela", lambda: run_vela(*arguments))


def run_reference(tosa, inputs):
    outputs, status = tosa_reference_model.run(tosa, inputs)
    if status != tosa_reference_model.GraphStatus.TOSA_VALID:
        raise Refused(str(status))
    return outputs


def reference(tosa, inputs):
    return in_child("The reference model", lambda: run_reference(tosa, inputs))


def simulate_like(expected, payload, inputs):
    """The simulation, and its outputs as arrays like the expected ones."""
    simulation = simulate(payload, [array.tobytes() for array in inputs])
    assert len(simulation.outputs) == len(expected), "an output is missing"
    pairs = zip(simulation.outputs, expected, strict=True)
    types = {np.dtype(bool): np.uint8}  # so that a true other than 1 shows
    return simulation, [
        np.frombuffer(data, types.get(like.dtype, like.dtype)).reshape(like.shape) for data, like in pairs
    ]


def outcome(tosa, accelerator, memory_mode="Shared_Sram", *extra_flags):
    """The graph compiled with the workarounds that it needs, and what the search found."""
    options, parent = (accelerator, memory_mode, *extra_flags), os.getpid()

    def build(tosa, flags):
        return Build((compile_tosa if os.getpid() == parent else run_vela)(tosa, *options, *flags))

    return repair(tosa, accelerator, build, RuleChoice(are_on=True))


def repaired(*arguments):
    return outcome(*arguments).repaired


def assert_matches_reference(graph, accelerator, memory_mode="Shared_Sram", *flags, workarounds=False):
    """With workarounds, the commands must also have no hazard."""
    tosa, options = graph.serialize(), (memory_mode, *flags)
    expected = reference(tosa, graph.inputs)
    if workarounds:
        examined = outcome(tosa, accelerator, *options).examined
        payload = examined.build.payload
        assert not examined.faults, "\n".join([accelerator, *options, *graph.operators, *examined.faults])
    else:
        payload = compile_tosa(tosa, accelerator, *options)
    simulation, actual = simulate_like(expected, payload, graph.inputs)
    for got, wanted in zip(actual, expected, strict=True):
        np.testing.assert_array_equal(got, wanted, "\n".join([accelerator, *options, *graph.operators]))
    return simulation
