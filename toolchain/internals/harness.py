"""Looks inside the pipelines of ExecuTorch's Arm test harness, and stops them from running.

A pipeline keeps what a test asked of it only as a private list of bound methods.
"""

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any
from unittest import mock

import pytest
import torch
from executorch.backends.arm import quantizer as quantizer_package
from executorch.backends.arm.quantizer import arm_quantizer
from executorch.backends.arm.test.tester import test_pipeline
from executorch.backends.arm.test.tester.arm_tester import ArmTester

from toolchain.internals.released import replacing

_QUANTIZERS = (arm_quantizer.TOSAQuantizer, arm_quantizer.VgfQuantizer, arm_quantizer._TOSAQuantizerV2)
_run_stage = ArmTester._run_stage


class InexpressibleError(BaseException):
    """The test needs something that our stages cannot do. Not an Exception, so that no test can swallow it."""


@dataclass(frozen=True)
class Call:
    """One stage of a pipeline."""

    name: str
    function: Callable[..., Any]
    arguments: dict[str, Any]
    """The arguments that the test gave, by name."""


# A file has some hundreds of tests, each with a dozen of the same stages.
_signature = functools.cache(inspect.signature)


def calls(pipeline: Any) -> Iterator[Call]:
    for stage in pipeline._stages:
        bound = (stage.func.__self__,) if inspect.ismethod(stage.func) else ()
        signature = _signature(stage.func.__func__ if bound else stage.func)
        arguments = dict(signature.bind(*bound, *stage.args, **stage.kwargs).arguments)
        owner = arguments.pop("self", None)
        name = stage.func.__name__
        if owner is not pipeline.tester and stage.func.__module__ != test_pipeline.__name__:
            raise InexpressibleError(f"it adds a stage of its own, {name}")
        yield Call(name.lstrip("_"), stage.func, arguments)


def closure(function: Callable[..., Any]) -> dict[str, Any]:
    """Thresholds and expected counts reach some stages only as the variables of a nested function."""
    return dict(inspect.getclosurevars(function).nonlocals)


def enable_options(*names: str) -> None:
    """Where `conftest.is_option_enabled` looks; only pytest's own start-up would put anything there."""
    pytest._test_options = dict.fromkeys(names, True)  # type: ignore[attr-defined]


class QuantizerSpy:
    """A quantizer does not say how it was set up, so this notes the calls as they are made."""

    def __init__(self, config_makers: list[str]) -> None:
        self.configs: dict[int, tuple[Any, str, dict[str, Any]]] = {}
        """By id: each configuration, the function that made it, and the arguments that were not its defaults."""
        self._depth = 0
        for name in config_makers:
            spied = self._spy_on_maker(getattr(arm_quantizer, name))
            for module in (arm_quantizer, quantizer_package, test_pipeline):
                setattr(module, name, spied)
        for owner in _QUANTIZERS:
            for name, method in list(vars(owner).items()):
                if name == "__init__" or name.startswith(("set_", "add_", "clear_")):
                    setattr(owner, name, self._spy_on_method(method))

    @staticmethod
    def calls(quantizer: Any) -> list[tuple[str, list[Any]]]:
        behind_its_back = [(f"quantizer.{name}", values) for name, values in getattr(quantizer.quantizer, "spied", [])]
        return [*getattr(quantizer, "spied", []), *behind_its_back]

    def _spy_on_maker(self, make: Any) -> Any:
        signature = inspect.signature(make)

        @functools.wraps(make)
        def spied(*args: Any, **kwargs: Any) -> Any:
            config, given = make(*args, **kwargs), signature.bind(*args, **kwargs).arguments
            chosen = {name: value for name, value in given.items() if value != signature.parameters[name].default}
            self.configs[id(config)] = (config, make.__name__, chosen)
            return config

        return spied

    def _spy_on_method(self, method: Any) -> Any:
        @functools.wraps(method)
        def spied(quantizer: Any, *args: Any, **kwargs: Any) -> Any:
            if self._depth == 0 and method.__name__ != "__init__":
                values = list(_signature(method).bind(quantizer, *args, **kwargs).arguments.values())[1:]
                vars(quantizer).setdefault("spied", []).append((method.__name__, values))
            self._depth += 1
            try:
                return method(quantizer, *args, **kwargs)
            finally:
                self._depth -= 1

        return spied


@contextlib.contextmanager
def intercepting(on_run: Callable[[Any], None]) -> Iterator[None]:
    """`pipeline.run()` calls `on_run` and nothing else. A test that exports by itself is stopped when it tries."""

    def run_stage(tester: Any, stage: Any, *args: Any, **kwargs: Any) -> Any:
        if type(stage).__name__ != "InitialModel":
            raise InexpressibleError("it drives ArmTester by itself instead of through a pipeline")
        return _run_stage(tester, stage, *args, **kwargs)

    def export(*args: Any, **kwargs: Any) -> None:
        raise InexpressibleError("it exports a model by itself instead of through a pipeline")

    with (
        replacing(test_pipeline.BasePipeline, "run", lambda pipeline: on_run(pipeline)),
        mock.patch.object(ArmTester, "_run_stage", run_stage),
        mock.patch.object(torch.export._trace, "_export", export),
    ):
        yield
