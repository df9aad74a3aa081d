"""Holds our simulator against a log of MLPerf Tiny's runner from a real Ethos-U. docs/simulator.md names the files.

.venv/bin/python -m scripts.silicon LOG FOLDER_OF_INPUTS MODEL.tflite
"""

import argparse
import contextlib
import io
import json
import re
import tempfile
from pathlib import Path

import numpy as np

from toolchain.spec.params import Compile, Dialect
from toolchain.tflite.file import TfliteFile
from toolchain.tflite.reference import Reference
from toolchain.tflite.running import Running
from toolchain.vela.tflite_compiler import compile_tflite

_RESULT = re.compile(r"Loading file (\S+) .*?m-results *: (\[[^]\n]*\])", re.DOTALL)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    for name in ("log", "inputs", "model"):
        parser.add_argument(name, type=Path)
    parser.add_argument("--accelerator", default="ethos-u55-256")
    options = parser.parse_args()
    source = TfliteFile(options.model.read_bytes())
    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder), contextlib.redirect_stdout(io.StringIO()):
        compiled, _, _ = compile_tflite(source, Compile(Dialect("ethos-u"), accelerator=options.accelerator))
    (taken,), (given,), simulator, reference = source.inputs, source.outputs, Running(compiled), Reference(source.data)
    logged, equal = _RESULT.findall(options.log.read_text()), 0
    for name, values in logged:
        sample = [np.fromfile(options.inputs / name, taken.dtype).reshape(taken.shape)]
        on_silicon = np.round(np.array(json.loads(values)) / given.scale) + given.zero_point
        ours, theirs = (run(sample)[0].ravel() for run in (simulator, reference))
        equal += np.array_equal(ours, on_silicon)
        if not np.array_equal(ours, on_silicon):
            whose = (
                "TFLite's reference kernels agree with us" if np.array_equal(ours, theirs) else "TFLite differs from us"
            )
            print(f"{name}: off by up to {np.abs(ours - on_silicon).max():.0f} steps; {whose}")
    print(f"{equal} of {len(logged)} outputs are equal")


if __name__ == "__main__":
    main()
