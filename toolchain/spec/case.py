"""What a model file uses to describe its cases."""

import inspect
import os
import sys
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Annotated, Any

import msgspec

from toolchain.spec import program_files
from toolchain.spec.errors import TORCHSCRIPT_ADVICE, DataError, UserError, suggestion
from toolchain.spec.expect import Expect
from toolchain.spec.quantization import Quantization

_Position = Annotated[int, msgspec.Meta(ge=0)]


class Streams:
    """Data for a model with state, which starts afresh for each file or item. See docs/streaming.md."""

    def __init__(self, source: Any) -> None:
        self.source = source


class Case:
    """A model, the inputs to run it on, and what to expect. See docs/models.md."""

    def __init__(
        self,
        model: Any,
        inputs: Any = None,
        *,
        targets: str | Iterable[str] | None = None,
        calibration: Any = None,
        held_out: Any = None,
        labels: Any = None,
        expected: Any = None,
        metric: Callable[[Any, Any], float] | None = None,
        prepare: Callable[..., Any] | None = None,
        classes: Iterable[str] | None = None,
        methods: str | Iterable[str] = (),
        feedback: Mapping[int, int] | None = None,
        quantization: Quantization | None = None,
        without_rules: str | Iterable[str] = (),
        channels_last: bool = False,
        seed: int | None = None,
        on: Mapping[str, Expect] | None = None,
        **expect: Any,
    ) -> None:
        path = os.fspath(model) if isinstance(model, str | os.PathLike) else ""
        self.file = Path(path) if path.endswith(program_files.SUFFIXES) else None
        """A .tflite or a .pte that takes the place of a PyTorch model."""
        is_exported = hasattr(model, "graph_signature") or path.endswith(".pt2") or self.file is not None
        for_graphs = {"calibration": calibration, "metric": metric, "methods": methods, "feedback": feedback}
        for_graphs |= {"quantization": quantization, "channels_last": channels_last}
        for option in (option for option, value in for_graphs.items() if self.file and value is not None):
            if option == "calibration" or for_graphs[option]:
                raise UserError(f"a Case's {option} is for a PyTorch model, and {path} is quantized already")
        if expected is not None and self.file is None:
            raise UserError("a Case's expected outputs are for a .tflite or a .pte; a PyTorch model gives its own")
        self.expected = expected
        if isinstance(model, str | os.PathLike) and not is_exported:
            raise UserError(
                f"a Case takes no model file but a .pt2, a .tflite or a .pte, and {model} is none. {TORCHSCRIPT_ADVICE}"
            )
        if not callable(model) and not is_exported:
            raise UserError(f"a Case's model is a torch.nn.Module or a function, not {type(model).__name__}")
        self.model = model
        self.inputs = inputs
        self.targets = None if targets is None else tuple(targets.split() if isinstance(targets, str) else targets)
        if self.targets == ():
            raise UserError("a Case with no targets would never run; use skip= to say why")
        self.calibration = calibration
        self.held_out = held_out
        self.has_samples = calibration is not None or held_out is not None
        self.labels = labels
        self.prepare = prepare
        self.classes = None if classes is None else tuple(classes)
        if prepare is not None and not callable(prepare):
            raise UserError(f"a Case's prepare is a function of one sample, not {type(prepare).__name__}")
        try:
            self.feedback = msgspec.convert(feedback or {}, dict[_Position, _Position])
        except msgspec.ValidationError:
            raise UserError(
                "a Case's feedback maps the position of an output to that of an input, as in {1: 1}"
            ) from None
        if len(set(self.feedback.values())) < len(self.feedback):
            raise UserError("a Case's feedback has two outputs feed the same input")
        if not isinstance(quantization, Quantization | None):
            raise UserError(f"a Case's quantization is a toolchain.Quantization, not {type(quantization).__name__}")
        self.choices = (quantization or Quantization()).choices
        self.without_rules = tuple(sorted(without_rules.split() if isinstance(without_rules, str) else without_rules))
        self.methods = tuple(methods.split() if isinstance(methods, str) else methods)
        names = {
            name.upper() for name in self.methods if isinstance(name, str) and name.isascii() and name.isidentifier()
        }
        if len(names) < len(self.methods) or (self.methods and is_exported):
            raise UserError(
                'a Case\'s methods are distinct names of a module\'s methods, as in methods=["encode", "decode"]'
            )
        self.channels_last = bool(channels_last)
        self.seed = seed
        self.expect = _validated(expect)
        self.on = {patterns: _validated(override) for patterns, override in (on or {}).items()}
        self.metric = metric
        if metric is not None and (not callable(metric) or held_out is None):
            raise UserError("a Case's metric is a function of outputs and labels, and needs held_out data")
        for one in (self.expect, *self.on.values()):
            if one.max_metric_drop is not None and metric is None:
                raise UserError("max_metric_drop is set, but the Case has no metric")
            if one.min_top1_agreement is not None and held_out is None:
                raise UserError("min_top1_agreement is set, but the Case has no held_out data")
        caller = sys._getframe(1)
        self.defined_at = (caller.f_code.co_filename, caller.f_lineno)


def _validated(expect: Expect | Mapping[str, Any]) -> Expect:
    fields = msgspec.to_builtins(expect)
    for name in fields:
        if name not in Expect.__struct_fields__:
            known = (*Expect.__struct_fields__, *inspect.signature(Case).parameters)
            raise UserError(f"a Case has no option `{name}`.{suggestion(name, known)}")
    try:
        return msgspec.convert(fields, Expect)
    except msgspec.ValidationError as error:
        raise UserError(f"bad expectation: {str(error).replace('$.', '')}") from None


def depends_on(*paths: str | os.PathLike[str]) -> None:
    """Declares files or folders that the model depends on although it is not seen to read them. See docs/cache.md."""
    for path in map(Path, paths):
        # Looking is enough: the stage records every path that the model's code looks at.
        if path.is_dir():
            depends_on(*path.iterdir())
        elif not path.is_file():
            raise DataError(f"depends_on: there is no file or folder {path}")
