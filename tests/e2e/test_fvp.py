"""The FVP runner, against a stand-in process: it has not met the real FVP."""

import json
import shlex
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from support.space import Space

FVPS = {"u55": ("FVP_Corstone_SSE-300_Ethos-U55", 128), "u65": ("FVP_Corstone_SSE-300_Ethos-U65", 256)}
FVPS["u85"] = ("FVP_Corstone_SSE-320", 128)


class Bench(Space):
    def prepare(self):
        self.model('CASES = {"c": Case(lambda x: x * x, lambda: torch.tensor([1.0, 2.0, 3.0]))}')
        self.doit(*(f"test:{target}" for target in FVPS))
        self.answer = np.load(self / "build/net/c/u55/outputs.npz")["arr_0"]
        self.write("bin/version", "1")
        shutil.copy(Path(__file__).parents[1] / "support/fvp_stand_in.py", self / "bin")
        for name, _ in FVPS.values():
            command = shlex.join([sys.executable, str(self / "bin/fvp_stand_in.py"), name])
            self.write(f"bin/{name}", f'#!/bin/sh\nexec {command} "$@"')
            (self / f"bin/{name}").chmod(0o755)

    def on_fvp(self, *words, target="u55", status=0, fault=None, **script):
        fvp, macs = FVPS[target]
        script |= {"fvp": fvp, "macs": macs, "fault": fault, "output": self.answer.tobytes().hex()}
        self.write("runner.elf", json.dumps(script | {"inputs": [np.float32([1, 2, 3]).tobytes().hex()]}))
        variables = {"PATH": f"{self / 'bin'}:{self.environment['PATH']}", "LOWERIT_FVP_ELF": "runner.elf"}
        if not words or words[0][0] == "-":
            words, variables["LOWERIT_RUNNER"] = (f"test:{target}", *words), "fvp"
        return self.doit(*words, status=status, **variables)


@pytest.fixture(scope="module")
def bench(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fvp")
    bench = Bench(folder / "a space", folder / "a cache")
    bench.prepare()
    return bench


@pytest.mark.parametrize("target", FVPS)
def test_a_complete_run_passes_with_its_cycles_and_log(bench, target):
    result = bench.on_fvp(target=target).result
    assert (result["verdict"], result["ran_on"], result["measured_cycles"]) == ("pass", "fvp", 4321)
    assert "Program complete, exiting." in (bench / f"build/net/c/{target}/run.log").read_text()


def test_the_run_is_keyed_on_the_elf_and_the_fvps_version(bench):
    bench.on_fvp()
    assert bench.on_fvp().ran == set()
    assert "execute" in bench.on_fvp(says="another build").ran
    bench.write("bin/version", "2")
    assert "execute" in bench.on_fvp().ran


@pytest.mark.parametrize(
    ("script", "message"),
    [
        ({"fault": "no output"}, "wrote no out-0.bin"),
        ({"fault": "short output"}, "wrote 11 bytes to out-0.bin, not 12"),
        ({"fault": "silent"}, "without the runner's closing line"),
        ({"fault": "exit status"}, "exited with status 1"),
        ({"says": "E [executorch] Missing operator"}, "Missing operator"),
        ({"says": "Hard fault. irq=-13"}, "Hard fault"),
        ({"says": "Info: CPU time has been exceeded."}, "CPU time has been exceeded"),
    ],
)
def test_anything_short_of_positive_evidence_is_an_error(bench, script, message):
    assert message in bench.on_fvp(status=2, **script).result["message"]
    assert not (bench / "build/net/c/u55/outputs.npz").exists()


def test_an_fvp_that_hangs_times_out(bench):
    assert "timed out" in bench.on_fvp("--timeout", "3", fault="hangs", status=2).result["message"]


def test_a_wrong_output_is_the_compilers_fault(bench):
    assert bench.on_fvp(fault="wrong output", status=1).result["blame"] == "compiler"


def test_without_an_fvp_nothing_reads_as_passed(bench):
    bench.write("targets/board.toml", 'extends = "u55"\nrunner = "fvp"')
    if shutil.which(FVPS["u55"][0]):
        pytest.skip("a real FVP is on PATH")
    run = bench.doit("test:board", status=1)
    assert (run.result["verdict"], run.result["reason"], run.result["ran_on"]) == ("not-run", "missing-tool", None)
    assert "execute" in bench.doit("execute:board", status=1).ran


def test_each_npu_takes_its_own_elf_and_none_with_another_npus_driver(bench):
    bench.write("other.elf", "ethosu_device_u85.c")
    bench.environment["LOWERIT_FVP_ELF_U55"] = "other.elf"
    assert bench.on_fvp(target="u65").result["verdict"] == "pass"
    result = bench.on_fvp(status=1).result
    del bench.environment["LOWERIT_FVP_ELF_U55"]
    assert result["verdict"] == "not-run" and "the driver of another NPU" in result["message"]


def test_crosscheck_holds_the_simulator_against_the_fvp(bench):
    assert "all 3 values are equal" in bench.on_fvp("crosscheck", "u55").output
    assert "3 of 3 values differ" in bench.on_fvp("crosscheck", "u55", fault="wrong output", status=1).output
