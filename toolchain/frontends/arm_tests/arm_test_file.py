"""A `test_*.py` of ExecuTorch's, each of whose tests is a case."""

import sys
from pathlib import Path
from types import ModuleType

import msgspec
import pytest
from executorch.backends.arm.test import conftest

from toolchain.frontends.arm_tests.collection import Item, collect
from toolchain.frontends.arm_tests.configuration import guessed_target, nearest_target
from toolchain.frontends.arm_tests.reading import Reading
from toolchain.frontends.source import LoadedCase, import_file, seed_everything
from toolchain.internals.harness import InexpressibleError, QuantizerSpy, enable_options, intercepting
from toolchain.spec.arm_test import ArmTest, Assertions
from toolchain.spec.errors import UserError
from toolchain.spec.expect import Expect
from toolchain.spec.listing import ListedCase, Listing
from toolchain.spec.names import escape
from toolchain.spec.params import CONFIG_MAKERS

_NO_DELEGATE = "Ran model with TosaReferenceModelDispatch but never ran TOSABackend delegate."
_DELEGATE_CALL = "torch.ops.higher_order.executorch_call_delegate"


class ArmTestFile:
    has_samples = False

    def __init__(self, path: Path, seed: int) -> None:
        self._path = path
        self._seed = seed
        self._spy = QuantizerSpy(list(CONFIG_MAKERS.values()))
        self._skipped: str | None = None
        enable_options("tosa_ref_model")
        if not path.with_name("conftest.py").exists():
            sys.modules["conftest"] = conftest
        seed_everything(seed)
        try:
            self.module = import_file(path)
        except pytest.skip.Exception as skip:
            self.module, self._skipped = ModuleType("skipped"), str(skip)
        self.items = {_case_name(item): item for item in collect(self.module)}

    def listing(self) -> Listing:
        if self._skipped is not None:
            return Listing(cases=(ListedCase("default", targets=("tosa-fp",), expect=Expect(skip=self._skipped)),))
        if not self.items:
            raise UserError("it has no test function")
        return Listing(cases=tuple(self._listed(name, item) for name, item in self.items.items()))

    def line(self, case: str) -> int | None:
        code = self.items[case].function.__code__
        return code.co_firstlineno if code.co_filename == str(self._path) else None

    def subject(self, case: str) -> LoadedCase:
        return self._read(self.items[case]).subject

    def _listed(self, name: str, item: Item) -> ListedCase:
        test = ArmTest(item.id, assertions=Assertions(xfail=item.xfail()))
        skip = item.skip_reason()
        try:
            if skip is None:
                reading = self._read(item)
                needs_delegate = reading.assertions.needs_delegate and self._minds_no_delegate(item, reading)
                assertions = msgspec.structs.replace(
                    reading.assertions, needs_delegate=needs_delegate, xfail=item.xfail()
                )
                test = ArmTest(item.id, reading.build, assertions)
        except InexpressibleError as obstacle:
            test = ArmTest(item.id, unsupported=f"lowerit cannot express this test: {obstacle}")
        except pytest.skip.Exception as skipped:
            skip = str(skipped) or "it skips itself"
        except (Exception, pytest.fail.Exception):
            pass  # Its export will raise the same, as an error of this case alone and with a log.
        target = nearest_target(test.build) if test.build else guessed_target(item.name)
        return ListedCase(name, self.line(name), (target,), Expect(skip=skip), test=test)

    def _read(self, item: Item) -> Reading:
        readings: list[Reading] = []
        seed_everything(self._seed)
        with intercepting(lambda pipeline: readings.append(Reading(pipeline, self._spy))):
            try:
                item.call()
            except pytest.xfail.Exception as error:
                raise InexpressibleError("it calls pytest.xfail") from error
            except (Exception, pytest.fail.Exception) as error:
                if readings:
                    raise InexpressibleError("it examines what its pipeline did, or expects it to raise") from error
                raise
        if len(readings) != 1:
            raise InexpressibleError(f"it runs {len(readings) or 'no'} pipeline{'s' * bool(readings)}")
        return readings[0]

    def _minds_no_delegate(self, item: Item, reading: Reading) -> bool:
        """Some tests catch that one error, so the way to know is to raise it."""
        if any(expected.text == _DELEGATE_CALL and expected.count for expected in reading.assertions.occurrences):
            return False  # It counts its delegates anyway.

        def complain(pipeline: object) -> None:
            raise RuntimeError(_NO_DELEGATE)

        with intercepting(complain):
            try:
                item.call()
            except RuntimeError:
                return True
        return False


def _case_name(item: Item) -> str:
    """`test_add[ones]` is `test_add.ones`, which a shell leaves alone; no identifier has a dot, so none is lost."""
    return escape(
        ".".join(part for part in (item.owner and item.owner.__name__, item.name, item.parameters_id) if part)
    )
