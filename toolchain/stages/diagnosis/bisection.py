"""Finds where a lowered or compiled program goes wrong, by building the model cut off after one layer or another.

A delegate shows nothing of its inside, so this is the only view that runs the real passes and the real compiler.
"""

import contextlib
import copy
import functools
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import msgspec
import torch
from torch.export import ExportedProgram
from torch.fx.graph import CodeGen

from toolchain.engine.job import Job
from toolchain.internals.trees import tree_leaves
from toolchain.spec.diagnosis import Diagnose
from toolchain.stages import compile_vela, compile_vgf, execute, lower, pack
from toolchain.stages.checks.distance import Distance
from toolchain.stages.common import graphs
from toolchain.stages.common.arrays import load_outputs
from toolchain.stages.common.samples import copied, write_samples
from toolchain.stages.diagnosis.layer_values import layer_ends, values_at
from toolchain.stages.in_folder import run_in_folder

_COMPILERS = {"ethos-u": compile_vela.run, "vgf": compile_vgf.run}


class Bisection:
    def __init__(self, job: Job, program: ExportedProgram, inputs: tuple[Any, ...], *, compiled: bool) -> None:
        self._job = job
        self._recipe = job.params(Diagnose)
        self._compiled = compiled
        self._inputs = inputs
        self._module = graphs.runnable(program)
        ends = layer_ends(self._module)
        quantized = any(map(graphs.grid_of, ends.values()))
        # A layer that is fused with the next has no quantized result of its own to cut at.
        self._ends = {
            name: node
            for name, node in ends.items()
            if node.op == "call_function"
            and (graphs.grid_of(node) or not quantized or not node.meta["val"].is_floating_point())
            and graphs.origin(_producer(node))
        }
        self._values = values_at(self._module, self._ends, inputs)

    def first_bad(self, is_bad: Callable[[Distance], bool]) -> tuple[str, Distance | None] | None:
        """A layer that is bad while every layer that it reads is good. The distance is None if it does not even run."""
        tried: dict[str, Distance | None] = {}

        def fails(name: str) -> bool:
            if name not in tried:
                tried[name] = self._distance(name)
            return (distance := tried[name]) is None or is_bad(distance)

        last = [name for name, node in self._ends.items() if any(user.op == "output" for user in node.users)]
        culprit = next(filter(fails, last or list(self._ends)[-1:]), None)
        cleared: set[str] = set()
        while culprit and (suspects := [name for name in self._ancestors(culprit) if name not in cleared]):
            middle = suspects[len(suspects) // 2]
            if fails(middle):
                culprit = middle
            else:
                cleared |= {middle, *self._ancestors(middle)}
        return (culprit, tried[culprit]) if culprit else None

    def _ancestors(self, name: str) -> list[str]:
        seen, pending = set(), list(self._ends[name].all_input_nodes)
        while pending:
            if (node := pending.pop()) not in seen:
                seen.add(node)
                pending += node.all_input_nodes
        producers = set(map(_producer, seen))
        return [other for other, node in self._ends.items() if other != name and _producer(node) in producers]

    def _distance(self, name: str) -> Distance | None:
        with tempfile.TemporaryDirectory(dir=".") as temporary, contextlib.chdir(temporary):
            folder = Path.cwd()
            graphs.save_graph(self._cut_after(name), folder / "graph.pt2")
            write_samples(folder / "inputs.samples", [tuple(tree_leaves(self._inputs))])
            self._build(folder)
            results = {path.stem: load_outputs(path)[0][0] for path in folder.glob("*.npz") if path.stem != "outputs"}
        wanted = results.get("reference", self._values[name]) if self._compiled else self._values[name]
        found = results.get("compiled" if self._compiled else "reference")
        return None if found is None else Distance(wanted, found, graphs.grid_of(self._ends[name]))

    def _cut_after(self, name: str) -> ExportedProgram:
        module = copy.deepcopy(self._module)
        module.graph.output_node().args = (
            next(node for node in module.graph.nodes if node.name == self._ends[name].name),
        )
        module.graph.set_codegen(CodeGen())
        module.graph.eliminate_dead_code()
        module.recompile()
        flat = torch.fx.GraphModule(module, module.graph)
        return torch.export.export(flat, tuple(tree_leaves(copied(self._inputs))), strict=True)

    def _build(self, folder: Path) -> None:
        constants = {name: path for name, path in self._job.inputs.items() if name.endswith((".ini", ".elf"))}
        run = functools.partial(run_in_folder, folder=folder, timeout=self._job.timeout, also=constants)
        build = self._recipe.build
        run(lower.run, msgspec.structs.replace(build.lower, quantized_io=False))
        if build.compile and self._compiled:
            run(_COMPILERS[build.compile.dialect.backend], build.compile)
            run(pack.run, build.compile)
        elif build.compile:
            (folder / "skeleton.pte").rename(folder / "model.pte")
        run(execute.run, self._recipe.execute if self._compiled else execute.ON_THE_REFERENCE_MODEL)


def _producer(node: torch.fx.Node) -> torch.fx.Node:
    while graphs.is_quantization(node):
        node = node.args[0]
    return node
