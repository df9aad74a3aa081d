"""The pipeline's stages as the engine's rules: with the identity of each tool, and the fork server to run in."""

import functools
import os
import re
import sys
from collections.abc import Iterable

from toolchain.config.stage import Stage
from toolchain.engine.cache.digests import Memo
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.cache.store import Store, default_location
from toolchain.engine.cluster.installation import Installation, Toolchain
from toolchain.engine.graph.step import Rule
from toolchain.engine.workers.protocol import Image
from toolchain.pipeline import PIPELINE
from toolchain.runners import run_module
from toolchain.runners.table import RUNNERS
from toolchain.spec.errors import UsageError
from toolchain.spec.target import ONE_OF_EACH_NPU
from toolchain.spec.tools import EDITED_ALL_DAY, EDITED_IN_PLACE, Tools

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor} {os.uname().machine}"
_CHILD, _WARM_UP = "toolchain.engine.workers.child", "toolchain.stages.warm_up"
_BASE = "toolchain.stages.warm_up_torch"
_ARM_TESTS = "toolchain.frontends.arm_tests.arm_test_file"
_TOOL_NAMES = {"ethosu": "vela", "model_converter": "model-converter", "emulation_layer": "emulation-layer"}


class Rules:
    def __init__(self, memo: Memo, packages: Packages, code: OwnCode) -> None:
        self._memo = memo
        self._packages = packages
        self._code = code
        self.of = functools.cache(self._rule)

    def toolchain(self) -> Toolchain:
        """Covers the tools of every stage, so a machine with an equal one gives each action the same key."""
        every_tool = sum((stage.tools for stage in PIPELINE.stages), Tools())
        every_tool = sum((runner.tools for runner in RUNNERS.values()), every_tool)
        tools = {_TOOL_NAMES.get(name, name): self._packages.whole_identity(name) for name in every_tool.packages}
        tools |= {"python": _PYTHON, "lowerit": self._code.digest_of_all(), "speedups": _speedups()}
        drivers = {
            runner.driver.name: [
                runner.driver.identify(accelerator, self._memo)
                for accelerator in (ONE_OF_EACH_NPU if runner.needs_accelerator else [None])
            ]
            for runner in RUNNERS.values()
            if runner.driver
        }
        return Toolchain(tools, drivers)

    def _rule(self, stage: Stage, runner_name: str | None = None, accelerator: str | None = None) -> Rule:
        runner = RUNNERS[runner_name] if runner_name and not stage.light else None
        declared = stage.tools + runner.tools if runner else stage.tools
        tools = {
            _TOOL_NAMES.get(name, name): self._packages.identity(name) for name in dict.fromkeys(declared.packages)
        }
        tools["python"] = _PYTHON
        tools["lowerit"] = self._code.digest(_module(stage), _CHILD, *([run_module(runner.name)] if runner else []))
        if not stage.light:
            _refuse_old_executorch(self._packages.wheels.get("executorch", "").partition(" ")[0])
        if declared.patched and _speedups() == "off":
            tools["speedups"] = "off"
        if runner and runner.driver:
            tools[runner.driver.name] = runner.driver.identify(accelerator, self._memo)
        leaves_state = stage.leaves_state or (runner and runner.leaves_state)
        return Rule(
            name=stage.name,
            function=f"{_module(stage)}:run",
            image=_image(_server_of(stage)),
            tools=tools,
            outputs=None if stage.names_are_open else frozenset(stage.files()),
            observed=stage.runs_users_code,
            reuses_worker=_speedups() == "on" and not (stage.runs_users_code or leaves_state),
            report=stage.report[0] if stage.report else None,
        )


def inspect_installation() -> Installation:
    """A cluster's workers call it too."""
    memo = Store(default_location()).memo
    packages, code = Packages(memo, EDITED_IN_PLACE), OwnCode(memo)
    return Installation(packages, code, Rules(memo, packages, code).toolchain())


def tool_versions(rules: Iterable[Rule]) -> dict[str, str]:
    """The tools' versions, without their digests. They are in the keys, so they also made any cached result."""
    named = {name: identity.partition(" ")[0] for rule in rules for name, identity in rule.tools.items()}
    versions = {name: version for name, version in named.items() if "." in version}
    return dict(sorted((versions | _own_version()).items()))


@functools.cache
def _own_version() -> dict[str, str]:
    import importlib.metadata

    try:
        return {"lowerit": importlib.metadata.version("lowerit")}
    except importlib.metadata.PackageNotFoundError:
        return {}


def _refuse_old_executorch(version: str) -> None:
    if (numbers := re.match(r"(\d+)\.(\d+)", version)) and tuple(map(int, numbers.groups())) < (1, 6):
        raise UsageError(
            f"ExecuTorch {version} is not supported, since its Arm backend has other interfaces; install 1.6"
        )


def _module(stage: Stage) -> str:
    return f"toolchain.stages.{stage.module or stage.name}"


def _speedups() -> str:
    return "off" if os.environ.get("LOWERIT_SPEEDUPS") == "0" else "on"


def _server_of(stage: Stage) -> str:
    return "torch" if not stage.light else "light" if "graph" in stage.kinds else "tflite"


@functools.cache
def _image(server: str) -> Image:
    """A fork server holds the code of all its stages, and is replaced when that or one of their packages changes."""
    stages = [stage for stage in PIPELINE.stages if _server_of(stage) == server]
    modules = tuple(dict.fromkeys(map(_module, stages)))
    packages = tuple(dict.fromkeys(name for stage in stages for name in stage.tools.packages))
    if server != "torch":
        return Image(server, modules, packages)
    runners = tuple(map(run_module, RUNNERS))
    modules = (*modules, *runners, _ARM_TESTS, _WARM_UP)
    return Image("torch", modules, packages, EDITED_IN_PLACE, _WARM_UP, _BASE, EDITED_ALL_DAY)
