"""Reads a pipeline's stages, in order, into a build and a list of assertions. A stage that is not known stops it."""

import operator
from typing import Any

import msgspec
import torch
from executorch.backends.arm.test.tester import test_pipeline

from toolchain.backends.table import BACKENDS
from toolchain.data.fitting import check_like_example
from toolchain.frontends.arm_tests.configuration import compile_params, pass_names, quantize_params
from toolchain.frontends.source import LoadedCase
from toolchain.internals.harness import Call, InexpressibleError, QuantizerSpy, calls, closure
from toolchain.internals.trees import tree_leaves
from toolchain.spec.arm_test import Assertions, Closeness, Graph, Likeness, Occurrences, TosaCount
from toolchain.spec.params import Build, Lower, Quantize, RuleChoice

_GRAPH_AFTER: dict[str, Graph | None] = {
    "export": "exported",
    "to_edge": "edge",
    "partition": "lowered",
    "to_edge_transform_and_lower": "lowered",
    "to_executorch": None,
    "serialize": None,
}
_ONLY_PRINT = ("dump_artifact", "dump_operator_distribution", "dump_dtype_distribution", "visualize")
_KNOWN_COMPARISON_OPTIONS = {"stage", "inputs", "num_runs", "atol", "rtol", "qtol", "compare_outputs"}


class Reading:
    def __init__(self, pipeline: Any, spy: QuantizerSpy) -> None:
        self._tester = tester = pipeline.tester
        self._spy = spy
        for option in ("dynamic_shapes", "constant_methods"):
            if getattr(tester, option):
                raise InexpressibleError(f"it has {option.replace('_', ' ')}")
        self._compile = compile_params(tester.compile_spec)
        self._quantize: Quantize | None = None
        self._passed: list[str] = []
        self._graph: Graph | None = None
        self._found: dict[str, list[Any]] = {"occurrences": [], "tosa_counts": [], "closeness": [], "likeness": []}
        self._other_inputs: list[tuple[Any, ...]] = []
        self._executes = False
        self.subject = LoadedCase(
            tester.original_module, tuple(tester.example_inputs), held_out=self._other_inputs, has_streams=False
        )

        for call in calls(pipeline):
            self._read(call)
        if not {"partition", "to_edge_transform_and_lower"} & set(self._passed):
            raise InexpressibleError(f"its {type(pipeline).__name__} does not lower the model")
        dialect = self._compile.dialect
        lower = Lower(dialect, "to_edge" in self._passed, pass_names(tester.transform_passes or ()))
        compiles = BACKENDS[dialect.backend].compile is not None
        self.build = Build(RuleChoice(), self._quantize, lower, self._compile if compiles else None)
        self.subject.is_compared = bool(self._found["closeness"] or self._found["likeness"])
        found = {name: tuple(items) for name, items in self._found.items()}
        # Arm's TOSA runner raises if it meets no delegate.
        self.assertions = msgspec.structs.replace(Assertions(), **found, needs_delegate=self._executes and not compiles)

    def _read(self, call: Call) -> None:
        given = call.arguments.get("input", ())
        match call.name:
            case "quantize":
                self._read_quantize(call.arguments.get("quantize_stage"))
            case name if name in _GRAPH_AFTER:
                if any(value is not None for value in call.arguments.values()):
                    raise InexpressibleError(f"it passes arguments of its own to {name}")
                self._graph = _GRAPH_AFTER[name]
                self._passed.append(name)
            case "check":
                self._expect(dict.fromkeys(given))
            case "check_not":
                self._expect(dict.fromkeys(given, 0))
            case "check_count":
                self._expect(given)
            case "count_tosa_ops":
                counts = closure(call.function)["expected_ops"]
                self._found["tosa_counts"] += [TosaCount(name, None, count) for name, count in counts.items()]
            case "check_dtype_count":
                for name, counts in call.arguments["dtype_dict"].items():
                    self._found["tosa_counts"] += [TosaCount(name, dtype, count) for dtype, count in counts.items()]
            case "run_method_and_compare_outputs" if "compare_callback" in call.arguments:
                self._read_likeness(call.arguments)
            case "run_method_and_compare_outputs":
                self._read_closeness(call.arguments)
            case name if name not in _ONLY_PRINT:
                raise InexpressibleError(f"its pipeline has the stage {name}")

    def _read_quantize(self, stage: Any) -> None:
        self._quantize = quantize_params(stage, self._compile.dialect, self._tester.compile_spec, self._spy)
        self._graph = "converted"
        self.subject.calibration = getattr(stage, "calibration_samples", None)
        self.subject.training = self._quantize.qat

    def _expect(self, counts: dict[Any, Any]) -> None:
        if counts and (self._graph is None or not all(isinstance(text, str) for text in counts)):
            raise InexpressibleError("it searches the code of a graph that we do not keep")
        self._found["occurrences"] += [Occurrences(self._graph, *pair) for pair in counts.items() if self._graph]

    def _read_likeness(self, arguments: dict[str, Any]) -> None:
        callback = arguments["compare_callback"]
        if getattr(callback, "__module__", None) != test_pipeline.__name__:
            raise InexpressibleError("it compares outputs with a function of its own")
        chosen = closure(callback)
        limits = (chosen["frobenius_threshold"], chosen["cosine_threshold"])
        self._found["likeness"].append(Likeness(*limits, chosen["clean_reference"]))

    def _read_closeness(self, arguments: dict[str, Any]) -> None:
        inputs, stage = arguments.get("inputs"), arguments.get("stage")
        if inputs is None and isinstance(stage, tuple):  # Older tests pass the inputs first.
            inputs, stage = stage, None
        if stage is not None or self._graph is not None or arguments.keys() - _KNOWN_COMPARISON_OPTIONS:
            raise InexpressibleError("it compares outputs of a stage other than the last, or in a way of its own")
        self._executes = True
        if arguments.get("compare_outputs", True):
            count = 1 if inputs else arguments.get("num_runs", 1)
            runs = [inputs or next(self._tester.generate_random_inputs()) for _ in range(count)]
            tolerances = (arguments.get("atol", 1e-3), arguments.get("rtol", 1e-3), arguments.get("qtol", 0))
            self._found["closeness"] += [Closeness(self._sample(tuple(run)), *map(float, tolerances)) for run in runs]

    def _sample(self, inputs: tuple[Any, ...]) -> int:
        example = self.subject.inputs
        if all(map(operator.is_, tree_leaves(inputs), tree_leaves(example))):
            return 0
        # The exported graph holds the example's plain numbers as constants, whatever is passed later.
        tensors = [tuple(leaf for leaf in tree_leaves(side) if torch.is_tensor(leaf)) for side in (inputs, example)]
        if problem := check_like_example(*tensors):
            raise InexpressibleError(f"it compares outputs on inputs that {problem}")
        self._other_inputs.append(inputs)
        return len(self._other_inputs)
