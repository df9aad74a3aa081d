"""Each stage as the engine sees it: its code, the tools that are in its key, and the files that it shows."""

import functools
import os
import sys
from collections.abc import Iterable

from msgspec import Struct

from toolchain.engine.cache.digests import Memo
from toolchain.engine.cache.own_code import OwnCode
from toolchain.engine.cache.packages import Packages
from toolchain.engine.cache.store import Store, default_location
from toolchain.engine.cluster.installation import Installation, Toolchain
from toolchain.engine.graph.step import Stage
from toolchain.engine.workers.protocol import Image
from toolchain.spec.bundle import BUNDLE_FOLDER, NOTES_FILE
from toolchain.spec.diagnosis import DIAGNOSIS_FILE, Diagnosis
from toolchain.spec.expect import STAGES
from toolchain.spec.listing import CASES_FILE, Listing
from toolchain.spec.result import VERDICT_FILE, Result

RESULT = "result"
"""The label under which result.json is stamped, as if it were a last stage."""

# People who work on ExecuTorch edit it in place, so each stage is keyed on the source of the parts that it runs.
_PROGRAM = ("exir/_serialize", "exir/schema.py", "exir/scalar_type.py", "exir/tensor.py")
_SPECS = tuple(
    f"backends/arm/{part}"
    for part in ("common/arm_compile_spec.py", "common/pipeline_config.py", "tosa/specification.py")
)
_VELA = (*_SPECS, "backends/arm/ethosu/compile_spec.py", "backends/arm/arm_vela.py")
_CONVERTER = ("backends/arm/vgf/backend.py", "backends/arm/vgf/model_converter.py")
_PACKING = (*_PROGRAM, *_SPECS, "backends/arm/ethosu/compile_spec.py", "backends/arm/vgf/compile_spec.py")
_KERNELS = (*_PROGRAM, "exir/passes", "exir/operator", "kernels/quantized")
_RUNTIME = (*_KERNELS, "runtime", "extension/pybindings")
_COMPILER = ("exir", "backends/arm", "backends/transforms", "extension/pytree", "extension/flat_tensor")
_HARNESS = tuple(f"backends/arm/test/{part}" for part in ("tester", "common.py", "conftest.py", "runner_utils.py"))
WATCHED: dict[str, tuple[str, ...]] = {
    "executorch": (*_COMPILER, *_HARNESS, "backends/test", "kernels/quantized", "runtime", "extension/pybindings")
}

_PYTHON = f"{sys.version_info.major}.{sys.version_info.minor} {os.uname().machine}"
_TORCH = ("torch", "numpy")
_LOWERING = (*_TORCH, "torchao", "tosa_serializer")
_TORCH_IMAGE = Image(
    "torch",
    "toolchain.stages.preload_torch",
    (*_TORCH, "torchao", "executorch", "ethosu", "tosa_serializer", "tosa_reference_model"),
    WATCHED,
)
_LIGHT_IMAGE = Image("light", "toolchain.stages.preload_light", ("numpy", "jinja2"))


class _Definition(Struct, frozen=True):
    name: str
    module: str
    shown: tuple[str, ...]
    packages: tuple[str, ...] = _TORCH
    executorch: tuple[str, ...] = ()
    light: bool = False
    supersedes: tuple[str, ...] | None = None
    """By default, every later stage."""


_DEFINITIONS = {
    "list": _Definition("list", "list_cases", (CASES_FILE,)),
    "export": _Definition("export", "export", ("exported.pt2",)),
    # Targets without rewrites lie below the rewritten graph's folder too, and do not depend on it.
    "rewrite": _Definition("rewrite", "rewrite", ("rewritten.pt2",), supersedes=()),
    "quantize": _Definition("quantize", "quantize", ("quantized.pt2",), (*_TORCH, "torchao"), _COMPILER),
    "lower": _Definition("lower", "lower", (".tosa", "model.pte"), _LOWERING, _COMPILER),
    "skeleton": _Definition("lower", "lower", (".tosa", "skeleton.pte"), _LOWERING, _COMPILER),
    "ethos-u": _Definition("compile", "compile_vela", (".vela",), ("ethosu", "numpy"), _VELA),
    "vgf": _Definition("compile", "compile_vgf", (".vgf",), ("model_converter",), _CONVERTER),
    "pack": _Definition("pack", "pack", ("model.pte",), ("flatbuffers",), _PACKING),
    "execute": _Definition(
        "execute", "execute", ("run.log", "outputs.npz"), (*_TORCH, "tosa_reference_model"), _KERNELS
    ),
    "check": _Definition("check", "check", (VERDICT_FILE,), ("numpy",), light=True),
    "diagnose": _Definition(
        "diagnose",
        "diagnose",
        (DIAGNOSIS_FILE,),
        (*_LOWERING, "ethosu", "model_converter", "tosa_reference_model"),
        WATCHED["executorch"],
        supersedes=(RESULT,),
    ),
    "bundle": _Definition("bundle", "bundle", (), (*_TORCH, "jinja2"), (*_RUNTIME, *_VELA), supersedes=()),
    "wrappers": _Definition("wrappers", "wrappers", (".py",), ("jinja2",), light=True),
}
_REPORTS = {"list": CASES_FILE, "check": VERDICT_FILE, "diagnose": DIAGNOSIS_FILE, "bundle": NOTES_FILE}
REPORT_TYPES = {CASES_FILE: Listing, VERDICT_FILE: Result, DIAGNOSIS_FILE: Diagnosis, NOTES_FILE: list[str]}
_TOOL_NAMES = {"ethosu": "vela", "model_converter": "model-converter", "emulation_layer": "emulation-layer"}


