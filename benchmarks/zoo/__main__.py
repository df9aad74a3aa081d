"""Builds other people's networks, and PyTorch's own samples of layers and operators, and prints how they end.

    .venv/bin/uv pip install --no-deps --requirements benchmarks/zoo/requirements.txt
    .venv/bin/python -m benchmarks.zoo [networks] [bundles] [layers] [operators]

The workspace stays, so that each case can be repeated there.
"""

import argparse
import json
import os
import shutil
import statistics
import subprocess
import sys
from pathlib import Path
from typing import Any

from benchmarks.zoo import samples
from toolchain.cli.init import write_workspace

NPUS = ("u55", "u85")
PLAIN = "plain-u55"
FAMILIES = ("vision", "scenes", "audio", "text")
Results = dict[tuple[str, str, str], dict[str, Any]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", default=["networks", "bundles", "layers", "operators"])
    parser.add_argument("--folder", type=Path, default=Path(__file__).parents[2] / "build/_zoo")
    options = parser.parse_args()
    write_workspace(folder := options.folder)
    (folder / f"targets/{PLAIN}.toml").write_text('extends = "u55"\nrewrites = false\n')
    shutil.copytree(Path(__file__).with_name("models"), folder / "models", dirs_exist_ok=True)
    if "networks" in options.parts:
        networks(folder)
    if "bundles" in options.parts:
        bundles(folder)
    for part, write in (("layers", samples.write_layers), ("operators", samples.write_operators)):
        if part in options.parts:
            write(folder)
            count(part, doit(folder, "test", [f"{part}:{target}" for target in NPUS]))


def networks(folder: Path) -> None:
    for tuning in folder.glob("models/*.tuning.toml"):
        tuning.unlink()
    results = doit(folder, "test", [f"{family}:{target}" for target in (*NPUS, PLAIN) for family in FAMILIES])
    shutil.copy(folder / "build/last-run.json", folder / "untuned.json")
    inaccurate = [name for name, result in results.items() if result["blame"] == "quantization" and name[2] in NPUS]
    # One at a time, since they would share the time limit.
    tuned = {name: doit(folder, "tune", [":".join(name)])[name] for name in inaccurate}
    ratios = cycles_against_plain(results)
    print(
        "| network | weights | U55 | U85 | ExecuTorch alone, U55 | our share of its cycles |\n|---|---|---|---|---|---|"
    )
    for model, case in dict.fromkeys(name[:2] for name in results):
        names = [(model, case, target) for target in (*NPUS, PLAIN)]
        cells = [f"tuned: {ending(tuned[name])}" if name in tuned else ending(results[name]) for name in names]
        weights = "random" if results[names[0]]["waived"] else "trained"
        share = f"{ratios[model, case]:.2f}" if (model, case) in ratios else ""
        print(f"| {case} | {weights} | {' | '.join(cells)} | {share} |")
    mean, slowest = statistics.geometric_mean(ratios.values()), max(ratios.values())
    print(f"\n{len(ratios)} networks take {mean:.3f} of ExecuTorch's cycles, and at most {slowest:.3f}.")


def cycles_against_plain(results: Results) -> dict[tuple[str, str], float]:
    """For the networks that both put wholly on the NPU, untuned."""
    pairs = {name[:2]: (own, results[*name[:2], PLAIN]) for name, own in results.items() if name[2] == "u55"}
    return {
        name: own["cycles"] / plain["cycles"]
        for name, (own, plain) in pairs.items()
        if all(result["cycles"] and not result["fallbacks"] for result in (own, plain))
    }


def bundles(folder: Path) -> None:
    """Each network's firmware in plain C, beside what ExecuTorch's runtime needs for the same program."""
    selectors = [f"{family}:u55" for family in FAMILIES]
    made = {name: result["bundle"] for name, result in doit(folder, "bundle", selectors).items() if result["bundle"]}
    manifests = {name: json.loads((folder / path / "manifest.json").read_text()) for name, path in made.items()}
    linked = doit(folder, "bundle", selectors, "--firmware")
    on_runtime = doit(folder, "test", selectors, LOWERIT_RUNNER="qemu")
    print("| network | code | flash | RAM | the runtime's pools |\n|---|---|---|---|---|")
    for name in made:
        own, peer = linked[name]["firmware"], on_runtime[name]
        sizes = [f"{own[f'{part}_bytes']:,}" for part in ("code", "flash", "ram")] if own else [linked[name]["message"]]
        pools = f"{peer['method_pool_bytes'] + peer['temp_pool_bytes']:,}" if peer["temp_pool_bytes"] else ending(peer)
        print(f"| {name[1]} | {' | '.join(sizes)} | {pools} |")
    plain = [name for name in made if not manifests[name].get("why_runtime")]
    checked = [name for name in plain if linked[name]["firmware"]]
    print(f"\nOf {len(made)} bundles, {len(plain)} need no runtime, and {len(checked)} pass their self-check on QEMU.")


def count(part: str, results: Results) -> None:
    for target in NPUS:
        own = {case: result for (_, case, on), result in results.items() if on == target}
        on_cpu = [case for case, result in own.items() if result["cpu_ops"] and result["blame"] in (None, "placement")]
        others = [case for case, result in own.items() if result["verdict"] != "pass" and case not in on_cpu]
        print(f"\n{target}: {len(own) - len(on_cpu) - len(others)} of {len(own)} {part} pass wholly on the NPU.")
        print(f"With the CPU: {' '.join(on_cpu) or 'none'}")
        print(f"Others: {', '.join(f'{case} ({ending(own[case])})' for case in others) or 'none'}")


def ending(result: dict[str, Any]) -> str:
    figures = [found["snr_db"] for found in result["comparisons"] if found["check"] == "overall" and found["snr_db"]]
    words = [
        "error" if result["verdict"] == "error" else f"`{result['blame']}`" if result["blame"] else result["verdict"],
        f"{min(figures):.0f} dB" if figures and not result["waived"] else "",
        f"{len(result['fallbacks'])} on CPU" if result["fallbacks"] else "",
    ]
    return ", ".join(filter(None, words))


def doit(folder: Path, verb: str, selectors: list[str], *options: str, **variables: str) -> Results:
    command = [sys.executable, "-P", "-m", "doit", *(f"{verb}:{selector}" for selector in selectors), *options]
    if subprocess.run(command, cwd=folder, stdout=sys.stderr, env=os.environ | variables).returncode not in (0, 1, 2):
        sys.exit("doit did not finish")
    results = json.loads((folder / "build/last-run.json").read_text())["results"]
    return {(result["model"], result["case"], result["target"]): result for result in results}


if __name__ == "__main__":
    main()
