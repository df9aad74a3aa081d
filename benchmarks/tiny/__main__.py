"""Compares MLPerf Tiny's networks as .tflite through Vela with the same weights as PyTorch through lowerit.

    .venv/bin/python -m benchmarks.tiny NETWORKS

NETWORKS has a folder for each, with its model.tflite and some inputs.npy. The workspace stays.
"""

import argparse
import csv
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from ai_edge_litert.interpreter import Interpreter, OpResolverType

from benchmarks.tiny.twins import CALIBRATION_SAMPLES, Twin
from benchmarks.zoo.__main__ import doit
from toolchain.cli.init import write_workspace

# What ExecuTorch chooses for each NPU.
SYSTEMS = {"u55": ("Ethos_U55_High_End_Embedded", "Shared_Sram"), "u85": ("Ethos_U85_SYS_DRAM_Mid", "Sram_Only")}


class Figures(NamedTuple):
    cycles: int
    ram: int
    """The NPU's working memory with the inputs and outputs. Weights in RAM are left out."""
    flash: int
    snr_db: float
    agreement: float | None


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("networks", type=Path)
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[2] / "build/_tiny")
    options = parser.parse_args()
    write_workspace(folder := options.folder)
    shutil.copytree(options.networks, folder / "networks", dirs_exist_ok=True)
    for source, name in (("tiny.py", "tiny.py"), ("twins.py", "_twins.py")):
        shutil.copy(Path(__file__).with_name(source), folder / "models" / name)
    accuracies = {path.parent.name: accuracy(path.parent) for path in sorted(folder.glob("networks/*/model.tflite"))}
    for target, aim in (("u55", None), ("u85", None), ("u55", "cycles"), ("u55", "flash")):
        (folder / "models/tiny.tuning.toml").unlink(missing_ok=True)
        words = ["tune", [f"tiny:{target}"], f"--minimize={aim}"] if aim else ["test", [f"tiny:{target}"]]
        ours = {name: own_figures(result) for (_, name, _), result in doit(folder, *words).items()}
        peers = {name: Figures(*by_vela(folder / "networks" / name, target), *accuracies[name]) for name in ours}
        print(f"\n{target}, {f'after --minimize {aim}' if aim else 'untuned'}; each cell is the peer's and ours\n")
        print_table(peers, ours)


def by_vela(folder: Path, target: str) -> tuple[int, int, int]:
    system, mode = SYSTEMS[target]
    flags = [f"--accelerator-config=ethos-{target}-128", f"--system-config={system}", f"--memory-mode={mode}"]
    command = [sys.executable, "-m", "ethosu.vela", "model.tflite", "--config=Arm/vela.ini", f"--output-dir={target}"]
    subprocess.run([*command, *flags], cwd=folder, check=True, capture_output=True)
    (summary,) = csv.DictReader((folder / target / f"model_summary_{system}.csv").read_text().splitlines())
    ram, flash = float(summary["sram_memory_used"]) * 1024, (folder / target / "model_vela.tflite").stat().st_size
    return round(float(summary["cycles_total"])), round(ram), flash


def accuracy(folder: Path) -> tuple[float, float | None]:
    """Of the .tflite on its reference kernels, against the float twin on the held-out samples."""
    twin, found = Twin(folder), []
    interpreter = Interpreter(str(folder / "model.tflite"), experimental_op_resolver_type=OpResolverType.BUILTIN_REF)
    interpreter.allocate_tensors()
    for levels in twin.levels[CALIBRATION_SAMPLES:]:
        interpreter.set_tensor(interpreter.get_input_details()[0]["index"], levels)
        interpreter.invoke()
        found.append(interpreter.get_tensor(interpreter.get_output_details()[0]["index"]))
    scale, zero_point = twin.output_grid
    with torch.no_grad():
        wanted = twin.network()(torch.cat(twin.samples(slice(CALIBRATION_SAMPLES, None)))).numpy()
    real = (np.concatenate(found).astype(np.float32) - zero_point) * scale
    snr_db = 10 * np.log10(np.square(wanted).sum() / np.square(real - wanted).sum())
    return float(snr_db), 100 * float(np.mean(real.argmax(1) == wanted.argmax(1)))


def own_figures(result: dict) -> Figures:
    if result["verdict"] != "pass":
        sys.exit(f"{result['case']} does not pass: {result['message']}")
    ram = sum(size for part, size in result["cost"]["ram"].items() if not part.startswith("NPU "))
    held_out = (one for one in result["comparisons"] if (one["check"], one["data"]) == ("overall", "held-out"))
    return Figures(result["cycles"], ram, result["flash_bytes"], next(held_out)["snr_db"], result["top1_agreement"])


def print_table(peers: dict[str, Figures], ours: dict[str, Figures]) -> None:
    print("| network | cycles | RAM | flash | dB | same top class |\n|---|---|---|---|---|---|")
    ratios = {
        name: [mine / theirs for mine, theirs in zip(ours[name][:3], peers[name][:3], strict=True)] for name in ours
    }
    for name, own in ours.items():
        peer = peers[name]
        costs = (f"{peer[at]:,} / {own[at]:,} ({ratios[name][at]:.3f})" for at in range(3))
        accuracies = f"{peer.snr_db:.1f} / {own.snr_db:.1f} | {peer.agreement:.0f}% / {own.agreement:.0f}%"
        print(f"| {name} | {' | '.join(costs)} | {accuracies} |")
    means = (f"{statistics.geometric_mean(column):.3f}" for column in zip(*ratios.values(), strict=True))
    print(f"| geometric mean | {' | '.join(means)} | | |", flush=True)


if __name__ == "__main__":
    main()