def after(stage: str) -> tuple[str, ...]:
    order = ("list", *STAGES, "diagnose", "bundle", RESULT)
    return order[order.index(stage) + 1 :] if stage in order else ()


def tool_versions(stages: Iterable[Stage]) -> dict[str, str]:
    """For people, so without digests. The tools are in every key, so these are also what made a cached result."""
    named = {name: identity.partition(" ")[0] for stage in stages for name, identity in stage.tools.items()}
    versions = {name: version for name, version in named.items() if "." in version}
    return dict(sorted((versions | _own_version()).items()))


@functools.cache
def _own_version() -> dict[str, str]:
    import importlib.metadata

    try:
        return {"lowerit": importlib.metadata.version("lowerit")}
    except importlib.metadata.PackageNotFoundError:
        return {}


def inspect_installation() -> Installation:
    """A cluster's workers call it too."""
    memo = Store(default_location()).memo
    packages, code = Packages(memo, WATCHED), OwnCode(memo)
    return Installation(packages, code, Catalog(memo, packages, code).toolchain())


class Catalog:
    def __init__(self, memo: Memo, packages: Packages, code: OwnCode) -> None:
        self._memo = memo
        self._packages = packages
        self._code = code
        self.stage = functools.cache(self._stage)
        self.execute = functools.cache(self._execute)

    def toolchain(self) -> Toolchain:
        """Covers the tools of every stage, so a machine with an equal one gives each action the same key."""
        from toolchain.plan import drivers

        names = {"executorch", "emulation_layer", *(name for one in _DEFINITIONS.values() for name in one.packages)}
        tools = {_TOOL_NAMES.get(name, name): self._packages.identity(name) for name in names}
        tools |= {"python": _PYTHON, "lowerit": self._code.digest_of_all(), "speedups": self._speedups()}
        fvps = [drivers.fvp_identity(f"ethos-{product}", self._memo) for product in ("u55", "u65", "u85")]
        return Toolchain(tools, {"fvp": fvps, "vulkan-driver": [drivers.vulkan_identity(self._memo)]})

    def _speedups(self) -> str:
        return "off" if os.environ.get("LOWERIT_SPEEDUPS") == "0" else "on"

    def _stage(self, kind: str, *, also_supersedes: tuple[str, ...] = (), runner: str | None = None) -> Stage:
        definition = _DEFINITIONS[kind]
        module = f"toolchain.stages.{definition.module}"
        tools = {_TOOL_NAMES.get(name, name): self._packages.identity(name) for name in definition.packages}
        tools["python"] = _PYTHON
        modules = [module, "toolchain.engine.workers.child"]
        tools["lowerit"] = self._code.digest(*modules, *([f"toolchain.runners.{runner}"] if runner else []))
        if definition.name in ("quantize", "lower") and self._speedups() == "off":
            tools["speedups"] = "off"
        if definition.executorch:
            parts = _RUNTIME if (kind, runner) == ("execute", "vulkan") else definition.executorch
            tools["executorch"] = self._packages.identity("executorch", parts)
        supersedes = after(definition.name) if definition.supersedes is None else definition.supersedes
        return Stage(
            name=definition.name,
            function=f"{module}:run",
            image=_LIGHT_IMAGE if definition.light else _TORCH_IMAGE,
            tools=tools,
            shown=definition.shown,
            supersedes=(*supersedes, *also_supersedes),
            observed=kind in ("list", "export"),
            report=_REPORTS.get(kind),
            shown_in=BUNDLE_FOLDER if kind == "bundle" else None,
        )

    def _execute(self, runner: str, accelerator: str | None, kind: str = "execute") -> Stage:
        stage = self._stage(kind, runner=runner)
        if runner in ("vulkan", "fvp"):
            from toolchain.plan import drivers

            if accelerator:
                stage.tools["fvp"] = drivers.fvp_identity(accelerator, self._memo)
            else:
                stage.tools["emulation-layer"] = self._packages.identity("emulation_layer")
                stage.tools["vulkan-driver"] = drivers.vulkan_identity(self._memo)
        return stage
